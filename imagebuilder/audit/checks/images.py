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
    return _SQUASH_FILE.search(text) is not None


def judge_image(image: Word, used: Place, *, pulled: bool = True) -> AuditFinding | None:
    """`pulled`: a name like `tool:1` surely comes from a registry."""
    text = image.text.removeprefix("docker://")
    name = image.with_text(text).shown
    if _DIGEST.search(text) or (not image.known and "@" in text):
        return None
    reason = None
    if is_squash_file(text):
        reason = "the file does not say which image it was made from"
    elif not known_tail(text) or not (image.known or re.search("[:/]", text)) or not _NAME.fullmatch(text):
        reason = "the name is not set here"
    elif not re.search("[/#]", text) and text.partition(":")[0] not in _OFFICIAL and not (pulled and ":" in text):
        reason = "it may be built locally"
    elif text.startswith(("localhost/", "local/")):
        reason = "it is built locally"
    if reason:
        return finding("unknown", used, f"cannot tell whether the image {name} is pinned: {reason}", image=name)
    return finding(
        "image-no-digest", image.place, f"the image {name} has no digest", [used, *image.sources], image=name
    )


def same_image(one: str, other: str) -> bool:
    (name, tag, digest), (other_name, other_tag, other_digest) = _parts(one), _parts(other)
    if digest and other_digest:
        return digest == other_digest
    # One side with only a digest could be any tag of that repository.
    return name == other_name and (tag == other_tag or not tag or not other_tag)


def _parts(text: str) -> tuple[str, str, str]:
    text = _HUB.sub("", text.removeprefix("docker://").replace("#", "/")).removeprefix("library/")
    text, _, digest = text.partition("sha256:")
    folder, slash, last = text.rstrip("@:").rpartition("/")
    name, _, tag = last.partition(":")
    return folder + slash + name, tag or ("" if digest else "latest"), digest


def check_images(calls: list[Call], built: set[str]) -> Iterator[AuditFinding]:
    """Adds the names that these calls give to images to `built`."""
    made_here: set[str] = set()
    pulled_here: set[str] = set()
    for call in calls:
        for image, pulled in _images(call, made_here):
            name = image.text.removesuffix(":latest")
            if (
                name not in made_here
                and name not in pulled_here
                and (found := judge_image(image, call.place, pulled=pulled))
            ):
                found.unless_built = None if pulled else name
                yield found
            if pulled:
                pulled_here.add(name)
    built |= made_here


def _images(call: Call, made_here: set[str]) -> Iterator[tuple[Word, bool]]:
    if call.program in ENGINES:
        words = call.arguments[1:] if call.texts[:1] in (["image"], ["container"], ["buildx"]) else call.arguments
        action = words[0].text if words and call.texts[:2] != ["buildx", "create"] else ""
        if action == "build":
            tags = values_of(split_options(words, ("-t", "--tag"))[0], "-t", "--tag")
            made_here.update(tag.text.removesuffix(":latest") for tag in tags)
        elif action in ("tag", "commit"):
            made_here.add(words[-1].text.removesuffix(":latest"))
        elif action in ("run", "create", "pull") and (image := _first_operand(words[1:])):
            yield image, action == "pull"
    elif call.program in ("srun", "sbatch"):
        options, _ = split_options(call.arguments, ("--container-image",))
        yield from ((image, True) for image in values_of(options, "--container-image"))
    elif call.program in ("enroot", "apptainer", "singularity"):
        outputs = values_of(split_options(call.arguments, ("-o", "--output"))[0], "-o", "--output")
        made_here.update(output.text for output in outputs)
        yield from ((word, True) for word in call.arguments if word.text.startswith("docker://"))


def _first_operand(words: list[Word]) -> Word | None:
    rest = iter(words)
    skipped = None
    for word in rest:
        text = word.text
        if text.startswith("-"):
            attached = "=" in text or (not text.startswith("--") and len(text) > 2 and not text[1:].isalpha())
            if not (attached or text in _SWITCHES or _CLUSTERED_SWITCHES.fullmatch(text)):
                next(rest, None)
            skipped = None
        elif wholly_unknown(text) and not _MEANS_AN_IMAGE.search(spelled_out(text) + "".join(n for n, _ in word.via)):
            skipped = word  # Further options, most likely.
        elif text:
            return skipped if skipped and word.known and not re.search(r"\w/.+:|@", text) else word
    return skipped
