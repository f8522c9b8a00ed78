"""Downloads that no checksum follows."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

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
_NEAR = 25
_COMPUTED_HASH = re.compile(r"sha\d+sum")
# A key or a checksum is what other downloads are checked with.
_VERIFIES_OTHERS = re.compile(
    r"(?i)\.(gpg|asc|key|pub|sig|sha\d+(sum)?)$|/gpg(key)?$|/pks/lookup|key/public$|sha\d+sums?(\.txt)?$|checksums?\.txt$"
)


def judge_url(url: Word, used: Place, how: str = "is downloaded") -> AuditFinding | None:
    if _AT_A_COMMIT.search(url.text) or _VERIFIES_OTHERS.search(url.text) or _SERVICE.match(url.text):
        return None
    if _REMOTE.match(url.text):
        return finding(
            "download-unchecked", url.place, f"{url.shown} {how} with no checksum", [used, *url.sources], url=url.shown
        )
    if url.text.startswith(OPEN):
        return finding("unknown", used, f"cannot tell what is downloaded with no checksum: {url.shown}", url=url.shown)
    return None


def check_downloads(calls: list[Call]) -> Iterator[AuditFinding]:
    pending: list[tuple[str, AuditFinding]] = []
    reported: Place | None = None
    for call in calls:
        if call.program in _VALUED:
            # The same command for another architecture or version is the same finding.
            if not (call.context.alternative and call.place == reported) and (found := list(_downloads(call))):
                pending += found
                reported = call.place
        elif call.program in CHECKSUMS and _verifies(call):
            said = " ".join([*call.texts, call.stdin.text if call.stdin else ""])
            # A check that names none of them reads a list of files, which may cover any that were fetched for it.
            named = [item for item in pending if item[0] and item[0] in said]
            covered = named or [item for item in pending if item[0] and _near(item[1], call.place)]
            pending = [item for item in pending if item not in covered]
        elif call.program == "[" and any(_COMPUTED_HASH.search(spelled_out(text)) for text in call.texts):
            pending = pending[:-1]
    return (each for _, each in pending)


def _near(download: AuditFinding, check: Place) -> bool:
    return any(
        place.path == check.path and abs(check.line - place.line) <= _NEAR
        for place in (download.place, *download.related)
    )


def _verifies(call: Call) -> bool:
    if call.context.consumer == "grep" and _COMPUTED_HASH.fullmatch(call.program):
        return True
    return call.program == "gpgv" or any(
        re.fullmatch(r"-[a-z]*c[a-z]*|--check|-{0,2}verify.*", text) for text in call.texts
    )


def _downloads(call: Call) -> Iterator[tuple[str, AuditFinding]]:
    """Each with the name of the file that it is saved as, if it is saved."""
    options, operands = split_options(call.arguments, _VALUED[call.program])
    if _NOT_A_DOWNLOAD[call.program] & options.keys() or any(w.text != "GET" for w in values_of(options, "-X")):
        return
    if call.program == "curl":
        outputs, keeps_name = values_of(options, "-o", "--output"), bool({"-O", "--remote-name"} & options.keys())
    else:
        outputs = values_of(options, "-O", "--output-document")
        keeps_name = not outputs
    output = next((word.text for word in [*outputs, call.stdout] if word and word.text != "-"), None)
    if keeps_name:
        output = None
    consumer = call.context.consumer
    if output == "/dev/null" or not (output or keeps_name or consumer in RUNNERS | _UNPACKERS):
        return
    urls = [word for word in operands + values_of(options, "--url") if "://" in word.text] or operands[-1:]
    for url in urls:
        runs = consumer in RUNNERS and not (output or keeps_name)
        if found := judge_url(url, call.place, "is run as it arrives," if runs else "is downloaded"):
            yield posixpath.basename(output or (url.text if keeps_name or consumer == "tee" else "")), found
