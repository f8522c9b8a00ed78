"""Pinning .deb files, by asking the base's own apt."""

from __future__ import annotations

import re
from urllib.parse import unquote

from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.base import LockedBase
from imagebuilder.image.contents.system_packages import apt_source_files
from imagebuilder.lock.proxies import proxy_variables
from imagebuilder.model.lock import DebPin
from imagebuilder.tools.docker.one_off import run_captured

_TIMEOUT_SECONDS = 900
# It installs nothing, and prints a `_LINE` for each file that apt would download.
_SCRIPT = r"""
# Our input ends when the command that started us does.
exec 3<&0 < /dev/null
trap 'exit 143' TERM
{ read -r _ <&3; kill -TERM 1; kill -KILL -1; } > /dev/null 2>&1 &
mkdir -p /tmp/sources /tmp/lists/partial
printf '%s\n' "$ONE_LINE_SOURCES" > /tmp/sources/all.list
printf '%s\n' "$DEB822_SOURCES" > /tmp/sources/all.sources
apt="apt-get -qq -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts=/tmp/sources"
apt="$apt -o Dir::State::Lists=/tmp/lists"
$apt -o Acquire::Retries=1 -o Acquire::Languages=none update >&2
list="$apt --print-uris --no-install-recommends --no-remove -o Acquire::ForceHash=SHA256 install"
$list -- "$@" > /tmp/newest || exit
# Earlier pins that are still wanted stay, if the archive still has them and they fit.
kept=""
offered=$(apt-cache -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts=/tmp/sources \
    -o Dir::State::Lists=/tmp/lists madison $(printf '%s\n' $EARLIER | cut -d= -f1) 2> /dev/null | tr -d ' ')
for pin in $EARLIER; do
    grep -qF "' ${pin%%=*}_" /tmp/newest && echo "$offered" | cut -d'|' -f1,2 | grep -qxF "${pin%%=*}|${pin#*=}" &&
        kept="$kept $pin"
done
[ -n "$kept" ] && $list -- "$@" $kept 2> /dev/null || cat /tmp/newest
"""
# 'URL' NAME_VERSION_ARCH.deb SIZE SHA256:HASH
_LINE = re.compile(r"(?m)^'(\S+)' ([^_\s]+)_([^_\s]+)_\S+ \d+ SHA256:([0-9a-f]{64})$")


def pin_debs(
    upstream: Upstream, base: LockedBase, what: str, packages: list[str], earlier: list[DebPin]
) -> list[DebPin]:
    """Return the .deb files that add these packages to the base.

    `earlier` versions stay if they can.
    """
    if not packages:
        return []
    if not base.view.stat("/usr/bin/apt-get"):
        raise BadInput(f"{what} asks for {', '.join(packages)}, and the base has no apt")
    output = _ask_apt(upstream, base, what, packages, earlier)
    pins = _parse_pins(upstream, base, what, output)

    earlier_versions = {deb.name: deb.version for deb in earlier}
    for pin in pins:
        before = earlier_versions.get(pin.name, pin.version)
        if before != pin.version:
            warning = f"{pin.name} moves to {pin.version}: apt can no longer take {before}"
            upstream.workspace.progress.warn(warning)
    return sorted(pins, key=lambda pin: pin.name)


def _ask_apt(
    upstream: Upstream,
    base: LockedBase,
    what: str,
    packages: list[str],
    earlier: list[DebPin],
) -> str:
    """Run the script in a container of the base, and return what it prints."""
    env = proxy_variables() | {
        "ONE_LINE_SOURCES": _mirrored_sources(upstream, base, ".list"),
        "DEB822_SOURCES": _mirrored_sources(upstream, base, ".sources"),
        "LC_ALL": "C",
        "EARLIER": " ".join(f"{deb.name}={deb.version}" for deb in earlier),
    }
    with upstream.asking(what), upstream.workspace.progress.task(f"resolving {what}"):
        done = run_captured(
            upstream.workspace.engine,
            str(base.in_engine().engine_id),
            ["/bin/sh", "-c", _SCRIPT, "sh", *packages],
            platform=base.platform,
            network="host",
            env=env,
            user="0",
            timeout=_TIMEOUT_SECONDS,
        )
        # apt marks its errors and warnings so.
        marked = [line for line in done.stderr.splitlines() if line.startswith(("E: ", "W: "))]
        complaints = "; ".join(line[3:] for line in marked)
        if done.status and "Failed to fetch" in done.stderr:
            raise Unavailable(f"the base's apt sources are out of reach: {complaints}")
    if done.status:
        hint = "check the names against the base's distribution"
        raise BadInput(f"{what}: {complaints or done.stderr}", hint=hint)
    return done.text


def _mirrored_sources(upstream: Upstream, base: LockedBase, suffix: str) -> str:
    """Return the base's apt sources of one format, with the user's mirrors in place of their addresses."""
    settings = upstream.workspace.settings
    files = apt_source_files(base.view)
    text = "\n\n".join(text for path, text in files.items() if path.endswith(suffix))
    return re.sub(r"https?://[^\s\]]+", lambda found: settings.mirrored(found[0].rstrip("/") + "/"), text)


def _parse_pins(upstream: Upstream, base: LockedBase, what: str, output: str) -> list[DebPin]:
    """Make pins of the script's lines.

    A pin has its path below a source, so that it names no mirror.
    """
    settings = upstream.workspace.settings
    roots = [_without_login(settings.mirrored(root)) for root in base.apt_roots()]
    roots.sort(key=len, reverse=True)  # One root may lie below another.
    pins = []
    for url, name, version, sha256 in _LINE.findall(output):
        url = _without_login(url)
        root = next((root for root in roots if url.startswith(root)), None)
        if root is None:
            raise Unavailable(f"{what}: apt takes {name} from {url}, which is below none of the base's sources")
        path = unquote(url.removeprefix(root))
        pins.append(DebPin(name, unquote(version), path, f"sha256:{sha256}"))
    listed_files = len(re.findall(r"(?m)^'", output))
    if len(pins) != listed_files:
        raise Unavailable(f"{what}: an apt source of the base publishes no sha256")
    return pins


def _without_login(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url)
