"""Downloads that no checksum follows."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from imagebuilder.audit.findings import AuditFinding, Place, finding
from imagebuilder.audit.shell.calls import CHECKSUMS, SHELLS, Call, names, split_options, values_of
from imagebuilder.audit.words import OPEN, Word, spelled_out

_VALUED = {
    "curl": names(
        "-o --output -H --header -X --request -d --data --data-raw --data-binary --data-urlencode --json -F --form -u "
        "--user -A --user-agent -w --write-out -m --max-time --connect-timeout --retry --retry-delay --retry-max-time "
        "--proto -x --proxy --noproxy -T --upload-file -C --continue-at --cacert --output-dir -e -b -c -D -K --url"
    ),
    "wget": names("-O --output-document -P --directory-prefix -o -t --tries -T --timeout --header -U -e --progress"),
}
_NOT_A_DOWNLOAD = {
    "curl": names("-d --data --data-raw --data-binary --data-urlencode --json -F --form -T --upload-file -I --head"),
    "wget": names("--spider --post-data --post-file"),
}
RUNNERS = SHELLS | names("python source . eval")
_UNPACKERS = names("tar bsdtar unzip gunzip gzip zstd xz tee patch git")
_REMOTE = re.compile(r"(?i)(https?|ftp)://(?!localhost|127\.|0\.0\.0\.0)")
_SERVICE = re.compile(f"http://[^/]*({OPEN}|:)|https://api\\.")
_AT_A_COMMIT = re.compile(r"/[0-9a-f]{40}($|/|\.tar|\.zip|\.patch|\.diff)")
_NEAR = 25  # Lines between a download and a checksum that does not name it.
_COMPUTED_HASH = re.compile(r"sha\d+sum")
# A key or a checksum is what other downloads are checked with.
_VERIFIES_OTHERS = re.compile(
    r"(?i)\.(gpg|asc|key|pub|sig|sha\d+(sum)?)$|/gpg(key)?$|/pks/lookup|key/public$|sha\d+sums?(\.txt)?$|checksums?\.txt$"
)


class _Unchecked(NamedTuple):
    """A download that no checksum has covered yet."""

    file: str
    """The name that it is saved under. Empty if it only goes into a pipe."""
    finding: AuditFinding


def check_url(url: Word, used: Place, how: str = "is downloaded") -> AuditFinding | None:
    """Return a finding for an address that is fetched with no checksum, unless it needs none."""
    if _AT_A_COMMIT.search(url.text) or _VERIFIES_OTHERS.search(url.text) or _SERVICE.match(url.text):
        return None
    if _REMOTE.match(url.text):
        message = f"{url.shown} {how} with no checksum"
        return finding("download-unchecked", url.place, message, [used, *url.sources], url=url.shown)
    if url.text.startswith(OPEN):
        return finding("unknown", used, f"cannot tell what is downloaded with no checksum: {url.shown}", url=url.shown)
    return None


def check_downloads(calls: list[Call]) -> Iterator[AuditFinding]:
    """Report what curl and wget fetch, unless a later call checks it."""
    pending: list[_Unchecked] = []
    reported: Place | None = None
    for call in calls:
        if call.program in _VALUED:
            # The same command for another architecture or version is the same finding.
            if call.context.alternative and call.place == reported:
                continue
            if found := list(_downloads(call)):
                pending += found
                reported = call.place
        elif call.program in CHECKSUMS and _verifies(call):
            covered = _covered_by(call, pending)
            pending = [download for download in pending if download not in covered]
        elif call.program == "[" and any(_COMPUTED_HASH.search(spelled_out(text)) for text in call.texts):
            pending = pending[:-1]  # A test of a computed hash is taken to be for the last download.
    return (download.finding for download in pending)


def _covered_by(check: Call, pending: list[_Unchecked]) -> list[_Unchecked]:
    said = " ".join(check.texts) + " "
    if check.stdin:
        said += check.stdin.text
    saved = [download for download in pending if download.file]
    if named := [download for download in saved if download.file in said]:
        return named
    # A check that names none of them reads a list of files, which may cover any that were fetched for it.
    return [download for download in saved if _near(download.finding, check.place)]


def _near(download: AuditFinding, check: Place) -> bool:
    return any(
        place.path == check.path and abs(check.line - place.line) <= _NEAR
        for place in (download.place, *download.related)
    )


def _verifies(call: Call) -> bool:
    """Return whether a checksum program compares, and does not only print."""
    if call.context.consumer == "grep" and _COMPUTED_HASH.fullmatch(call.program):
        return True
    return call.program == "gpgv" or any(
        re.fullmatch(r"-[a-z]*c[a-z]*|--check|-{0,2}verify.*", text) for text in call.texts
    )


def _downloads(call: Call) -> Iterator[_Unchecked]:
    """Yield what one call of curl or wget saves, runs or unpacks."""
    options, operands = split_options(call.arguments, _VALUED[call.program])
    if _NOT_A_DOWNLOAD[call.program] & options.keys():
        return
    if any(method.text != "GET" for method in values_of(options, "-X")):
        return
    if call.program == "curl":
        outputs = values_of(options, "-o", "--output")
        keeps_name = "-O" in options or "--remote-name" in options
    else:
        outputs = values_of(options, "-O", "--output-document")
        keeps_name = not outputs
    output = ""
    if not keeps_name:
        output = next((word.text for word in [*outputs, call.stdout] if word and word.text != "-"), "")
    is_saved = keeps_name or bool(output)
    consumer = call.context.consumer
    if output == "/dev/null" or not (is_saved or consumer in RUNNERS | _UNPACKERS):
        return

    how = "is downloaded"
    if consumer in RUNNERS and not is_saved:
        how = "is run as it arrives,"
    urls = [word for word in operands + values_of(options, "--url") if "://" in word.text]
    for url in urls or operands[-1:]:
        path = output
        if not output and (keeps_name or consumer == "tee"):
            path = url.text
        if found := check_url(url, call.place, how):
            yield _Unchecked(posixpath.basename(path), found)
