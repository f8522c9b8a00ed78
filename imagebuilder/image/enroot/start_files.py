"""The files in /etc from which enroot takes what Docker takes from an image's config."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping

from imagebuilder.image.config import ImageConfig

StartFiles = dict[str, bytes]
"""By their names in /etc."""

# enroot reads /etc/environment by lines, fills in `${NAME}`, and drops quotes around a value.
_CHANGED_BY_ENROOT = re.compile(r"""\n|\$\{\w+\}|\A(["']).*\1\Z""")
_RC_LOCAL = [
    "# This file is sourced by /etc/rc when the container starts.",
    "# It can be used to manipulate the entrypoint or the command of the container.",
]
_BASH_ESCAPES = dict(zip("\a\b\t\v\f\r\x1b\\'", "abtvfrE\\'", strict=True))


def changed_by_enroot(env: Mapping[str, str]) -> list[str]:
    """Return the names of the variables whose values /etc/environment cannot carry."""
    return sorted(name for name, value in env.items() if _CHANGED_BY_ENROOT.search(value))


def set_by_rc(env: Mapping[str, str]) -> list[str]:
    """Return those of them that an exported /etc/rc sets instead: all whose names a shell takes."""
    return [name for name in changed_by_enroot(env) if name.isascii() and name.isidentifier()]


def exported_files(config: ImageConfig) -> StartFiles:
    """Return the files that `export` writes. They mount no volume, since a run's root is read-only.

    pyxis gives a command the variables of the shell that ran /etc/rc.
    """
    return _exported_files(config, [f"export {name}={shlex.quote(config.env[name])}" for name in set_by_rc(config.env)])


def first_exported_files(config: ImageConfig) -> StartFiles:
    """Return the files as release 0.1 wrote them. Its /etc/rc set no variables."""
    return _exported_files(config, [])


def _exported_files(config: ImageConfig, exports: list[str]) -> StartFiles:
    entrypoint = shlex.join(config.runtime.get("Entrypoint") or ())
    default_command = shlex.join(config.runtime.get("Cmd") or ())
    if not entrypoint and not default_command:
        default_command = "/bin/sh"
    workdir = shlex.quote(config.runtime.get("WorkingDir") or "/")
    script = [
        f"mkdir -p {workdir} 2>/dev/null; cd {workdir} 2>/dev/null || cd /",
        *exports,
        # pyxis skips the entrypoint by writing an `exec` into this file.
        "if [ -s /etc/rc.local ]; then . /etc/rc.local; fi",
        f'[ "$#" -gt 0 ] || set -- {default_command}',
        f'exec {entrypoint} "$@"',
    ]
    variables = [f"{name}={value}" for name, value in config.env.items() if "\n" not in value]
    return {"rc": _text(script), "rc.local": b"", "environment": _text(variables), "fstab": b""}


def imported_files(config: ImageConfig) -> Iterator[StartFiles]:
    """Yield each form in which `enroot import` may write the files. `pull` writes the first.

    How bash quotes a word depends on the locale. enroot lets a label's second line run as a
    command, which the first form does not.
    """
    volumes = sorted(config.runtime.get("Volumes") or ())
    mounts = [f"${{ENROOT_ROOTFS}}{path} {path} none x-create=dir,bind,rw,nosuid,nodev" for path in volumes]
    others = {
        "rc.local": _text(_RC_LOCAL),
        "environment": _text(config.runtime.get("Env") or ()),
        "fstab": _text(mounts),
    }
    for line_break in ("\n# ", "\n"):
        comments = [f"# {name} {value}".replace("\n", line_break) for name, value in config.labels.items()]
        if comments:
            comments.append("")
        for ascii_only in (False, True):
            yield {"rc": _text([*comments, *_imported_script(config, ascii_only)]), **others}


def _imported_script(config: ImageConfig, ascii_only: bool) -> list[str]:
    entrypoint = _as_bash_quotes(config.runtime.get("Entrypoint") or (), ascii_only)
    command = _as_bash_quotes(config.runtime.get("Cmd") or (), ascii_only)
    if not entrypoint and not command:
        command = "'/bin/sh'"
    workdir = config.runtime.get("WorkingDir") or "/"
    return [
        f'mkdir -p "{workdir}" 2> /dev/null',
        f'cd "{workdir}" && unset OLDPWD || exit 1',
        "",
        "if [ -s /etc/rc.local ]; then",
        "    . /etc/rc.local",
        "fi",
        "",
        "if [ $# -gt 0 ]; then",
        f'    exec {entrypoint} "$@"',
        "else",
        f"    exec {entrypoint} {command}",
        "fi",
    ]


def _as_bash_quotes(words: Iterable[str], ascii_only: bool) -> str:
    """Return words as bash's `${array[@]@Q}` gives them. enroot makes a word of each line."""
    return " ".join(_quoted(line, ascii_only) for word in words for line in word.split("\n"))


def _quoted(word: str, ascii_only: bool) -> str:
    def is_plain(text: str) -> bool:
        return text.isprintable() and (text.isascii() or not ascii_only)

    if word == "'":
        return "\\'"
    if is_plain(word):
        return "'" + word.replace("'", "'\\''") + "'"
    spelled = []
    for character in word:
        if character in _BASH_ESCAPES:
            spelled.append(f"\\{_BASH_ESCAPES[character]}")
        elif is_plain(character):
            spelled.append(character)
        else:
            spelled += [f"\\{byte:03o}" for byte in character.encode(errors="replace")]
    return f"$'{''.join(spelled)}'"


def _text(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(errors="replace")
