"""A GPU that the hardware table lacks, from the build to the report."""

import shutil

from tests.support.engine import docker


def test_a_described_gpu_is_built_for_and_demanded_of_the_node(bench, slim_base, unique_name):
    name = unique_name("next")
    hardware = '{ name = "next", platform = "linux/amd64", gpu-arch = "gfx1250" }'
    (bench.root / f"locks/{name}.toml").write_text(f'hardware = {hardware}\nbase = "{slim_base}"\n')
    bench("build", name)
    assert "GPU_ARCH=gfx1250" in docker("run", "--rm", name, "cat", "/app/versions.txt")
    bench.recipe(target=name, benchmark={"command": "true"})

    bench.stub("rocm_agent_enumerator", "echo gfx950")
    assert "built for gfx1250 (next)" in bench.run(expect=1).stderr
    shutil.rmtree(bench.root / "results")

    bench.stub("rocm_agent_enumerator", "echo gfx1250")
    bench.run()
    image = bench.result()["images"][name]
    assert (image["hardware"], image["gpu_arch"]) == ("next", "gfx1250")
    bench("report")
