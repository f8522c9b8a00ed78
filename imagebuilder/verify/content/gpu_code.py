"""The GPU code that files really embed runs on the target's GPU."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from functools import cached_property

import msgspec

from imagebuilder.image.binary.facts import BinaryFacts, sort_targets
from imagebuilder.image.index.entry import Trait
from imagebuilder.model.hardware import HARDWARE
from imagebuilder.model.target import Target
from imagebuilder.model.verdict import Finding, FindingCode, Severity
from imagebuilder.verify.analysis.gpu_rules import Fit, best_fit, cuda_for_ptx, is_specialised
from imagebuilder.verify.analysis.native import Native, NativeLoad
from imagebuilder.verify.analysis.owners import Owner
from imagebuilder.verify.checks.faults import Fault, findings, some
from imagebuilder.verify.checks.subject import Subject

NAME = "gpu-code"
_NAMED_FOR_A_GPU = re.compile(r"(?<![a-z])(sm_?\d{2,3}|gfx\d[0-9a-f]{2,3}|ampere|hopper|blackwell)")

# The vendors' own libraries keep kernels in formats of their own or compile them, so their sections prove little.
# NCCL and RCCL do neither.
_VENDOR_LIBRARY = re.compile(
    r"/lib(cu(fft|blas|dnn|solver|sparse|rand|file|tensor)|npp|nvjpeg|(roc|hip)(fft|blas|solver|sparse|rand)|MIOpen)[^/]*\Z"
)


def check(subject: Subject) -> Iterator[Finding]:
    if subject.hardware.vendor:
        judge = _Judge(subject)
        yield from findings(NAME, judge.faults())
        yield from (judge.summary(owner) for owner in judge.native.owners if owner.role == "component")


def apply_gpu_code_requirement(finding: Finding, target: Target) -> Finding:
    """Make a finding of an earlier verdict an error if the target now requires GPU code.

    No lock covers `gpu-code = true`, so it may have been added since.
    """
    if finding.code is not FindingCode.GPU_CODE_ABSENT or finding.severity == "error":
        return finding
    component = target.components.get(finding.component or "")
    if component and component.gpu_code:
        return _demanded(finding, HARDWARE[target.hardware].gpu_arch)
    return finding


def _demanded(summary: Finding, gpu: str) -> Finding:
    return msgspec.structs.replace(
        summary,
        message=f"{summary.message}, and the target says `gpu-code = true`",
        severity="error",
        expected=gpu,
        found=summary.found or "none",
        hint=f"build it for {gpu}, and check that its build did not skip the kernels",
    )


def _is_plugin(path: str) -> bool:
    return "plugin" in path.lower() and posixpath.basename(path).startswith("lib")


class _Judge:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.native, self.gpu = subject, Native.of(subject), subject.hardware.gpu_arch
        self._xnack = subject.image.config.env.get("HSA_XNACK") == "1"
        self._files: dict[Owner, dict[str, BinaryFacts]] = {}

    def faults(self) -> Iterator[Fault]:
        reported: dict[str, dict[Owner, Severity]] = {}
        for attempt in self.native.attempts:
            owner, required = attempt.root.owner, attempt.root.required
            for library in attempt.load.libraries:
                if not (fault := self._fault(attempt, library.path, library.facts)):
                    continue
                earlier = reported.setdefault(library.path, {})
                # What one module was excused from must not hide that another needs the same library.
                is_worse = fault.severity == "error" and earlier.get(owner) == "warning"
                is_first_error = fault.severity == "error" and "error" not in earlier.values()
                is_new = not earlier or (owner not in earlier and owner.role == "component" and required)
                if is_new or is_worse or is_first_error:
                    earlier[owner] = fault.severity
                    yield fault

    def summary(self, owner: Owner) -> Finding:
        files = self._gpu_files(owner)
        fitting = [path for path, facts in files.items() if self._fit(facts)]
        targets = some(sort_targets({target for facts in files.values() for target in facts.gpu_architectures()}), 12)
        finding = Finding(check=NAME, component=owner.name, severity="note", message="no embedded GPU code")
        if fitting:
            finding.message = f"has GPU code for {self.gpu} in {len(fitting)} of {len(files)} files with GPU code"
            finding.code = FindingCode.GPU_CODE_PRESENT
            return finding
        finding.code = FindingCode.GPU_CODE_ABSENT
        if files:
            unknown = "its GPU code is unknown, as it cannot be read"
            finding.message = f"none of its GPU code is for {self.gpu}" if targets else unknown
            finding.severity, finding.expected, finding.found = "warning", self.gpu, targets or "unknown"
        return _demanded(finding, self.gpu) if owner.name in self._demanding else finding

    @cached_property
    def _demanding(self) -> set[str]:
        target = self.subject.target
        return {name for name, component in target.components.items() if component.gpu_code} if target else set()

    def _fit(self, facts: BinaryFacts) -> Fit:
        return best_fit(facts.gpu_architectures(), self.gpu, xnack=self._xnack)

    def _gpu_files(self, owner: Owner) -> dict[str, BinaryFacts]:
        if owner not in self._files:
            view = self.subject.view
            paths = owner.files if owner.role == "component" else owner.shared_objects
            found = {p: view.binary(p) for p in paths if (entry := view.get(p)) and entry.traits & Trait.BINARY.value}
            self._files[owner] = {p: f for p, f in found.items() if f and (f.gpu_code or f.gpu_unreadable)}
        return self._files[owner]

    def _fault(self, attempt: NativeLoad, path: str, facts: BinaryFacts) -> Fault | None:
        if facts.unreadable or not (facts.gpu_code or facts.gpu_unreadable):
            return None  # The first is for loadability to report.
        root, fit = attempt.root, self._fit(facts)
        # Link-time IR is input for a later compile, not code that is launched.
        targets = [target for target in facts.gpu_architectures() if not target.startswith("lto_")]
        found, owner = ", ".join(targets), root.owner.name
        if _VENDOR_LIBRARY.search(path) and (root.owner.role != "component" or path not in self._gpu_files(root.owner)):
            if fit or not targets:
                return None
            return Fault(path, None, "warning", f"shows no code for {self.gpu}, only {found}; it may be too old for it")
        if facts.gpu_unreadable:
            severity: Severity = "error" if root.required and not (facts.gpu_code_elsewhere or fit) else "warning"
            problem = f"has GPU code that is unknown: {facts.gpu_unreadable}"
            return Fault(path, owner, severity, problem, self.gpu, "unknown", "check it with the vendor's tools")
        if targets and not fit:
            severity = "error" if self._must_fit(attempt, path, facts, targets) else "warning"
            problem = f"has no code that runs on {self.gpu}, only {found}"
            if severity == "warning":
                return Fault(path, owner, severity, f"{problem}; it may be an optional part or meant for other GPUs")
            hint = f"build it for {self.gpu}; its build may be overriding the list of architectures"
            return Fault(path, owner, severity, problem, self.gpu, found, hint)
        is_own = root.required and root.owner.role == "component" and path in self._gpu_files(root.owner)
        if is_own and self._is_mostly_for_others(facts) and self._must_fit(attempt, path, facts, targets):
            problem = f"has no code that runs on {self.gpu} in most of its compiled source files"
            return Fault(path, owner, "error", problem, self.gpu, found, f"build it for {self.gpu}, from a clean tree")
        if root.required and fit is Fit.JIT:
            problem = f"has no machine code for {self.gpu}, so the driver must compile it at first use"
            if any(ptx := max(code.ptx_version for code in facts.gpu_code)):
                problem += f", which takes a driver for CUDA {cuda_for_ptx(ptx)} or newer"
            return Fault(path, owner, "warning", problem, self.gpu, found)
        return self._partly_built(path, owner, facts) if is_own else None

    def _is_mostly_for_others(self, facts: BinaryFacts) -> bool:
        """A Hopper build of vLLM has a few kernels as PTX, and those must not vouch for the rest on Blackwell.

        NVIDIA machine code that fits shows a build for this GPU, whose other source files are meant for others.
        """
        if self.subject.hardware.vendor == "nvidia" and self._fit(facts) is Fit.NATIVE:
            return False
        launched = [code for code in facts.gpu_code if not all(target.startswith("lto_") for target in code.targets)]
        lacking = sum(code.units for code in launched if not best_fit(code.targets, self.gpu, xnack=self._xnack))
        return 2 * lacking > sum(code.units for code in launched)

    def _must_fit(self, attempt: NativeLoad, path: str, facts: BinaryFacts, targets: list[str]) -> bool:
        root = attempt.root
        if root.named:
            return True
        others = {name: other for name, other in self._gpu_files(root.owner).items() if name != path}
        best = max((self._fit(f) for name, f in others.items() if not _is_plugin(name)), default=Fit.NONE)
        if root.required:
            # vLLM, for one, ships modules for single GPU families beside its main ones, and chooses among them.
            if _NAMED_FOR_A_GPU.search(self.native.finder.inner_path(root)):
                return not best
            # PTX elsewhere is no sign of a build for this GPU: FlashAttention 2 has it in every build of vLLM.
            return not (best is Fit.NATIVE and all(map(is_specialised, targets)))
        # With no module to say what matters, a component's own libraries are all that it has to offer.
        return (
            root.owner.role == "component"
            and not best
            and not any(other.required and other.kind == "module" for other in self.native.roots[root.owner])
            and root.kind != "program"
            and "plugin" not in path.lower()
        )

    def _partly_built(self, path: str, owner: str, facts: BinaryFacts) -> Fault | None:
        """Stale objects in an incremental build. A few source files for other GPUs are usual, most of them are not."""
        general = [code for code in facts.gpu_code if not all(map(is_specialised, code.targets))]
        lacking = sum(code.units for code in general if not best_fit(code.targets, self.gpu, xnack=self._xnack))
        total = sum(code.units for code in facts.gpu_code)
        if not lacking or (2 * lacking < total and self.subject.hardware.vendor == "nvidia"):
            return None
        problem = f"has no code for {self.gpu} in {lacking} of its {total} compiled source files"
        return Fault(path, owner, "warning", problem, hint="their kernels will not launch; build it from a clean tree")
