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
from imagebuilder.audit.words import Word, shown, spelled_out

_INSTALLED = re.compile(
    r"(site|dist)[-_]packages|__file__|__path__|find_spec|getsitepackages|sysconfig|/sgl-workspace/"
)
_WRITES = re.compile(r"""write_text\(|write_bytes\(|open\([^)\n]*["'][wa]b?\+?["']|shutil\.copy""")
_PATCH_SCRIPT = re.compile(r"(?i)(^|[/_-])(patch|patches|patchers?|hotfix)[/_.-]")
_MANAGER_OPTIONS = names("-o -c --channel -n --name -p --prefix -t --version --root --path")


def check_job(calls: list[Call], installs: list[Install], clones: Clones) -> Iterator[AuditFinding]:
    """Report each install, build and patch among the calls of a job."""
    for install in installs:
        if install.installs and _is_reported(install.call):
            yield _pip(install, clones)
    built = set()
    for call in filter(_is_reported, calls):
        clone = None
        if _compiles(call):
            clone = clones.around(call.directory)
        if clone:
            if clone.name not in built:
                built.add(clone.name)
                yield _installed(call.place, clone.name, "built from source")
        elif what := _installs(call):
            yield _installed(call.place, what)
        elif what := _patches(call):
            yield finding("patch-at-start", call.place, f"{what} when the job starts", patch=what)


def _is_reported(call: Call) -> bool:
    """Return whether the job makes this call, and it is no repeat with other values."""
    return not call.context.uncalled and not call.context.alternative


def _compiles(call: Call) -> bool:
    if call.program in BUILDERS or call.texts[:2] == ["setup.py", "build"]:
        return True
    return call.program == "cargo" and call.texts[:1] == ["build"]


def _installed(place: Place, what: str, how: str = "installed", *related: Place) -> AuditFinding:
    return finding("install-at-start", place, f"{how} when the job starts: {what}", related, packages=what)


def _pip(install: Install, clones: Clones) -> AuditFinding:
    call = install.call
    words = install.targets + values_of(install.options, "-r", "--requirement", "--requirements")
    described = [_described(word, call, clones) for word in words]
    # Through a wrapper function, the line that matters is the one that names the packages.
    place = next((word.place for word in words if word.place not in word.sources), call.place)
    return _installed(place, listed(described) or "Python packages", "installed", call.place)


def _described(target: Word, call: Call, clones: Clones) -> str:
    if target.text.startswith(".") or "/" in target.text:
        without_extras = target.text.partition("[")[0]
        if clone := clones.around(call.path(without_extras)):
            return f"{target.shown} (from the clone of {clone.name})"
    return target.shown


def _installs(call: Call) -> str | None:
    """Describe what a program other than pip installs, if anything."""
    texts = call.texts
    if call.program in PACKAGE_MANAGERS:
        options, operands = split_options(call.arguments, _MANAGER_OPTIONS)
        if call.program in ("dpkg", "rpm"):
            if {"-i", "--install", "-U"}.isdisjoint(options):
                return None
            return listed([word.shown for word in operands])
        if operands and operands[0].text in ("install", "add", "upgrade", "dist-upgrade"):
            packages = listed([word.shown for word in operands[1:]]) or "packages"
            return f"{packages} (by {call.program})"
    if call.program in BUILDERS and {"install", "--install"} & set(texts):
        return f"what `{call.program} install` writes"
    if call.program == "python" and texts and texts[0].endswith("setup.py") and {"install", "develop"} & set(texts):
        return f"{shown(posixpath.basename(call.directory))} (by setup.py)"
    if call.program in ("curl", "wget") and call.context.consumer in RUNNERS - {"python"}:
        return next((f"what {shown(text)} installs" for text in texts if text.startswith("https://")), None)
    return None


def _patches(call: Call) -> str | None:
    """Describe how the call changes installed code, if it does."""
    texts = call.texts
    if call.program == "git" and {"apply", "am", "cherry-pick"} & set(texts) and not {"--check", "--stat"} & set(texts):
        return "git applies a patch"
    if call.program == "patch" and "--dry-run" not in texts:
        has_input = call.stdin or any(text.startswith(("-p", "-i")) for text in texts)
        if has_input:
            return "patch changes files"
    if call.program in ("sed", "cp", "tee", "cat"):
        target = _written_file(call)
        is_code = target.endswith("sitecustomize.py") or (call.program == "sed" and target.endswith(".py"))
        if is_code or _INSTALLED.search(spelled_out(call.path(target))):
            return f"{call.program} changes {shown(target)}"
    if call.program == "python" and _rewrites_a_package(call):
        return "inline Python rewrites an installed package"
    if call.program in ("python", "sh") and texts and _is_patch_script(texts[0]):
        return f"{shown(posixpath.basename(texts[0]))} is run"
    return None


def _written_file(call: Call) -> str:
    if call.program == "cat":
        if call.stdout:
            return call.stdout.text
    elif call.arguments:
        return call.arguments[-1].text
    return ""


def _rewrites_a_package(call: Call) -> bool:
    code = " ".join(map(spelled_out, call.texts))
    if call.stdin:
        code = spelled_out(call.stdin.text) + code
    return bool(_WRITES.search(code) and _INSTALLED.search(code))


def _is_patch_script(path: str) -> bool:
    folder_and_name = "/".join(path.split("/")[-2:])
    return path.endswith((".py", ".sh")) and bool(_PATCH_SCRIPT.search(folder_and_name))
