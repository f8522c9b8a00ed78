"""What verify found."""

from __future__ import annotations

import enum
from typing import Literal

import msgspec

from imagebuilder.common.digests import shortened
from imagebuilder.model.guessed_versions import is_guess
from imagebuilder.model.image_driver import ImageDriver
from imagebuilder.model.lock import ProjectFile
from imagebuilder.model.manifest import DEPENDENCIES, SYSTEM
from imagebuilder.model.patches import patch_hashes, patch_summary
from imagebuilder.model.target import Waiver

Severity = Literal["error", "warning", "note"]
Evidence = Literal["lock", "base", "built here", "recorded", "signed", "self-reported", "none"]

WORKING_TREE = "working-tree"
"""The check that an image made with `build --source` fails."""


class FindingCode(str, enum.Enum):
    """Names the findings that code must tell from the others of their check, so that none reads a message.

    The values are in `--json` and in receipts, so they must not change.
    """

    VERSIONS_DISAGREE = "versions-disagree"
    """The lock, versions.txt and the installed files differ. The message gives all three versions."""
    IMPORT_KILLED = "import-killed"
    """An import ended with SIGKILL, which is how the kernel ends a process when memory runs out."""
    GPU_CODE_PRESENT = "gpu-code-present"
    """A component has code for the target's GPU."""
    GPU_CODE_ABSENT = "gpu-code-absent"
    """A component has none, or none that can be read. It fails if the target says `gpu-code = true`."""


class Finding(msgspec.Struct, kw_only=True):
    """One thing that a check found.

    An error fails the image. A note is a fact worth showing, such as "no embedded code".
    """

    check: str
    message: str
    severity: Severity = "error"
    component: str | None = None
    """A component or, for a file that none owns, a Python distribution."""
    path: str | None = None
    expected: str | None = None
    found: str | None = None
    hint: str | None = None
    waived: str | None = None
    """The reason of the waiver that accepts it."""
    code: FindingCode | None = None

    @property
    def fails(self) -> bool:
        """Whether it fails the image: it is an error, and no waiver accepts it."""
        return self.severity == "error" and self.waived is None

    def __str__(self) -> str:
        """Return one line for people. The fields, and so the JSON, keep the whole hashes."""
        words = [f"[{self.check}]"]
        if self.component:
            words.append(f"{self.component}:")
        words += filter(None, (self.path, self.message))
        values = self._expected_and_found()
        if values and self.code is not FindingCode.VERSIONS_DISAGREE:  # That message has them already.
            words.append(f"({values})")
        return " ".join(words)

    def _expected_and_found(self) -> str:
        expected, found = shortened(self.expected or "", self.found or "")
        values = []
        if expected:
            values.append(f"expected {expected}")
        if found:
            values.append(f"found {found}")
        return ", ".join(values)


class ComponentVerdict(msgspec.Struct, kw_only=True):
    """What the lock, versions.txt and the files say of a component, and what vouches for it."""

    name: str
    kind: str
    distribution: str | None = None
    locked_version: str | None = None
    manifest_version: str | None = None
    version: str | None = None
    """As the installed files say."""
    commit: str | None = None
    commit_evidence: Literal["observed", "prefix seen", "declared"] | None = None
    sha256: str | None = None
    patches: list[ProjectFile] | None = None
    """In the order in which they were applied. None in a record of release 0.1, which does not say."""
    evidence: Evidence = "none"
    artefact_key: str | None = None
    installed: str | None = None
    """For a compiled part, the digest of its list of files, as locks/T.built has it."""
    network: str | None = None
    """Why its build had a network."""
    ok: bool = True

    @property
    def known_version(self) -> str | None:
        """The version that a report may state.

        Only a Python distribution's files have one. For other components it is the lock's.
        """
        version = self.version or None
        if version is None and self.ok:
            version = self.locked_version
        if version and self.kind == "git" and is_guess(version):
            return None
        return version

    @property
    def patch_summary(self) -> str:
        """Its patches in a few words, to follow its version and commit. Empty if it has none."""
        if self.kind in (DEPENDENCIES, SYSTEM, "bytecode"):
            return ""  # These parts are no components, and cannot be patched.
        if self.patches is None:
            return "(patches unknown)"
        return patch_summary(patch_hashes(self.patches))


class DeferredImport(msgspec.Struct):
    """An import that `run` tries on the node."""

    component: str
    module: str
    reason: str
    listed: bool = True
    """The target names it. Otherwise it is a component's own package."""


class Verdict(msgspec.Struct, kw_only=True):
    """The outcome of comparing one image with one lock."""

    ok: bool
    target: str
    hardware: str
    platform: str
    gpu_arch: str | None = None
    """Only where the target describes its hardware."""
    lock_digest: str
    image: str
    """As it was named."""
    image_id: str
    base: str | None = None
    """The ID of the base image, as the lock has it."""
    registry_reference: str | None = None
    """`name@digest`, where the image is known to be in a registry."""
    signed_by: str | None = None
    """The digest of the public key, or its address, where a signature was required and found."""
    checks: list[str] = []
    components: list[ComponentVerdict] = []
    findings: list[Finding] = []
    deferred: list[DeferredImport] = []
    drivers: list[ImageDriver] = []
    """The image's own copies of libcuda, which `run` compares with each node's driver."""
    waivers: list[Waiver] = []
