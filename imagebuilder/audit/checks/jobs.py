"""What a job changes in its container before it measures."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from imagebuilder.audit.checks.downloads import RUNNERS
from imagebuilder.audit.checks.git import Clones
from imagebuilder.audit.checks.pip import Install
from imagebuilder.audit.findings import AuditFinding, Place, finding, listed
from imagebuilder.audit.shell.calls import BUILDERS, PACKAGE_MANAGERS, Call, names, split_options, values_of
from imagebuilder.audit.words import shown, spelled_out

_INSTALLED = re.compile(
    r"(site|dist)[-_]packages|__file__|__path__|find_spec|getsitepackages|sysconfig|/sgl-workspace/"
)
_WRITES = re.compile(r"""write_text\(|write_bytes\(|open\([^)\n]*["'][wa]b?\+?["']|shutil\.copy""")
_PATCH_SCRIPT = re.compile(r"(?i)(^|[/_-])(patch|patches|patchers?|hotfix)[/_.-]")
_MANAGER_OPTIONS = names("-o -c --channel -n --name -p --prefix -t --version --root --path")


def check_job(calls: list[Call], installs: list[Install], clones: Clones) -> Iterator[AuditFinding]:
    for install in installs:
        if install.installs and not install.call.context.uncalled and not install.call.context.alternative:
            yield _pip(install, clones)
    built = set()
    for call in calls:
        if call.context.uncalled or call.context.alternative:
            continue
        if (
            call.program in BUILDERS
            or call.texts[:2] == ["setup.py", "build"]
            or (call.program, *call.texts[:1]) == ("cargo", "build")
        ):
            clone = clones.around(call.directory)
            if clone and clone.name not in built:
                built.add(clone.name)
                yield _installed(call.place, clone.name, "built from source")
            if clone:
                continue
        if what := _installs(call):
            yield _installed(call.place, what)
        elif what := _patches(call):
            yield finding("patch-at-start", call.place, f"{what} when the job starts", patch=what)


def _installed(place: Place, what: str, how: str = "installed", *related: Place) -> AuditFinding:
    return finding("install-at-start", place, f"{how} when the job starts: {what}", related, packages=what)


def _pip(install: Install, clones: Clones) -> AuditFinding:
    call = install.call
    words = install.targets + values_of(install.options, "-r", "--requirement", "--requirements")
    described = []
    for word in words:
        clone = (
            clones.around(call.path(word.text.partition("[")[0]))
            if word.text.startswith(".") or "/" in word.text
            else None
        )
        described.append(f"{word.shown} (from the clone of {clone.name})" if clone else word.shown)
    # Through a wrapper function, the line that matters is the one that names the packages.
    place = next((word.place for word in words if word.place not in word.sources), call.place)
    return _installed(place, listed(described) or "Python packages", "installed", call.place)


def _installs(call: Call) -> str | None:
    texts = call.texts
    if call.program in PACKAGE_MANAGERS:
        options, operands = split_options(call.arguments, _MANAGER_OPTIONS)
        if call.program in ("dpkg", "rpm"):
            return listed([word.shown for word in operands]) if {"-i", "--install", "-U"} & options.keys() else None
        if operands and operands[0].text in ("install", "add", "upgrade", "dist-upgrade"):
            return f"{listed([word.shown for word in operands[1:]]) or 'packages'} (by {call.program})"
    if call.program in BUILDERS and {"install", "--install"} & set(texts):
        return f"what `{call.program} install` writes"
    if call.program == "python" and texts and texts[0].endswith("setup.py") and {"install", "develop"} & set(texts):
        return f"{shown(posixpath.basename(call.directory))} (by setup.py)"
    if call.program in ("curl", "wget") and call.context.consumer in RUNNERS - {"python"}:
        return next((f"what {shown(text)} installs" for text in texts if text.startswith("https://")), None)
    return None


def _patches(call: Call) -> str | None:
    texts = call.texts
    if call.program == "git" and {"apply", "am", "cherry-pick"} & set(texts) and not {"--check", "--stat"} & set(texts):
        return "git applies a patch"
    if call.program == "patch" and (call.stdin or any(text.startswith(("-p", "-i")) for text in texts)):
        return None if "--dry-run" in texts else "patch changes files"
    if call.program in ("sed", "cp", "tee", "cat"):
        target = (
            call.stdout.text
            if call.program == "cat" and call.stdout
            else texts[-1]
            if texts and call.program != "cat"
            else ""
        )
        is_code = target.endswith("sitecustomize.py") or (call.program == "sed" and target.endswith(".py"))
        return (
            f"{call.program} changes {shown(target)}"
            if is_code or _INSTALLED.search(spelled_out(call.path(target)))
            else None
        )
    if call.program == "python":
        code = spelled_out(call.stdin.text if call.stdin else "") + " ".join(map(spelled_out, texts))
        if _WRITES.search(code) and _INSTALLED.search(code):
            return "inline Python rewrites an installed package"
    if (
        call.program in ("python", "sh")
        and texts
        and texts[0].endswith((".py", ".sh"))
        and _PATCH_SCRIPT.search("/".join(texts[0].split("/")[-2:]))
    ):
        return f"{shown(posixpath.basename(texts[0]))} is run"
    return None
