import io
import struct
import subprocess
import sys
import zipfile
import zlib

import pytest

from imagebuilder.image.binary.extract import extract, is_binary
from tests.support.fuzz_binaries import fuzz, samples
from tests.support.kernels import bundler_targets, compile_c, compile_cuda, cuobjdump_targets


def facts_of(content):
    data = content if isinstance(content, bytes) else content.read_bytes()
    assert is_binary(data[:64])
    return extract(io.BytesIO(data), len(data))


def targets_of(content):
    facts = facts_of(content)
    assert facts.gpu_unreadable == facts.unreadable == ""
    return set(facts.gpu_architectures())


@pytest.mark.parametrize("compress", [None, 2, 3])
@pytest.mark.parametrize("form", ["library", "bundle"])
def test_hip_bundles_read_as_the_bundler_reads_them(kernel, form, compress):
    targets = ("gfx90a", "gfx942:sramecc+:xnack-", "gfx950", "gfx9-4-generic")
    path = kernel(*targets, form=form, compress=compress)
    assert targets_of(path) == bundler_targets(path) == set(targets)


@pytest.mark.parametrize(
    "target",
    ["gfx908", "gfx90a:xnack+", "gfx942", "gfx942:sramecc+:xnack-", "gfx950", "gfx1030", "gfx1201", "gfx9-4-generic"],
)
def test_amd_code_objects(kernel, target):
    assert targets_of(kernel(target, form="code-object")) == {target}


def test_every_bundle_of_a_library_is_read(kernel, tmp_path):
    objects = [
        kernel("gfx942", form="object", kernel="a", compress=3),
        kernel("gfx942", form="object", kernel="b"),
        kernel("gfx950", form="object", kernel="c", compress=2),
    ]
    facts = facts_of(compile_c(tmp_path / "k.so", "", *objects, "-s"))
    assert {code.targets: code.units for code in facts.gpu_code} == {("gfx942",): 2, ("gfx950",): 1}


def test_the_first_compressed_format_with_zlib(kernel):
    """Today's compilers no longer write it, so this wraps their plain bundles as LLVM 17 did."""
    plain = [kernel(target, form="bundle").read_bytes() for target in ("gfx942", "gfx950")]
    packed = [b"CCOB" + struct.pack("<HHI8x", 1, 0, len(bundle)) + zlib.compress(bundle) for bundle in plain]
    assert targets_of(packed[0].ljust(8192, b"\0") + packed[1]) == {"gfx942", "gfx950"}


@pytest.mark.parametrize(
    ("targets", "mode"),
    [
        (("sm_90", "sm_90a", "sm_100", "compute_90"), "none"),
        (("sm_100a", "sm_100f", "compute_100f"), "speed"),
        (("sm_120", "compute_90a"), "size"),
    ],
)
def test_cuda_fat_binaries_read_as_cuobjdump_reads_them(kernel, targets, mode):
    path = kernel(*targets, flags=("-Xfatbin", "-compress-all", f"--compress-mode={mode}"))
    assert targets_of(path) == cuobjdump_targets(path) == set(targets)


@pytest.mark.parametrize("target", ["sm_90", "sm_90a", "sm_100", "sm_100a"])
def test_cubins(kernel, target):
    assert targets_of(kernel(target, form="cubin")) == {target}


@pytest.mark.parametrize("mode", ["none", "speed", "size"])
def test_a_source_file_with_no_kernel_is_no_code(tmp_path, mode):
    flags = ["-Xfatbin", "-compress-all", f"--compress-mode={mode}"]
    path = compile_cuda(tmp_path / "k.fatbin", ["sm_100", "compute_100"], form="fatbin", kernel=None, flags=flags)
    assert cuobjdump_targets(path) == {"sm_100", "compute_100"}
    assert targets_of(path) == set()


def test_code_that_cannot_be_found_is_unknown_and_not_absent(kernel):
    data = kernel("gfx942").read_bytes()
    assert "stripped" in facts_of(data[:40] + bytes(8) + data[48:]).gpu_unreadable
    data = kernel("gfx942", compress=3).read_bytes()
    assert "unknown version 7" in facts_of(data.replace(b"CCOB\3", b"CCOB\7")).gpu_unreadable


def test_a_huge_file_is_read_by_its_headers(kernel, tmp_path):
    fatbin = bytearray(kernel("sm_90", form="fatbin").read_bytes())
    for offset in (8, 24):  # The sizes of the container and of its one entry.
        struct.pack_into("<Q", fatbin, offset, struct.unpack_from("<Q", fatbin, offset)[0] + 2**40)
    facts = extract(io.BytesIO(fatbin), len(fatbin) + 2**40)
    assert (facts.gpu_architectures(), facts.gpu_unreadable) == (["sm_90"], "")


def test_damaged_files_give_facts_or_a_reason(tmp_path):
    complaints = fuzz(samples(tmp_path), seed=1, rounds=500)
    assert complaints[""] > 500
    assert len(complaints) > 12


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("wheel", "python", "oracle"),
    [
        ("amd-mori==1.2.4", "3.10", bundler_targets),
        ("lmcache==0.5.7.post1", "3.11", cuobjdump_targets),
        ("mooncake-transfer-engine==0.3.14", "3.11", cuobjdump_targets),
        ("nixl-cu12==1.5.2", "3.11", cuobjdump_targets),
        ("vllm==0.35.0", "3.11", cuobjdump_targets),
    ],
)
def test_real_wheels_read_as_the_vendors_tools_read_them(tmp_path, wheel, python, oracle):
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(24, 40)]
    download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={python}", *platforms]
    subprocess.run([sys.executable, "-m", "pip", *download, f"--dest={tmp_path}", wheel], check=True)
    path, with_code = tmp_path / "member", 0
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as archive:
        for name in archive.namelist():
            if (data := archive.read(name)).startswith(b"\x7fELF") and facts_of(data).kind != "gpu":
                path.write_bytes(data)
                found = targets_of(data)
                assert found == oracle(path), name
                with_code += bool(found)
    assert with_code
