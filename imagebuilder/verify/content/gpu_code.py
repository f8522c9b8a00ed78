"""Checks that the GPU code which files really embed runs on the target's GPU."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

import msgspec

from imagebuilder.image.binary.facts import BinaryFacts, GpuCode, sort_targets
from imagebuilder.image.index.entry import Trait
from imagebuilder.model.target import Target
from imagebuilder.model.verdict import Finding, FindingCode, Severity
from imagebuilder.verify.analysis.gpu_rules import (
    Fit,
    best_fit,
    cuda_for_ptx,
    is_flash_attention_3,
    is_specialised,
    tuned_only_for_siblings,
)
from imagebuilder.verify.analysis.native import Native, NativeLoad
from imagebuilder.verify.analysis.owners import Owner
from imagebuilder.verify.checks.faults import Fault, error_if, findings, some
from imagebuilder.verify.checks.subject import Subject

NAME = "gpu-code"
_NAMED_FOR_A_GPU = re.compile(r"(?<![a-z])(sm_?\d{2,3}|gfx\d[0-9a-f]{2,3}|ampere|hopper|blackwell)")

# The vendors' own libraries keep kernels in formats of their own or compile them, so their sections prove little.
# NCCL and RCCL do neither.
_VENDOR_LIBRARY = re.compile(
    r"/lib(cu(fft|blas|dnn|solver|sparse|rand|file|tensor)|npp|nvjpeg|(roc|hip)(fft|blas|solver|sparse|rand)|MIOpen)[^/]*\Z"
)


def check(subject: Subject) -> Iterator[Finding]:
    """Yield findings for files whose GPU code will not run, then a summary for each component."""
    if not subject.hardware.vendor:
        return
    checker = _GpuCodeChecker(subject)
    yield from findings(NAME, checker.faults())
    for owner in checker.native.owners:
        if owner.role == "component":
            yield checker.summary(owner)


def apply_gpu_code_requirement(finding: Finding, target: Target) -> Finding:
    """Make a finding of an earlier verdict an error if the target now requires GPU code.

    No lock covers `gpu-code = true`, so it may have been added since.
    """
    if finding.code is not FindingCode.GPU_CODE_ABSENT or finding.severity == "error":
        return finding
    component = target.components.get(finding.component or "")
    if component and component.gpu_code:
        return _as_required(finding, target.built_for.gpu_arch)
    return finding


def _as_required(summary: Finding, gpu: str) -> Finding:
    """Return a component's summary as the error that `gpu-code = true` makes of it."""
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


def _is_link_time_code(target: str) -> bool:
    """Link-time IR is input for a later compile, not code that is launched."""
    return target.startswith("lto_")


class _GpuCodeChecker:
    """Compares the GPU code in one image with the target's GPU."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.native = Native.of(subject)
        self.gpu = subject.hardware.gpu_arch
        self._xnack = subject.image.config.env.get("HSA_XNACK") == "1"
        self._files: dict[Owner, dict[str, BinaryFacts]] = {}

    def faults(self) -> Iterator[Fault]:
        """Yield what is wrong with each file that is loaded. A shared library is not reported for everyone."""
        reported: dict[str, dict[Owner, Severity]] = {}
        for attempt in self.native.attempts:
            owner = attempt.root.owner
            must_be_told = owner.role == "component" and attempt.root.required
            for library in attempt.load.libraries:
                fault = self._fault(attempt, library.path, library.facts)
                if fault is None:
                    continue
                earlier = reported.setdefault(library.path, {})
                is_new = not earlier or (must_be_told and owner not in earlier)
                # What one module was excused from must not hide that another needs the same library.
                is_worse = fault.severity == "error" and earlier.get(owner) == "warning"
                is_first_error = fault.severity == "error" and "error" not in earlier.values()
                if is_new or is_worse or is_first_error:
                    earlier[owner] = fault.severity
                    yield fault

    def summary(self, owner: Owner) -> Finding:
        """Return the finding that says whether a component has any code for the GPU."""
        files = self._gpu_files(owner)
        fitting = [path for path, facts in files.items() if self._fit(facts)]
        if fitting:
            return Finding(
                check=NAME,
                code=FindingCode.GPU_CODE_PRESENT,
                component=owner.name,
                severity="note",
                message=f"has GPU code for {self.gpu} in {len(fitting)} of {len(files)} files with GPU code",
            )
        finding = self._nothing_fits(owner, files)
        settings = self.subject.component_settings.get(owner.name)
        if settings and settings.gpu_code:
            return _as_required(finding, self.gpu)
        return finding

    def _nothing_fits(self, owner: Owner, files: dict[str, BinaryFacts]) -> Finding:
        finding = Finding(
            check=NAME,
            code=FindingCode.GPU_CODE_ABSENT,
            component=owner.name,
            severity="note",
            message="no embedded GPU code",
        )
        if not files:
            return finding
        finding.severity = "warning"
        finding.expected = self.gpu
        architectures = {target for facts in files.values() for target in facts.gpu_architectures()}
        if targets := some(sort_targets(architectures), 12):
            finding.message = f"none of its GPU code is for {self.gpu}"
            finding.found = targets
        else:
            finding.message = "its GPU code is unknown, as it cannot be read"
            finding.found = "unknown"
        return finding

    def _fit(self, facts: BinaryFacts) -> Fit:
        return best_fit(facts.gpu_architectures(), self.gpu, xnack=self._xnack)

    def _units_that_do_not_fit(self, codes: list[GpuCode]) -> int:
        """Count the compiled source files that have nothing for the GPU."""
        return sum(code.units for code in codes if not best_fit(code.targets, self.gpu, xnack=self._xnack))

    def _gpu_files(self, owner: Owner) -> dict[str, BinaryFacts]:
        """Return an owner's files that have GPU code, readable or not."""
        if owner not in self._files:
            self._files[owner] = dict(self._find_gpu_files(owner))
        return self._files[owner]

    def _find_gpu_files(self, owner: Owner) -> Iterator[tuple[str, BinaryFacts]]:
        view = self.subject.view
        paths = owner.files if owner.role == "component" else owner.shared_objects
        for path in paths:
            entry = view.get(path)
            if not entry or not entry.traits & Trait.BINARY.value:
                continue
            facts = view.binary(path)
            if facts and (facts.gpu_code or facts.gpu_unreadable):
                yield path, facts

    def _fault(self, attempt: NativeLoad, path: str, facts: BinaryFacts) -> Fault | None:
        """Return what is wrong with the GPU code of one file that an attempt loads."""
        if facts.unreadable:
            return None  # That is for loadability to report.
        if not (facts.gpu_code or facts.gpu_unreadable):
            return None
        root = attempt.root
        owner = root.owner.name
        fit = self._fit(facts)
        targets = [target for target in facts.gpu_architectures() if not _is_link_time_code(target)]
        found = ", ".join(targets)
        is_a_components = root.owner.role == "component" and path in self._gpu_files(root.owner)
        if _VENDOR_LIBRARY.search(path) and not is_a_components:
            if fit or not targets:
                return None
            return Fault(path, None, "warning", f"shows no code for {self.gpu}, only {found}; it may be too old for it")
        if facts.gpu_unreadable:
            severity = error_if(root.required and not (facts.gpu_code_elsewhere or fit))
            problem = f"has GPU code that is unknown: {facts.gpu_unreadable}"
            return Fault(path, owner, severity, problem, self.gpu, "unknown", "check it with the vendor's tools")
        if targets and not fit:
            return self._for_other_gpus(attempt, path, targets)
        if not root.required:
            return None
        if is_a_components and self._is_mostly_for_others(facts) and self._must_fit(attempt, path, targets):
            problem = f"has no code that runs on {self.gpu} in most of its compiled source files"
            return Fault(path, owner, "error", problem, self.gpu, found, f"build it for {self.gpu}, from a clean tree")
        if fit is Fit.JIT:
            return Fault(path, owner, "warning", self._needs_compiling(facts), self.gpu, found)
        if is_a_components:
            return self._partly_built(path, owner, facts) or self._tuned_for_a_sibling(path, owner, targets)
        return None

    def _for_other_gpus(self, attempt: NativeLoad, path: str, targets: list[str]) -> Fault:
        owner = attempt.root.owner.name
        found = ", ".join(targets)
        problem = f"has no code that runs on {self.gpu}, only {found}"
        if not self._must_fit(attempt, path, targets):
            return Fault(path, owner, "warning", f"{problem}; it may be an optional part or meant for other GPUs")
        hint = f"build it for {self.gpu}; its build may be overriding the list of architectures"
        return Fault(path, owner, "error", problem, self.gpu, found, hint)

    def _needs_compiling(self, facts: BinaryFacts) -> str:
        problem = f"has no machine code for {self.gpu}, so the driver must compile it at first use"
        newest_ptx = max(code.ptx_version for code in facts.gpu_code)
        if newest_ptx != (0, 0):
            problem += f", which takes a driver for CUDA {cuda_for_ptx(newest_ptx)} or newer"
        return problem

    def _is_mostly_for_others(self, facts: BinaryFacts) -> bool:
        """Return whether most of a file's compiled source files have nothing for the GPU.

        A Hopper build of vLLM has a few kernels as PTX, which must not vouch for the rest on Blackwell.
        """
        # NVIDIA machine code that fits shows a build for this GPU. Its other source files are meant for others.
        if self.subject.hardware.vendor == "nvidia" and self._fit(facts) is Fit.NATIVE:
            return False
        launched = [code for code in facts.gpu_code if not all(map(_is_link_time_code, code.targets))]
        return 2 * self._units_that_do_not_fit(launched) > sum(code.units for code in launched)

    def _must_fit(self, attempt: NativeLoad, path: str, targets: list[str]) -> bool:
        """Return whether the image fails if this file's code does not run on the GPU."""
        root = attempt.root
        if root.named:
            return True
        files = self._gpu_files(root.owner)
        others = [facts for name, facts in files.items() if name != path and not _is_plugin(name)]
        best = max(map(self._fit, others), default=Fit.NONE)
        if root.required:
            # vLLM, for one, ships modules for single GPU families beside its main ones, and chooses among them.
            if _NAMED_FOR_A_GPU.search(self.native.finder.inner_path(root)):
                return not best
            is_for_one_family = all(map(is_specialised, targets)) or is_flash_attention_3(path, targets)
            # PTX elsewhere is no sign of a build for this GPU: FlashAttention 2 has it in every build of vLLM.
            return not (best is Fit.NATIVE and is_for_one_family)
        # With no module to say what matters, a component's own libraries are all that it has to offer.
        return (
            root.owner.role == "component"
            and not best
            and not any(other.required and other.kind == "module" for other in self.native.roots[root.owner])
            and root.kind != "program"
            and "plugin" not in path.lower()
        )

    def _partly_built(self, path: str, owner: str, facts: BinaryFacts) -> Fault | None:
        """Warn of stale objects from an incremental build.

        On NVIDIA, a few source files for other GPUs are usual, but not half of them.
        """
        general = [code for code in facts.gpu_code if not all(map(is_specialised, code.targets))]
        lacking = self._units_that_do_not_fit(general)
        total = sum(code.units for code in facts.gpu_code)
        if not lacking or (2 * lacking < total and self.subject.hardware.vendor == "nvidia"):
            return None
        problem = f"has no code for {self.gpu} in {lacking} of its {total} compiled source files"
        return Fault(path, owner, "warning", problem, hint="their kernels will not launch; build it from a clean tree")

    def _tuned_for_a_sibling(self, path: str, owner: str, targets: list[str]) -> Fault | None:
        """Warn of a file whose plain kernels run here, while its fastest ones are for another chip of the family."""
        tuned = tuned_only_for_siblings(targets, self.gpu)
        if not tuned:
            return None
        problem = f"has kernels for {some(tuned)} that will not launch on {self.gpu}, and none in their place"
        return Fault(path, owner, "warning", problem, hint=f"build it for {self.gpu}a too, or for the family")
