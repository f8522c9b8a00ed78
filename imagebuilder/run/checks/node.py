"""What is asked of each node before any weights load."""

from __future__ import annotations

from collections.abc import Sequence

from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.model.plan import Process
from imagebuilder.run.checks.cuda import check_driver
from imagebuilder.run.job import Job, JobImage, WrongNode
from imagebuilder.run.machine import MachineFacts
from imagebuilder.verify.imports import failure, parse_probe
from imagebuilder.verify.waivers import apply_waivers

_LINES_SHOWN = 10


def check_node(job: Job, facts: MachineFacts, processes: Sequence[Process]) -> None:
    """Refuse a node whose platform, GPUs or driver do not suit the processes that it would run."""
    for process in processes:
        image = job.images[process.target]
        _check_platform(image, facts)
        # A client from another target's image does not care which GPUs it leaves unused.
        if process.gpus or process.target == job.plan.target:
            _check_gpu_architecture(image, facts)
        if process.gpus:
            _check_gpu_count(process, facts)
        if process.gpus and facts.host.driver:
            check_driver(image, process, facts.host.driver)


def _check_platform(image: JobImage, facts: MachineFacts) -> None:
    if image.platform != facts.platform:
        raise WrongNode(
            f"{image.target} is built for {image.platform}, and the node is {facts.platform}",
            hint="run it on a node of that kind",
        )


def _check_gpu_architecture(image: JobImage, facts: MachineFacts) -> None:
    hardware = image.built_for
    others = sorted({gpu.architecture for gpu in facts.gpus} - {hardware.gpu_arch})
    if others and hardware.vendor:
        raise WrongNode(
            f"{image.target} is built for {hardware.gpu_arch} ({hardware.name}), "
            f"and the node's GPUs are {', '.join(others)}",
            hint="choose another partition, or the target for this hardware",
        )


def _check_gpu_count(process: Process, facts: MachineFacts) -> None:
    needed = max(process.gpus) + 1
    if needed > len(facts.gpus):
        raise Unavailable(
            f"{process.name} needs {needed} GPUs, and the node offers {len(facts.gpus)}",
            hint="check the driver, and ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES",
        )


def needed_devices(job: Job, facts: MachineFacts, processes: Sequence[Process]) -> list[str]:
    """Return the device files that the node must have for these processes."""
    devices = list(job.site.devices)
    if any(process.gpus for process in processes):
        devices += [file for gpu in facts.gpus for file in gpu.device_files]
    return list(dict.fromkeys(devices))


def modules_to_try(image: JobImage, process: Process) -> list[str]:
    """Return the modules that must be imported on the node before this process starts."""
    if not image.python:
        return []
    if process.gpus:
        return [*image.imports, *image.gpu_imports]
    return list(image.imports)


def check_imports(image: JobImage, modules: list[str], output: str) -> None:
    """Refuse the image if the import probe's output shows a failure that no waiver covers."""
    answers = parse_probe(output)
    if unanswered := [module for module in modules if module not in answers]:
        last_lines = output.strip().splitlines()[-_LINES_SHOWN:]
        raise Unavailable("\n  ".join([f"the import of {', '.join(unanswered)} ended without an answer", *last_lines]))

    components = image.imports | image.gpu_imports
    findings = []
    for module in modules:
        if error := answers[module]:
            findings.append(failure(components[module], module, error))
    apply_waivers(findings, image.record.waivers, ["imports"], [])
    if lines := [finding.message for finding in findings if finding.fails]:
        raise Refused(
            "\n  ".join([f"{image.target} fails imports that had to wait for the node:", *lines]),
            hint="a component's `imports` and `gpu-imports` are tried, and its own packages too",
        )
