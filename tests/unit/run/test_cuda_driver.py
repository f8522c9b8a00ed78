"""An image's CUDA against a node's driver, by the tables of NVIDIA's "CUDA Compatibility"."""

import types

import pytest

from imagebuilder.model.image_driver import ImageDriver
from imagebuilder.model.plan import Process
from imagebuilder.model.result import ImageRecord
from imagebuilder.model.target import Waiver
from imagebuilder.run.checks.cuda import check_driver, cuda_of
from imagebuilder.run.job import JobImage, WrongNode

COMPAT = "/usr/local/cuda/compat"
SERVER = Process(name="server", target="t", argv=["serve"], gpus=[0])


def image(cuda=None, compat=None, in_use=True, **env):
    drivers = []
    if compat:
        drivers.append(ImageDriver(f"{COMPAT}/libcuda.so.{compat}", compat, [COMPAT], in_use))
    record = ImageRecord(image_id="sha256:0", verified=True)
    about = {"platform": "linux/amd64", "hardware": "h100", "python_folders": ["/lib", "/site"]}
    return JobImage(target="t", record=record, env=env, cuda=cuda, drivers=drivers, **about)


@pytest.mark.parametrize(
    ("installed", "version"),
    [
        (["torch-2.9.0+cu130.dist-info", "nvidia_cuda_runtime_cu12-12.9.79.dist-info"], (13, 0)),
        (["torch-2.11.0.dist-info", "nvidia_cuda_runtime-13.0.96.dist-info"], (13, 0)),
        (["nvidia_cuda_runtime-13.0.96.dist-info", "nvidia_cuda_runtime_cu12-12.9.79.dist-info"], (12, 9)),
        (["torch-2.9.0a0+145a3a7bda.nv25.10.dist-info"], (12, 4)),
    ],
)
def test_the_cuda_that_torch_loads_wins_over_the_bases(installed, version):
    assert cuda_of(image(CUDA_VERSION="12.4.1"), types.SimpleNamespace(listdir=lambda _: installed)) == version


@pytest.mark.parametrize(
    ("its", "driver", "refusal"),
    [
        (image((13, 0)), "550.54.15", "CUDA 13.0, which needs driver 580 or newer, and the node's driver is 550.54.15"),
        (image((13, 0), "580.65.06", in_use=False), "550.54.15", "needs driver 580"),
        (image((13, 0), "575.57.08"), "550.54.15", "needs driver 580 or newer, and server would load the driver 575"),
        (image((13, 0), "580.65.06"), "470.256.02", "needs 535 or newer on the node"),
        (image((14, 0)), "570.86.15", "CUDA 14.0"),
        (image((13, 0), "580.65.06"), "550.54.15", None),
        (image((13, 1)), "580.65.06", None),
        (image((12, 9)), "535.104.05", None),
        (image(), "470.256.02", None),
    ],
)
def test_a_driver_that_is_too_old_is_refused_unless_the_images_own_is_in_use_and_fits(its, driver, refusal):
    if refusal is None:
        check_driver(its, SERVER, driver)
        return
    with pytest.raises(WrongNode, match=refusal):
        check_driver(its, SERVER, driver)
    its.record.waivers = [Waiver(check="cuda-driver", reason="the toolkit brings one")]
    check_driver(its, SERVER, driver)
