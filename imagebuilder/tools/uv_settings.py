"""The user's index settings, as uv itself reports them.

uv is asked, so that which files and variables count is its decision. No one answer of uv's has it
all. `--emit-index-url` gives the addresses that it would use, in order and with their logins.
`--show-settings` hides the logins, and gives each index's name, format and whole path.
"""

from __future__ import annotations

import os
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from imagebuilder.common.credentials import without_credentials
from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.model.index_settings import Index, IndexSettings, Strategy, pip_index_settings
from imagebuilder.tools import process

_STRATEGIES: dict[str, Strategy] = {
    "FirstIndex": "first-index",
    "UnsafeFirstMatch": "unsafe-first-match",
    "UnsafeBestMatch": "unsafe-best-match",
}
# A quoted string. `--show-settings` prints in Rust's debug format.
_TEXT = r'"((?:[^"\\]|\\.)*)"'


class _Shown(NamedTuple):
    """What `--show-settings` says of an index."""

    name: str | None
    file_url: str | None
    flat: bool


def index_settings(project: Path) -> IndexSettings:
    """Return uv's settings for a folder if they name any place to look, and otherwise pip's."""
    pip = pip_index_settings()
    shown = _ask(project, "--show-settings")
    strategy = _field(shown, r"index_strategy: (\w+)")
    no_index = _field(shown, r"no_index: (\w+)")
    if strategy not in _STRATEGIES or no_index is None:
        raise Unavailable("this uv shows its settings in a form that is not known", hint="upgrade imagebuilder")
    insecure_hosts = [*pip.insecure_hosts, *_insecure_hosts(shown)]
    described = _described_indexes(shown)
    if not described and no_index == "false":
        return pip._replace(insecure_hosts=insecure_hosts)
    emitted = _emitted_indexes(project, described)
    indexes = []
    if no_index != "true":
        indexes = [*emitted["--extra-index-url"], *emitted["--index-url"]]
    find_links = [page.url for page in emitted["--find-links"]]
    return IndexSettings(indexes, find_links, _STRATEGIES[strategy], insecure_hosts)


def _emitted_indexes(project: Path, described: dict[str, _Shown]) -> dict[str, list[Index]]:
    """Return the places that uv would use, by the option that it writes them with."""
    emitted: dict[str, list[Index]] = {"--extra-index-url": [], "--index-url": [], "--find-links": []}
    for line in _ask(project, "--emit-index-url", "--emit-find-links").splitlines():
        option, _, address = line.partition(" ")
        if option in emitted:
            shown = described.get(without_credentials(address))
            emitted[option].append(_index(address, shown))
    return emitted


def _ask(project: Path, *options: str) -> str:
    """Return what uv prints when it resolves nothing, offline."""
    from uv import find_uv_bin

    with tempfile.TemporaryDirectory() as scratch:
        command = [
            *(find_uv_bin(), "pip", "compile", "-", "--project", str(project), "--offline", "--color", "never"),
            *("--python", sys.executable, "--no-python-downloads", "--cache-dir", scratch),
            # Named outright, or an `output-file` among the user's settings would be overwritten.
            *("--output-file", f"{scratch}/requirements.txt", *options),
        ]
        # With the first two of these set, it would print every certificate.
        done = process.run(command, env={"SSL_CERT_FILE": None, "SSL_CERT_DIR": None, "UV_NO_WRAP": "1"}, stdin=b"")
    if done.status:
        problem = done.stderr.partition("error: ")[2] or done.stderr
        raise BadInput(
            f"uv cannot use its settings: {problem}", hint="mend them, or set UV_NO_CONFIG=1 to go by variables alone"
        )
    return done.text


def _described_indexes(shown: str) -> dict[str, _Shown]:
    """Return what `--show-settings` says of each index, by its address as the user wrote it."""
    described: dict[str, _Shown] = {}
    for block in re.split(r"\bIndex \{", shown)[1:]:
        given = _field(block, rf"given: Some\(\s*{_TEXT}")
        if given is None or _is_only_for_named_packages(block):
            continue
        file_url = None
        if _field(block, rf"scheme: {_TEXT}") == "file":
            path = _field(block, rf"path: {_TEXT}")
            file_url = f"file://{path}"
        index = _Shown(
            name=_field(block, rf"name: Some\(\s*IndexName\(\s*{_TEXT}"),
            file_url=file_url,
            flat=_field(block, r"format: (\w+)") == "Flat",
        )
        described.setdefault(without_credentials(_unescaped(given)), index)
    return described


def _is_only_for_named_packages(block: str) -> bool:
    return _field(block, r"explicit: (\w+)") == "true" and _field(block, r"default: (\w+)") == "false"


def _index(address: str, shown: _Shown | None) -> Index:
    if shown is None:  # PyPI, where no other is the default
        return Index(address)
    return Index(shown.file_url or _with_login(shown.name, address), shown.flat)


def _with_login(name: str | None, url: str) -> str:
    """Put the login that uv would find in two variables into an index's address.

    Our own downloads need that login too. One that the address has already stays.
    """
    variable_name = re.sub("[^A-Z0-9]", "_", (name or "").upper())
    username = quote(os.environ.get(f"UV_INDEX_{variable_name}_USERNAME", ""), safe="")
    password = quote(os.environ.get(f"UV_INDEX_{variable_name}_PASSWORD", ""), safe="")
    if not username and not password:
        return url
    return re.sub(r"^(https?://)(?![^/]*@)", rf"\g<1>{username}:{password}@", url)


def _insecure_hosts(shown: str) -> list[str]:
    listed = _field(shown, r"(?s)allow_insecure_host: \[(.*?)\],\n") or ""
    hosts = []
    for host, port in re.findall(rf"host: {_TEXT},\s*port: (?:None|Some\(\s*(\d+))", listed):
        if port:
            hosts.append(f"{host}:{port}")
        else:
            hosts.append(host)
    return hosts


def _field(text: str, pattern: str) -> str | None:
    """Return the group of a pattern's first match."""
    if found := re.search(pattern, text):
        return found[1]
    return None


def _unescaped(rust: str) -> str:
    """Undo the escapes in a string that Rust printed."""

    def character(escape: re.Match[str]) -> str:
        code_point, literal = escape.groups()
        if literal:
            return literal
        return chr(int(code_point, 16))

    return re.sub(r"\\u\{(\w+)\}|\\(.)", character, rust)
