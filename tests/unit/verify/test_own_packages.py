"""Which modules are imported for a component with no `imports`. The layouts are those of real wheels."""

import pytest

from imagebuilder.verify.analysis.native import Native
from imagebuilder.verify.analysis.top_modules import top_modules
from tests.support.images import file
from tests.support.scenes import TAG


@pytest.fixture
def chosen(scene):
    scene.files["/usr/local/bin/python3.11"] = file("#!/bin/sh\n", 0o755)
    return lambda name: scene.ask(lambda subject: top_modules(Native.of(subject)))[name]


@pytest.mark.parametrize(
    ("name", "files", "modules"),
    [
        ("attrs", "attr/__init__.py attrs/__init__.py attrs/filters.py", "attr attrs"),
        ("pyyaml", "yaml/__init__.py _yaml/__init__.py tests/__init__.py setup.py", "yaml"),
        ("tools", "tools/__init__.py", "tools"),
        ("protobuf", "google/protobuf/__init__.py google/_upb/message.py", "google.protobuf"),
        ("google-cloud-bigtable", "google/cloud/bigtable/__init__.py", "google.cloud.bigtable"),
        ("ai-dynamo", "dynamo/vllm/__init__.py dynamo/trtllm/__init__.py", ""),
        ("nvidia-cutlass-dsl-libs-core", "nvidia_cutlass_dsl/dsl_packages/cutlass/__init__.py", ""),
    ],
)
def test_python_code(scene, chosen, name, files, modules):
    scene.component(name, dict.fromkeys(files.split(), ""))
    assert chosen(name) == modules.split()


def test_a_native_module_is_taken_only_where_no_package_loads_it(scene, make, chosen):
    native = {f"deep_ep_cpp.{TAG}.so": make.module("deep_ep_cpp"), "libplain.so": make.library("libplain.so")}
    scene.component("deep-ep", native)
    assert chosen("deep-ep") == ["deep_ep_cpp"]
    scene.component("deep-ep", {**native, "deep_ep/__init__.py": ""})
    assert chosen("deep-ep") == ["deep_ep"]


def test_a_package_for_another_torch_is_left_out(scene, make, chosen):
    scene.torch(cuda="13.0", version="2.14.0")
    variant = {"nixl_ep/__init__.py": "", f"nixl_ep/cpp_torch212.{TAG}.so": make.module("cpp_torch212")}
    scene.component("nixl", {"nixl/__init__.py": "", **variant})
    assert chosen("nixl") == ["nixl"]
