"""The receipt beside a squashfs: which verified image it was made from, and which bytes came of it."""

from __future__ import annotations

from pathlib import Path

import msgspec

from imagebuilder.common.digests import Digest, digest_of_file, hex_of
from imagebuilder.model.target import Target
from imagebuilder.model.verdict import Finding, FindingCode, Verdict
from imagebuilder.verify.waivers import apply_waivers


class Receipt(msgspec.Struct, kw_only=True):
    format: int = 1
    image_id: Digest
    platform: str
    sha256: Digest
    size: int
    files_sha256: Digest
    """Of the list of the image's files, against which a host with no engine checks mounts."""
    env: dict[str, str]
    python: str | None
    python_folders: list[str]
    verdict: Verdict | None
    """None for an image that was packed for `run --unverified`."""
    read_back: bool = False
    """Whether every file of the squashfs was held to the image's index. Release 0.1 did not do that."""


def squashfs_path(folder: Path, image_id: str) -> Path:
    """An image's ID covers its platform too."""
    return folder / f"{hex_of(image_id)}.sqsh"


def receipt_path(squashfs: Path) -> Path:
    return squashfs.with_suffix(".sqsh.json")


def files_path(squashfs: Path) -> Path:
    return squashfs.with_suffix(".sqsh.files")


def read_receipt(squashfs: Path) -> Receipt | None:
    try:
        receipt = msgspec.json.decode(receipt_path(squashfs).read_bytes(), type=Receipt)
    except (OSError, msgspec.DecodeError):
        return None
    return receipt if receipt.format == 1 else None


def damage(squashfs: Path, receipt: Receipt, *, read_all: bool) -> str | None:
    """How the file differs from its receipt, if it does."""
    if not squashfs.is_file() or not files_path(squashfs).is_file():
        return f"{files_path(squashfs).name if squashfs.is_file() else 'it'} is missing"
    if (size := squashfs.stat().st_size) != receipt.size:
        return f"it has {size} bytes, and its receipt says {receipt.size}"
    if digest_of_file(files_path(squashfs)) != receipt.files_sha256:
        return f"{files_path(squashfs).name} is not the one of its receipt"
    if read_all and (found := digest_of_file(squashfs)) != receipt.sha256:
        return f"its hash is {found}, and its receipt says {receipt.sha256}"
    return None


def find_for_lock(folder: Path, lock_digest: str) -> tuple[Path, Receipt] | None:
    """The newest squashfs whose image passed verify against this lock."""
    receipts = sorted(folder.glob("*.sqsh.json"), key=lambda path: path.stat().st_mtime, reverse=True)
    for squashfs in (path.with_suffix("") for path in receipts):
        receipt = read_receipt(squashfs)
        if receipt and is_for_lock(receipt, lock_digest):
            return squashfs, receipt
    return None


def is_for_lock(receipt: Receipt, lock_digest: str) -> bool:
    verdict = receipt.verdict
    return bool(verdict and verdict.ok and (verdict.lock_digest, verdict.image_id) == (lock_digest, receipt.image_id))


def as_of_today(verdict: Verdict, target: Target) -> Verdict:
    """No lock covers waivers or `gpu-code`, so they may have changed since a receipt was written."""
    from imagebuilder.verify.content import entrypoint, gpu_code

    findings = []
    for stored in verdict.findings:
        unwaived = msgspec.structs.replace(stored, waived=None, code=_code_of(stored))
        findings.append(gpu_code.apply_gpu_code_requirement(unwaived, target))
    waivable = [gpu_code.NAME, entrypoint.NAME, *(f.check for f in verdict.findings if f.waived)]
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
