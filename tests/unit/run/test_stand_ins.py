"""Which code from outside an image stands in for the image's own."""

import pytest

from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.index.view import View
from imagebuilder.model.result import ImageRecord
from imagebuilder.run.job import JobImage
from imagebuilder.run.observe.image_code import ImageCode
from imagebuilder.run.observe.stand_ins import StandIns
from imagebuilder.run.observe.watcher import Sighting

SITE = "/usr/lib/python3.11/site-packages"
FILES = [
    f"{SITE}/dynamo/vllm/__init__.py",
    f"{SITE}/dynamo/vllm/main.py",
    f"{SITE}/fast.cpython-311-x86_64-linux-gnu.so",
    f"{SITE}/tests/__init__.py",
    f"{SITE}/aiter/jit/module_norm.so",
    "/src/sglang/srt/__init__.py",
    "/usr/lib/python3.11/http/client.py",
    "/usr/lib/libucp.so.0.1",
    "/usr/lib/libibverbs.so.1",
    "/usr/local/cuda/compat/libcuda.so.1",
    "/root/.triton/cache/A/__triton_launcher.so",
    "/usr/bin/test",
    "/usr/bin/watch",
]


def describe(kind, path, name="", how=""):
    view = View.of_entries({file: Entry(Kind.FILE, 0o755) for file in FILES})
    image = JobImage(
        target="t",
        record=ImageRecord(image_id="sha256:0"),
        platform="linux/amd64",
        hardware="cpu",
        env={},
        python="/usr/bin/python3",
        python_folders=["/usr/lib/python3.11", SITE],
        editable_packages=[("sglang", "/src/sglang")],
    )
    image.code = ImageCode.of(image, view).packed()
    sighting = Sighting(kind, path, f"sha256:{'1' * 64}", name, how)
    return StandIns(image).describe("p", sighting, {"/usr/lib/libibverbs.so.1"})


@pytest.mark.parametrize(
    ("sighting", "replaced"),
    [
        (("module", "/x/dynamo/vllm/__init__.py", "dynamo.vllm"), FILES[0]),
        (("program", "/x/dynamo/vllm/main.py", "main.py"), FILES[1]),
        (("module", "/x/fast.py", "fast"), FILES[2]),
        (("module", "/x/sglang/srt/__init__.py", "sglang.srt"), "/src/sglang/srt/__init__.py"),
        (("library", "/x/libucp.so.0.2"), "/usr/lib/libucp.so.0.1"),
        (("library", "/tmp/libcuda.so.1"), "/usr/local/cuda/compat/libcuda.so.1"),
        (("program", "/x/bin/watch", "watch", "on-path"), "/usr/bin/watch"),
        (("program", "/x/python3.13"), "/usr/bin/python3"),
    ],
)
def test_code_with_the_name_of_the_images_own_stands_in(sighting, replaced):
    assert describe(*sighting).replaces == replaced


@pytest.mark.parametrize(
    "sighting",
    [
        ("module", "/x/dynamo/mine.py", "dynamo.mine"),
        ("module", "/x/tests/__init__.py", "tests"),
        ("program", "/x/http/client.py", "client.py"),
        ("program", "/x/watch", "watch"),
        ("program", "/x/bin/test", "test", "on-path"),
        ("module", "/cache/B/__triton_launcher.so", "__triton_launcher"),
        ("library", "/cache/B/__triton_launcher.so"),
        ("module", "/cache/module_moe.so", "module_moe"),
        ("library", "/usr/lib/x86_64-linux-gnu/libcuda.so.550.54"),
        ("library", "/usr/lib/libibverbs.so.1", "", "preloaded"),
    ],
)
def test_ones_own_code_a_compilers_output_and_the_hosts_libraries_do_not(sighting):
    assert not describe(*sighting).taints
