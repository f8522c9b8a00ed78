"""The user's index settings. uv is asked for its own, so that which files and variables count is uv's decision.

No one answer of uv's has it all. `--emit-index-url` gives the addresses that it would use, in order and with their
logins. `--show-settings` hides the logins, and gives each index's name, format and whole path.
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
_TEXT = r'"((?:[^"\\]|\\.)*)"'


class _Shown(NamedTuple):
    """What `--show-settings` says of an index."""

    name: str | None
    file_url: str | None
    flat: bool


def index_settings(project: Path) -> IndexSettings:
    """uv's for that folder, if they name any place to look, and otherwise pip's."""
    pip = pip_index_settings()
    shown = _ask(project, "--show-settings")
    strategy, no_index = _field(shown, r"index_strategy: (\w+)"), _field(shown, r"no_index: (\w+)")
    if strategy not in _STRATEGIES or no_index is None:
        raise Unavailable("this uv shows its settings in a form that is not known", hint="upgrade imagebuilder")
    insecure_hosts = [*pip.insecure_hosts, *_insecure_hosts(shown)]
    described = _described_indexes(shown)
    if not described and no_index == "false":
        return pip._replace(insecure_hosts=insecure_hosts)
    emitted: dict[str, list[Index]] = {"--extra-index-url": [], "--index-url": [], "--find-links": []}
    for line in _ask(project, "--emit-index-url", "--emit-find-links").splitlines():
        option, _, address = line.partition(" ")
        if option in emitted:
            emitted[option].append(_index(address, described.get(without_credentials(address))))
    indexes = [] if no_index == "true" else [*emitted["--extra-index-url"], *emitted["--index-url"]]
    return IndexSettings(indexes, [page.url for page in emitted["--find-links"]], _STRATEGIES[strategy], insecure_hosts)


def _ask(project: Path, *options: str) -> str:
    """What uv prints when it resolves nothing, offline."""
    from uv import find_uv_bin

    with tempfile.TemporaryDirectory() as scratch:
        command = [
            *(find_uv_bin(), "pip", "compile", "-", "--project", str(project), "--offline", "--color", "never"),
            *("--python", sys.executable, "--no-python-downloads", "--cache-dir", scratch),
            # Named outright, or an `output-file` among the user's settings would be overwritten.
            *("--output-file", f"{scratch}/requirements.txt", *options),
        ]
        # It would print every certificate.
        done = process.run(command, env={"SSL_CERT_FILE": None, "SSL_CERT_DIR": None, "UV_NO_WRAP": "1"}, stdin=b"")
    if done.status:
        problem = done.stderr.partition("error: ")[2] or done.stderr
        raise BadInput(
            f"uv cannot use its settings: {problem}", hint="mend them, or set UV_NO_CONFIG=1 to go by variables alone"
        )
    return done.text


def _described_indexes(shown: str) -> dict[str, _Shown]:
    """By the address as the user wrote it. One that only named packages may use counts for none of ours."""
    described: dict[str, _Shown] = {}
    for block in re.split(r"\bIndex \{", shown)[1:]:
        given = _field(block, rf"given: Some\(\s*{_TEXT}")
        if given is None or (_field(block, r"explicit: (\w+)"), _field(block, r"default: (\w+)")) == ("true", "false"):
            continue
        is_local = _field(block, rf"scheme: {_TEXT}") == "file"
        index = _Shown(
            name=_field(block, rf"name: Some\(\s*IndexName\(\s*{_TEXT}"),
            file_url=f"file://{_field(block, rf'path: {_TEXT}')}" if is_local else None,
            flat=_field(block, r"format: (\w+)") == "Flat",
        )
        described.setdefault(without_credentials(_unescaped(given)), index)
    return described


def _index(address: str, shown: _Shown | None) -> Index:
    if shown is None:  # PyPI, where no other is the default
        return Index(address)
    return Index(shown.file_url or _with_login(shown.name, address), shown.flat)


def _with_login(name: str | None, url: str) -> str:
    """uv finds a named index's login in two variables. Our downloads need it too, so the address carries it."""
    stem = f"UV_INDEX_{re.sub('[^A-Z0-9]', '_', (name or '').upper())}"
    login = [quote(os.environ.get(f"{stem}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD")]
    return re.sub(r"^(https?://)(?![^/]*@)", rf"\g<1>{':'.join(login)}@", url) if any(login) else url


def _insecure_hosts(shown: str) -> list[str]:
    listed = _field(shown, r"(?s)allow_insecure_host: \[(.*?)\],\n") or ""
    hosts = re.findall(rf"host: {_TEXT},\s*port: (?:None|Some\(\s*(\d+))", listed)
    return [f"{host}:{port}" if port else host for host, port in hosts]


def _field(text: str, pattern: str) -> str | None:
    found = re.search(pattern, text)
    return found[1] if found else None


def _unescaped(rust: str) -> str:
    return re.sub(r"\\u\{(\w+)\}|\\(.)", lambda found: found[2] or chr(int(found[1], 16)), rust)
