"""The receipt beside a squashfs: which verified image it was made from, and which bytes came of it."""

from __future__ import annotations

from pathlib import Path

import msgspec

from imagebuilder.common.digests import Digest, digest_of_file, hex_of
from imagebuilder.common.files import write_atomically
from imagebuilder.model.target import Target
from imagebuilder.model.verdict import Finding, FindingCode, Verdict
from imagebuilder.verify.waivers import apply_waivers


class Receipt(msgspec.Struct, kw_only=True):
    """What a host with no engine needs in order to trust and run a squashfs."""

    format: int = 1
    image_id: Digest
    platform: str
    sha256: Digest
    """Of the squashfs."""
    size: int
    files_sha256: Digest
    """Of the list of the image's files, against which a host with no engine checks mounts."""
    env: dict[str, str]
    python: str | None
    python_folders: list[str]
    verdict: Verdict | None
    """None for an image that was packed for `run --unverified`."""
    read_back: bool = False
    """Whether every file of the squashfs was compared with the image. Release 0.1 did not do that."""
    editable_packages: list[tuple[str, str]] = []
    volumes: list[str] = []
    """The paths that the image's config declares as volumes."""


def squashfs_path(folder: Path, image_id: str) -> Path:
    """Return where an image's squashfs belongs. Its ID is name enough, as it covers the platform."""
    return folder / f"{hex_of(image_id)}.sqsh"


def receipt_path(squashfs: Path) -> Path:
    """Return where the receipt of a squashfs belongs."""
    return squashfs.with_suffix(".sqsh.json")


def files_path(squashfs: Path) -> Path:
    """Return where the list of a squashfs's files belongs."""
    return squashfs.with_suffix(".sqsh.files")


def read_receipt(squashfs: Path) -> Receipt | None:
    """Return the receipt of a squashfs, or None if it has none that can be read."""
    try:
        receipt = msgspec.json.decode(receipt_path(squashfs).read_bytes(), type=Receipt)
    except (OSError, msgspec.DecodeError):
        return None
    if receipt.format != 1:
        return None
    return receipt


def write_receipt(squashfs: Path, receipt: Receipt) -> None:
    """Write the receipt beside its squashfs."""
    text = msgspec.json.format(msgspec.json.encode(receipt))
    write_atomically(receipt_path(squashfs), text + b"\n")


def damage(squashfs: Path, receipt: Receipt, *, read_all: bool) -> str | None:
    """Return how the file differs from its receipt, if it does. Only `read_all` hashes it."""
    file_list = files_path(squashfs)
    if not squashfs.is_file():
        return "it is missing"
    if not file_list.is_file():
        return f"{file_list.name} is missing"
    size = squashfs.stat().st_size
    if size != receipt.size:
        return f"it has {size} bytes, and its receipt says {receipt.size}"
    if digest_of_file(file_list) != receipt.files_sha256:
        return f"{file_list.name} is not the one of its receipt"
    if not read_all:
        return None
    sha256 = digest_of_file(squashfs)
    if sha256 != receipt.sha256:
        return f"its hash is {sha256}, and its receipt says {receipt.sha256}"
    return None


def find_for_lock(folder: Path, lock_digest: str) -> tuple[Path, Receipt] | None:
    """Return the newest squashfs whose image passed verify against this lock."""
    receipts = sorted(folder.glob("*.sqsh.json"), key=lambda path: path.stat().st_mtime, reverse=True)
    for path in receipts:
        squashfs = path.with_suffix("")
        receipt = read_receipt(squashfs)
        if receipt and is_for_lock(receipt, lock_digest):
            return squashfs, receipt
    return None


def is_for_lock(receipt: Receipt, lock_digest: str) -> bool:
    """Return whether the receipt shows that its image passed verify against this lock."""
    verdict = receipt.verdict
    if verdict is None or not verdict.ok:
        return False
    return verdict.lock_digest == lock_digest and verdict.image_id == receipt.image_id


def as_of_today(verdict: Verdict, target: Target) -> Verdict:
    """Return a stored verdict as it would be under the target's present waivers and `gpu-code`.

    No lock covers those, so they may have changed since the receipt was written.
    """
    from imagebuilder.verify.content import entrypoint, gpu_code

    findings = []
    for stored in verdict.findings:
        unwaived = msgspec.structs.replace(stored, waived=None, code=_code_of(stored))
        findings.append(gpu_code.apply_gpu_code_requirement(unwaived, target))
    waived_then = [finding.check for finding in verdict.findings if finding.waived]
    waivable = [gpu_code.NAME, entrypoint.NAME, *waived_then]
    apply_waivers(findings, target.waivers, waivable, [])
    ok = verdict.ok and not any(finding.fails for finding in findings)
    return msgspec.structs.replace(verdict, ok=ok, findings=findings, waivers=target.waivers)


def _code_of(stored: Finding) -> FindingCode | None:
    """Return a stored finding's code. Release 0.1 wrote none, so its own wording has to say."""
    sums_up_gpu_code = stored.check == "gpu-code" and stored.path is None
    if stored.code or not sums_up_gpu_code:
        return stored.code
    if stored.message.startswith("has GPU code for"):
        return FindingCode.GPU_CODE_PRESENT
    return FindingCode.GPU_CODE_ABSENT
