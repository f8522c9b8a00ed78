"""The checks of whether an image will work, by the names that findings and waivers use."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from imagebuilder.model.verdict import Finding
from imagebuilder.verify import (
    compilers,
    credentials,
    cuda_driver,
    entrypoint,
    gpu_code,
    gpu_variables,
    jit_locks,
    loadability,
    machine,
    one_copy,
    shadowing,
    start_up,
    torch_build,
)
from imagebuilder.verify.subject import Subject

CONTENT_CHECKS: dict[str, Callable[[Subject], Iterable[Finding]]] = {
    machine.NAME: machine.check,
    torch_build.NAME: torch_build.check,
    gpu_code.NAME: gpu_code.check,
    gpu_variables.NAME: gpu_variables.check,
    loadability.NAME: loadability.check,
    start_up.NAME: start_up.check,
    entrypoint.NAME: entrypoint.check,
    compilers.NAME: compilers.check,
    cuda_driver.NAME: cuda_driver.check,
    one_copy.NAME: one_copy.check,
    shadowing.NAME: shadowing.check,
    jit_locks.NAME: jit_locks.check,
    credentials.NAME: credentials.check,
}
