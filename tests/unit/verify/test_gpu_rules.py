import pytest

from imagebuilder.verify.analysis.gpu_rules import Fit, fit
from tests.support.scenes import only_error, severities

NO, JIT, YES = Fit.NONE, Fit.JIT, Fit.NATIVE


@pytest.mark.parametrize(
    ("target", "on_sm_90", "on_sm_100", "on_sm_103"),
    [
        ("sm_80", NO, NO, NO),
        ("sm_89", NO, NO, NO),
        ("sm_90", YES, NO, NO),
        ("sm_90a", YES, NO, NO),
        ("sm_100", NO, YES, YES),
        ("sm_100a", NO, YES, NO),
        ("sm_100f", NO, YES, YES),
        ("sm_103", NO, NO, YES),
        ("sm_103f", NO, NO, YES),
        ("sm_120", NO, NO, NO),
        ("compute_80", JIT, JIT, JIT),
        ("compute_90a", JIT, NO, NO),
        ("compute_100", NO, JIT, JIT),
        ("compute_100a", NO, JIT, NO),
        ("compute_100f", NO, JIT, JIT),
        ("compute_120", NO, NO, NO),
        ("lto_90", NO, NO, NO),
        ("gfx942", NO, NO, NO),
    ],
)
def test_nvidia(target, on_sm_90, on_sm_100, on_sm_103):
    assert [fit(target, gpu) for gpu in ("sm_90", "sm_100", "sm_103")] == [on_sm_90, on_sm_100, on_sm_103]


@pytest.mark.parametrize(
    ("target", "on_gfx942", "on_gfx950", "on_gfx942_with_xnack"),
    [
        ("gfx942", YES, NO, YES),
        ("gfx950", NO, YES, NO),
        ("gfx90a", NO, NO, NO),
        ("gfx942:sramecc+:xnack-", YES, NO, NO),
        ("gfx942:xnack+", NO, NO, YES),
        ("gfx942:sramecc-", NO, NO, NO),
        ("gfx9-4-generic", YES, YES, YES),
        ("gfx9-generic", NO, NO, NO),
        ("amdgcnspirv", JIT, JIT, JIT),
        ("compute_80", NO, NO, NO),
    ],
)
def test_amd(target, on_gfx942, on_gfx950, on_gfx942_with_xnack):
    found = fit(target, "gfx942"), fit(target, "gfx950"), fit(target, "gfx942", xnack=True)
    assert found == (on_gfx942, on_gfx950, on_gfx942_with_xnack)


@pytest.mark.parametrize(
    ("hardware", "name", "value", "expected"),
    [
        ("mi355x", "MORI_GPU_ARCHS", "gfx942;gfx950", ["error"]),
        ("mi355x", "MORI_GPU_ARCHS", "gfx942", ["error"]),
        ("mi355x", "MORI_GPU_ARCHS", "gfx950", []),
        ("mi355x", "MORI_GPU_ARCHS", "", []),
        ("mi355x", "GPU_ARCHS", "native", []),
        ("mi355x", "PYTORCH_ROCM_ARCH", "gfx90a;gfx942;gfx950;gfx1100", ["warning"]),
        ("mi355x", "PYTORCH_ROCM_ARCH", "gfx90a,GFX942", ["error"]),
        ("mi300x", "AMDGPU_TARGETS", "gfx942:xnack-", []),
        ("mi300x", "HSA_OVERRIDE_GFX_VERSION", "9.4.2", []),
        ("mi300x", "HSA_OVERRIDE_GFX_VERSION", "9.0.10", ["error"]),
        ("mi300x", "TORCH_CUDA_ARCH_LIST", "8.0", []),
        ("b200", "TORCH_CUDA_ARCH_LIST", "8.7 8.9 9.0 10.0+PTX 12.0 12.1", []),
        ("b200", "TORCH_CUDA_ARCH_LIST", "8.0;9.0a", ["error"]),
        ("b200", "TORCH_CUDA_ARCH_LIST", "9.0+PTX", []),
        ("b200", "TORCH_CUDA_ARCH_LIST", "9.0a+PTX", ["error"]),
        ("h100", "TORCH_CUDA_ARCH_LIST", "Hopper", []),
        ("h100", "TORCH_CUDA_ARCH_LIST", "Blackwell", ["error"]),
        ("h100", "CUDAARCHS", "80", []),
        ("h100", "CUDAARCHS", "80-real;100", ["error"]),
        ("h100", "CUTE_DSL_ARCH", "sm_100a", ["error"]),
        ("cpu", "MORI_GPU_ARCHS", "gfx942", []),
    ],
)
def test_variables(scene, hardware, name, value, expected):
    assert severities(scene.check("gpu-variables", hardware, env={name: value})) == expected


@pytest.mark.parametrize(
    ("torch", "passes_on"),
    [
        ({"cuda": "13.0"}, "h100"),
        ({"hip": "7.2.53211", "version": "2.11.0+gitd0c8b1f"}, "mi300x"),
        ({"version": "2.11.0+cu130"}, "h100"),
        ({"files": {"torch/lib/libtorch_hip.so": ""}}, "mi300x"),
        ({}, None),
        # One installed over the other.
        ({"hip": "7.2", "files": {"torch/lib/libtorch_cuda.so": ""}}, None),
    ],
)
def test_torch_is_for_the_gpus_vendor(scene, torch, passes_on):
    scene.torch(**torch)
    for hardware in ("h100", "mi300x", "cpu"):
        expected = [] if hardware in (passes_on, "cpu") else ["error"]
        assert severities(scene.check("torch-build", hardware)) == expected


def test_a_wrong_torch_is_named_and_an_unknown_one_is_no_silent_pass(scene):
    scene.base("torch", {"torch/__init__.py": ""}, version="2.11.0")
    assert severities(scene.check("torch-build", "mi300x")) == ["warning"]
    scene.torch(cuda="13.0")
    error = only_error(scene.check("torch-build", "mi300x"))
    assert "torch 2.11.0 is a CUDA build" in error.message
    assert "ROCm" in error.expected
