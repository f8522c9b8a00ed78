import subprocess

import pytest

from tests.support.kernels import compile_c
from tests.support.scenes import SITE, SYSTEM, TAG, only_error, severities

EXT = f"pkg/_C.{TAG}.so"


@pytest.mark.parametrize(
    ("targets", "verdicts"),
    [
        (("gfx942",), {"mi300x": [], "mi355x": "error", "h100": "error", "cpu": []}),
        (("gfx942", "gfx950"), {"mi300x": [], "mi350x": [], "mi355x": []}),
        (("gfx942:xnack+",), {"mi300x": "error"}),
        (("sm_90",), {"h100": [], "b200": "error", "mi300x": "error"}),
        (("sm_90a",), {"h200": [], "b200": "error"}),
        (("sm_100f",), {"h100": "error", "b200": [], "b300": [], "rtx6000pro": "error"}),
        (("sm_100a",), {"b200": [], "b300": "error"}),
        (("sm_103a",), {"b200": "error", "b300": []}),
        (("sm_120",), {"b300": "error", "rtx6000pro": []}),
        (("sm_90", "compute_90"), {"h100": [], "b200": ["warning"]}),
    ],
)
def test_a_components_module(scene, kernel, targets, verdicts):
    scene.component("pkg", {EXT: kernel(*targets)})
    for hardware, expected in verdicts.items():
        findings = scene.check("gpu-code", hardware)
        if expected == "error":
            error = only_error(findings)
            assert (error.component, error.path, error.found) == ("pkg", f"{SITE}/{EXT}", ", ".join(targets))
        else:
            assert severities(findings) == expected


def test_ptx_names_the_driver_that_it_needs(scene, kernel):
    scene.component("pkg", {EXT: kernel("sm_90", "compute_90")})
    assert "driver for CUDA 13.5 or newer" in scene.check("gpu-code", "b200")[0].message


def test_no_code_is_a_note_unless_the_target_demands_some(scene, make, kernel):
    scene.component("pkg", {EXT: make.module()})
    assert [(f.severity, f.message) for f in scene.check("gpu-code")] == [("note", "no embedded GPU code")]
    scene.component("pkg", {EXT: make.module()}, settings={"gpu_code": True})
    assert only_error(scene.check("gpu-code")).found == "none"
    scene.component("pkg", {EXT: make.module(), "k.cubin": kernel("sm_90", form="cubin")}, settings={"gpu_code": True})
    assert severities(scene.check("gpu-code")) == []


@pytest.mark.parametrize(("name", "expected"), [("librccl.so.1", ["error"]), ("librocblas.so.5", ["warning"])])
def test_a_linked_library_counts(scene, make, kernel, name, expected):
    scene.component("pkg", {EXT: make.module(links=[make.library(name)])})
    scene.files[f"{SYSTEM}/{name}"] = kernel("gfx942")
    assert severities(scene.check("gpu-code", "mi355x")) == expected


def test_files_for_several_gpus_side_by_side(scene, kernel):
    files = {f"hsa/{gpu}/k.co": kernel(gpu, form="code-object") for gpu in ("gfx942", "gfx950")}
    scene.component("aiter", files)
    assert severities(scene.check("gpu-code", "mi355x")) == []


@pytest.mark.parametrize(
    ("name", "target", "expected"),
    [
        ("_fa3.abi3.so", "sm_90a", "warning"),
        ("sm90/ops.abi3.so", "sm_90", "warning"),
        ("libplugin_x.so", "sm_90", "warning"),
        ("_moe.abi3.so", "sm_90", "error"),
    ],
)
def test_beside_a_module_that_fits_only_variants_are_excused(scene, kernel, name, target, expected):
    scene.component("pkg", {EXT: kernel("sm_100f"), f"pkg/{name}": kernel(target)})
    assert severities(scene.check("gpu-code", "b200")) == [expected]


@pytest.mark.parametrize(
    ("name", "targets", "expected"),
    [
        ("flash_ops", ["sm_80", "sm_90a"], "warning"),
        ("flash_ops", ["sm_90", "sm_90a"], "error"),
        ("flash_ops", ["sm_80", "sm_100a"], "error"),
        ("_C", ["sm_80", "sm_90a"], "error"),
        ("_C", ["sm_90", "sm_100a"], "error"),
    ],
)
def test_only_flash_attention_3_may_fall_back_to_older_chips(scene, kernel, name, targets, expected):
    scene.component("pkg", {EXT: kernel("sm_100f"), f"pkg/{name}.abi3.so": kernel(*targets)})
    assert severities(scene.check("gpu-code", "b300")) == [expected]


@pytest.mark.parametrize(
    ("tuned", "hardware", "expected"),
    [
        (["sm_100a"], "b300", ["warning"]),
        (["sm_100a"], "b200", []),
        (["sm_100a", "sm_103a"], "b300", []),
        (["sm_100a", "sm_103f"], "b300", []),
        (["sm_90a", "sm_120a"], "b300", []),
    ],
)
def test_a_build_for_b200_does_not_pass_on_b300_without_a_word(scene, kernel, tuned, hardware, expected):
    scene.component("pkg", {EXT: kernel("sm_100", *tuned)})
    assert severities(scene.check("gpu-code", hardware)) == expected


def test_a_variant_that_the_target_imports_must_fit(scene, kernel):
    files = {EXT: kernel("sm_100f"), "pkg/_fa3.abi3.so": kernel("sm_90a")}
    scene.component("pkg", files, settings={"gpu_imports": ["pkg._fa3"]})
    assert only_error(scene.check("gpu-code", "b200")).found == "sm_90a"


@pytest.mark.parametrize(("name", "fails"), [("libplugin_GPUNETIO.so", False), ("libkernels.so", True)])
def test_a_component_with_no_module_is_judged_by_its_libraries(scene, kernel, name, fails):
    scene.component("pkg", {f"pkg/{name}": kernel("sm_90")})
    assert ("error" in severities(scene.check("gpu-code", "b200"))) == fails


def test_dependencies_and_torch_fail_and_the_rest_of_the_base_warns(scene, kernel):
    scene.dependency("dep", {"dep/_C.so": kernel("gfx942")})
    scene.base("flash-attn", {"flash_attn_2_cuda.abi3.so": kernel("gfx942")})
    scene.torch(hip="7.2", files={f"torch/_C.{TAG}.so": kernel("gfx942")})
    found = {finding.component: finding.severity for finding in scene.check("gpu-code", "mi355x")}
    assert found == {"dep": "error", "torch": "error", "flash-attn": "warning"}


def test_unreadable_code_is_unknown(scene, kernel):
    scene.component("pkg", {EXT: kernel("gfx942", compress=3).read_bytes().replace(b"CCOB\3", b"CCOB\7")})
    assert only_error(scene.check("gpu-code", "mi300x")).found == "unknown"


def test_code_in_kpack_archives_is_unknown_but_no_fault(scene, kernel, tmp_path):
    (tmp_path / "ref").write_text("archive")
    section = f"--add-section=.rocm_kpack_ref={tmp_path}/ref"
    subprocess.run(["objcopy", section, kernel("gfx942"), tmp_path / "k.so"], check=True)
    scene.component("pkg", {EXT: tmp_path / "k.so"})
    assert set(severities(scene.check("gpu-code", "mi300x"))) == {"warning"}


def test_a_source_file_with_no_kernel_cannot_vouch_for_the_others(scene, kernel, tmp_path):
    objects = kernel("sm_90a", form="object"), kernel("sm_100", form="object", kernel=None)
    scene.component("pkg", {EXT: compile_c(tmp_path / "k.so", "void *__dso_handle;", *objects)})
    assert only_error(scene.check("gpu-code", "b200")).found == "sm_90a"


def test_a_stale_object_among_fresh_ones_warns(scene, kernel, tmp_path):
    objects = kernel("gfx942", form="object", kernel="b"), kernel("gfx950", form="object", kernel="c", compress=2)
    scene.component("pkg", {EXT: compile_c(tmp_path / "k.so", "", *objects)})
    assert "in 1 of its 2 compiled source files" in scene.check("gpu-code", "mi355x")[0].message


@pytest.mark.parametrize(
    ("name", "targets"), [("_fa2.abi3.so", ("sm_90", "compute_90")), ("libplugin_x.so", ("sm_100f",))]
)
def test_neither_ptx_nor_a_plugin_excuses_a_module_for_hopper(scene, kernel, name, targets):
    scene.component("pkg", {EXT: kernel("sm_90a"), f"pkg/{name}": kernel(*targets)})
    assert only_error(scene.check("gpu-code", "b200")).path == f"{SITE}/{EXT}"


@pytest.mark.parametrize(
    ("hardware", "most", "one", "expected"),
    [
        ("b200", "sm_90", ("sm_90", "compute_90"), "error"),
        ("b200", "sm_90", ("sm_100",), "warning"),
        ("mi355x", "gfx942", ("gfx950",), "error"),
    ],
)
def test_one_source_file_that_fits_does_not_vouch_for_most(scene, kernel, tmp_path, hardware, most, one, expected):
    objects = [*(kernel(most, form="object", kernel=name) for name in "ab"), kernel(*one, form="object", kernel="c")]
    scene.component("pkg", {EXT: compile_c(tmp_path / "k.so", "void *__dso_handle;", *objects)})
    assert severities(scene.check("gpu-code", hardware)) == [expected]


@pytest.mark.parametrize("name", ["a_sm90", "z_sm90"])
def test_a_variant_does_not_excuse_a_library_that_a_main_module_links_too(scene, make, kernel, name):
    module = make.module(links=[make.library("libkernels.so")])
    scene.component("pkg", {EXT: kernel("sm_100f"), f"pkg/{name}.abi3.so": module, "pkg/main.abi3.so": module})
    scene.files[f"{SYSTEM}/libkernels.so"] = kernel("sm_90")
    assert only_error(scene.check("gpu-code", "b200")).path == f"{SYSTEM}/libkernels.so"


def test_a_code_object_names_a_gpu_that_is_newer_than_our_table(scene, kernel):
    scene.component("pkg", {"k.co": kernel("gfx1251", form="code-object")}, settings={"gpu_code": True})
    assert only_error(scene.check("gpu-code", "mi355x")).found == "gfx1251"
