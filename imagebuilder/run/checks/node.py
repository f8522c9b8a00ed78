"""What is asked of each node before any weights load."""

from __future__ import annotations

from collections.abc import Sequence

from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.model import image_driver
from imagebuilder.model.hardware import HARDWARE
from imagebuilder.model.plan import Process, shown
from imagebuilder.model.verdict import Finding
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
            _check_driver(image, process, facts.host.driver)


def _check_platform(image: JobImage, facts: MachineFacts) -> None:
    if image.platform != facts.platform:
        raise WrongNode(
            f"{image.target} is built for {image.platform}, and the node is {facts.platform}",
            hint="run it on a node of that kind",
        )


def _check_gpu_architecture(image: JobImage, facts: MachineFacts) -> None:
    hardware = HARDWARE[image.hardware]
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


def _check_driver(image: JobImage, process: Process, host_version: str) -> None:
    """Refuse a node whose driver is newer than the one that the process would load from its image."""
    library_path = image.env.get("LD_LIBRARY_PATH", "")
    if variable := process.env.get("LD_LIBRARY_PATH"):
        library_path = shown(variable.value)
    driver = image_driver.driver_in_use(image.drivers, library_path)
    if driver is None or not driver.is_older_than(host_version):
        return
    message = (
        f"{process.name} would load the driver {driver.version} of {image.target} ({driver.path}), "
        f"which cannot work with the node's newer {host_version}"
    )
    finding = Finding(check=image_driver.CHECK, path=driver.path, message=message)
    apply_waivers([finding], image.record.waivers, [image_driver.CHECK], [])
    if finding.fails:
        raise WrongNode(message, hint=driver.remedy)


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
