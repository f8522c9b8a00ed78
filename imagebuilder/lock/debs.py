"""Pinning .deb files, by asking the base's own apt."""

from __future__ import annotations

import os
import re
from urllib.parse import unquote

from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.base import LockedBase
from imagebuilder.image.contents.system_packages import apt_source_files
from imagebuilder.model.lock import DebPin

_TIMEOUT_SECONDS = 900
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")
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
_LINE = re.compile(r"(?m)^'(\S+)' ([^_\s]+)_([^_\s]+)_\S+ \d+ SHA256:([0-9a-f]{64})$")


def pin_debs(
    upstream: Upstream, base: LockedBase, what: str, packages: list[str], earlier: list[DebPin]
) -> list[DebPin]:
    if not packages:
        return []
    if not base.view.stat("/usr/bin/apt-get"):
        raise BadInput(f"{what} asks for {', '.join(packages)}, and the base has no apt")
    settings = upstream.workspace.settings

    def sources(suffix: str) -> str:
        text = "\n\n".join(text for path, text in apt_source_files(base.view).items() if path.endswith(suffix))
        return re.sub(r"https?://[^\s\]]+", lambda found: settings.mirrored(found[0].rstrip("/") + "/"), text)

    env = {name: value for name in _PROXIES if (value := os.environ.get(name) or os.environ.get(name.upper()))}
    env |= {"ONE_LINE_SOURCES": sources(".list"), "DEB822_SOURCES": sources(".sources"), "LC_ALL": "C"}
    env["EARLIER"] = " ".join(f"{deb.name}={deb.version}" for deb in earlier)
    with upstream.asking(what), upstream.workspace.progress.task(f"resolving {what}"):
        done = upstream.workspace.engine.run_captured(
            str(base.in_engine().engine_id),
            ["/bin/sh", "-c", _SCRIPT, "sh", *packages],
            platform=base.platform,
            network="host",
            env=env,
            user="0",
            timeout=_TIMEOUT_SECONDS,
        )
        complaints = "; ".join(line[3:] for line in done.stderr.splitlines() if line.startswith(("E: ", "W: ")))
        if done.status and "Failed to fetch" in done.stderr:
            raise Unavailable(f"the base's apt sources are out of reach: {complaints}")
    if done.status:
        raise BadInput(f"{what}: {complaints or done.stderr}", hint="check the names against the base's distribution")
    roots = sorted(
        (re.sub(r"//[^/]*@", "//", settings.mirrored(root)) for root in base.apt_roots()), key=len, reverse=True
    )
    pins = []
    for url, name, version, sha256 in _LINE.findall(done.text):
        url = re.sub(r"//[^/]*@", "//", url)
        root = next((root for root in roots if url.startswith(root)), None)
        if root is None:
            raise Unavailable(f"{what}: apt takes {name} from {url}, which is below none of the base's sources")
        pins.append(DebPin(name, unquote(version), unquote(url.removeprefix(root)), f"sha256:{sha256}"))
    if len(pins) != len(re.findall(r"(?m)^'", done.text)):
        raise Unavailable(f"{what}: an apt source of the base publishes no sha256")
    before = {deb.name: deb.version for deb in earlier}
    for pin in (pin for pin in pins if before.get(pin.name, pin.version) != pin.version):
        upstream.workspace.progress.warn(
            f"{pin.name} moves to {pin.version}: apt can no longer take {before[pin.name]}"
        )
    return sorted(pins, key=lambda pin: pin.name)
