"""Image names, wherever they stand."""

from __future__ import annotations

import re
from collections.abc import Iterator

from imagebuilder.audit.findings import AuditFinding, Place, finding
from imagebuilder.audit.shell.calls import ENGINES, Call, names, split_options, values_of
from imagebuilder.audit.words import Word, known_tail, spelled_out, wholly_unknown

_DIGEST = re.compile(r"[@:]sha256:([0-9a-f]{64}$|\ue000)|^(sha256:)?[0-9a-f]{64}$")
_NAME = re.compile(r"[\w.:/#@+\ue000-\ue1ff-]+")
_MEANS_AN_IMAGE = re.compile(r"(?i)image|img|container(?!_name)|tag|sqsh|squash")
_SQUASH_FILE = re.compile(r"^[./~]|\.(sqsh|sif|squashfs)$")
# Any other name without a slash may just as well be a local image or a named build context.
_OFFICIAL = names(
    "almalinux alpine amazonlinux busybox centos debian docker fedora gcc golang grafana httpd mariadb memcached mongo "
    "mysql nats nginx node openjdk postgres python redis registry rockylinux rust ubuntu"
)
_SWITCHES = names(
    "-d --detach -i --interactive -t --tty --rm --init --privileged -P --publish-all --read-only -q --quiet --replace "
    "--no-healthcheck --oom-kill-disable --sig-proxy --disable-content-trust --all-tags --use-api-socket --tls-verify"
)
_CLUSTERED_SWITCHES = re.compile(r"-[ditPq]+")
_HUB = re.compile(r"^((registry-1|index)\.)?docker\.io/")


def is_squash_file(text: str) -> bool:
    """Return whether a container's name is a file."""
    return _SQUASH_FILE.search(text) is not None


def check_image(image: Word, used: Place, *, pulled: bool = True) -> AuditFinding | None:
    """Return a finding unless the image has a digest.

    `pulled`: a name like `tool:1` surely comes from a registry.
    """
    text = image.text.removeprefix("docker://")
    if _DIGEST.search(text) or (not image.known and "@" in text):
        return None
    plain = image.with_text(text)
    name = plain.shown
    if reason := _why_unknown(plain, pulled=pulled):
        message = f"cannot tell whether the image {name} is pinned: {reason}"
        return finding("unknown", used, message, image=name)
    message = f"the image {name} has no digest"
    return finding("image-no-digest", image.place, message, [used, *image.sources], image=name)


def _why_unknown(image: Word, *, pulled: bool) -> str | None:
    """Return why a missing digest may be no fault here."""
    text = image.text
    if is_squash_file(text):
        return "the file does not say which image it was made from"
    has_shape = image.known or re.search("[:/]", text)
    if not known_tail(text) or not has_shape or not _NAME.fullmatch(text):
        return "the name is not set here"
    from_registry = re.search("[/#]", text) or text.partition(":")[0] in _OFFICIAL or (pulled and ":" in text)
    if not from_registry:
        return "it may be built locally"
    if text.startswith(("localhost/", "local/")):
        return "it is built locally"
    return None


def same_image(one: str, other: str) -> bool:
    """Return whether two names can mean the same image."""
    name, tag, digest = _parts(one)
    other_name, other_tag, other_digest = _parts(other)
    if digest and other_digest:
        return digest == other_digest
    # One side with only a digest could be any tag of that repository.
    return name == other_name and (tag == other_tag or not tag or not other_tag)


def _parts(text: str) -> tuple[str, str, str]:
    """Split an image's name, in Docker's or enroot's spelling, into repository, tag and digest."""
    text = _HUB.sub("", text.removeprefix("docker://").replace("#", "/")).removeprefix("library/")
    text, _, digest = text.partition("sha256:")
    folder, slash, last = text.rstrip("@:").rpartition("/")
    name, _, tag = last.partition(":")
    if not tag and not digest:
        tag = "latest"
    return folder + slash + name, tag, digest


def check_images(calls: list[Call], built: set[str]) -> Iterator[AuditFinding]:
    """Check the images that these calls use, and add the names that they give to images to `built`."""
    made_here: set[str] = set()
    pulled_here: set[str] = set()
    for call in calls:
        for image, pulled in _images(call, made_here):
            name = image.text.removesuffix(":latest")
            is_settled = name in made_here or name in pulled_here
            if pulled:
                pulled_here.add(name)
            if is_settled:
                continue
            if found := check_image(image, call.place, pulled=pulled):
                if not pulled:
                    found.unless_built = name
                yield found
    built |= made_here


def _images(call: Call, made_here: set[str]) -> Iterator[tuple[Word, bool]]:
    """Yield each image that a call uses, and whether it is pulled. Add those that it makes to `made_here`."""
    if call.program in ENGINES:
        words = call.arguments
        if call.texts[:1] in (["image"], ["container"], ["buildx"]):
            words = words[1:]
        if not words or call.texts[:2] == ["buildx", "create"]:
            return
        action = words[0].text
        if action == "build":
            tags = values_of(split_options(words, ("-t", "--tag"))[0], "-t", "--tag")
            made_here.update(tag.text.removesuffix(":latest") for tag in tags)
        elif action in ("tag", "commit"):
            made_here.add(words[-1].text.removesuffix(":latest"))
        elif action in ("run", "create", "pull"):
            image = _first_operand(words[1:])
            if image:
                yield image, action == "pull"
    elif call.program in ("srun", "sbatch"):
        options, _ = split_options(call.arguments, ("--container-image",))
        yield from ((image, True) for image in values_of(options, "--container-image"))
    elif call.program in ("enroot", "apptainer", "singularity"):
        outputs = values_of(split_options(call.arguments, ("-o", "--output"))[0], "-o", "--output")
        made_here.update(output.text for output in outputs)
        yield from ((word, True) for word in call.arguments if word.text.startswith("docker://"))


def _first_operand(words: list[Word]) -> Word | None:
    """Return the word that is most likely the image, among the arguments of `docker run`."""
    rest = iter(words)
    skipped = None
    for word in rest:
        text = word.text
        if text.startswith("-"):
            if _takes_next_word(text):
                next(rest, None)
            skipped = None
        elif wholly_unknown(text) and not _is_named_like_an_image(word):
            skipped = word  # Further options, most likely.
        elif text:
            if skipped and word.known and not re.search(r"\w/.+:|@", text):
                return skipped  # This word looks like the command, so the variable was the image.
            return word
    return skipped


def _takes_next_word(option: str) -> bool:
    if "=" in option or option in _SWITCHES or _CLUSTERED_SWITCHES.fullmatch(option):
        return False
    has_value = not option.startswith("--") and len(option) > 2 and not option[1:].isalpha()  # -p80:80
    return not has_value


def _is_named_like_an_image(word: Word) -> bool:
    variables = "".join(name for name, _ in word.via)
    return bool(_MEANS_AN_IMAGE.search(spelled_out(word.text) + variables))
