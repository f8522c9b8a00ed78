import functools

import pytest

from tests.support.kernels import compile_cuda, compile_hip
from tests.support.scenes import make, scene  # noqa: F401


@pytest.fixture(scope="session")
def kernel(tmp_path_factory):
    """`kernel("sm_90", "compute_90")` is a file with one real kernel. The same request compiles once."""

    @functools.cache
    def compile_once(*targets, **options):
        compiler = compile_hip if targets[0].startswith("gfx") else compile_cuda
        name = "kernel.o" if options.get("form") == "object" else "kernel"
        return compiler(tmp_path_factory.mktemp("kernel") / name, targets, **options)

    return compile_once
