"""The one kernel of the tiny model. It is installed in the image, and Triton compiles it at first use."""

import functools

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

EPSILON = tl.constexpr(1e-6)
LAUNCHES = 1


@triton.jit
def rms_norm_kernel(source, target, width: tl.constexpr):
    """Scale one row to a mean square of 1."""
    places = tl.program_id(0) * width + tl.arange(0, width)
    row = tl.load(source + places)
    tl.store(target + places, row * tl.rsqrt(tl.sum(row * row) / width + EPSILON))


def rms_norm(rows: torch.Tensor) -> torch.Tensor:
    """Return each row scaled to a mean square of 1."""
    count, width = rows.shape
    scaled = torch.empty_like(rows)
    for _ in range(LAUNCHES):
        if rows.is_cuda:
            rms_norm_kernel[(count,)](rows, scaled, width)
        else:
            _compile_only(width)
            scaled = torch.nn.functional.rms_norm(rows, (width,), eps=EPSILON.value)
    return scaled


@functools.cache
def _compile_only(width: int) -> None:
    """Fill Triton's cache as a launch would, for a rehearsal with no GPU."""
    signature = {"source": "*fp32", "target": "*fp32", "width": "constexpr"}
    source = triton.compiler.ASTSource(rms_norm_kernel, signature, {"width": width})
    triton.compile(source, target=GPUTarget("cuda", 90, 32))
