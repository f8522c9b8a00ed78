"""The router's real source, from PyPI, through its shipped table and Dockerfile. Needs cargo and crates.io."""

import tarfile

import pytest

from tests.integration.targets.sdists import unpack_sdist
from tests.support.engine import docker, run_program
from tests.support.git import Repo
from tests.support.packages import write_files
from tests.support.shipped import ShippedCopy, shipped_component

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(3 * 3600)]

# The last sdist whose crates are all on crates.io. It has no Cargo.lock.
VERSION = "0.1.15"
UNOPTIMISED = "CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16"
INSTALLER = '#!/bin/sh\nmv "$(dirname "$0")/toolchain" "${1#--prefix=}"\n'


def pack_this_machines_rust(folder):
    sysroot = run_program(["rustc", "--print", "sysroot"]).stdout.strip()
    write_files(folder, {"install.sh": INSTALLER})
    (folder / "install.sh").chmod(0o755)
    with tarfile.open(folder / "rust.tar", "w") as tar:
        tar.add(folder / "install.sh", "rust/install.sh")
        for part in ("bin/cargo", "bin/rustc", "lib"):
            tar.add(f"{sysroot}/{part}", f"rust/toolchain/{part}")
    return folder / "rust.tar"


def build_as_the_router(source, base, image, tmp_path):
    """Its crates in the lock."""
    source.commit()
    router = shipped_component("kimik3-mi300x-mori", "vllm-router")
    router |= {"git": str(source.path), "ref": "main", "commit": source.head}
    router["inputs"]["rust"] = {"url": str(pack_this_machines_rust(tmp_path))}
    project = ShippedCopy(tmp_path, "router")
    project.table = {"hardware": "cpu", "base": base, "components": {"vllm-router": router}}
    project.build(image)
    return project.lock()["components"]["vllm-router"]["build"]["crates"]


def test_a_fork_that_added_a_crate_to_its_manifest_alone_builds(tmp_path, compiler_base, unique_name):
    manifest = '[package]\nname = "vllm-router"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\nitoa = "1"\n'
    main = 'fn main() { println!("{}", hex::encode(itoa::Buffer::new().format(42))); }'
    source, image = Repo(tmp_path / "router", {"Cargo.toml": manifest, "src/main.rs": main}), unique_name("router")
    run_program(["cargo", "update", "--manifest-path", source.path / "Cargo.toml", "itoa", "--precise", "1.0.1"])
    write_files(source.path, {"Cargo.toml": manifest + 'hex = "=0.4.3"\n'})

    assert set(build_as_the_router(source, compiler_base, image, tmp_path)) == {"itoa@1.0.1", "hex@0.4.3"}
    assert docker("run", "--rm", "--network=none", image, "vllm-router") == "3432"


def test_the_router_compiles_from_locked_crates(tmp_path, compiler_base, derive_image, unique_name):
    source, image = Repo(tmp_path / "router"), unique_name("router")
    unpack_sdist("vllm-router", VERSION, source.path)
    run_program(["cargo", "generate-lockfile", "--manifest-path", source.path / "Cargo.toml"])

    crates = build_as_the_router(source, derive_image(compiler_base, f"ENV {UNOPTIMISED}"), image, tmp_path)

    assert len(crates) > 100
    assert "moriio" in docker("run", "--rm", "--network=none", image, "vllm-router", "--help")
