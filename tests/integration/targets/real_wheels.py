"""A shipped target's real wheels, on the bootstrapped base. An image takes 25 GB of disk, and 10 GB more to load."""

import contextlib
import shutil

from tests.support.engine import bootstrap_base, docker, new_name
from tests.support.shipped import ShippedCopy


def wheel_hashes(lock):
    wheels = [*lock["packages"], *(pin["wheel"] for pin in lock["components"].values() if "wheel" in pin)]
    return {wheel["name"]: wheel["sha256"] for wheel in wheels}


@contextlib.contextmanager
def built_on_debian(store, target, platform, with_gpu_code):
    """Yields the image's name. The image and the store go afterwards, as few disks would hold all of them."""
    project, image = ShippedCopy(store.parent, target, {"IMAGEBUILDER_CACHE": store}), new_name(target)
    committed = wheel_hashes(project.lock())
    # The shipped base has Python's headers already.
    project.table |= {"base": bootstrap_base(platform=platform), "apt": ["libpython3.11-dev"]}
    built = project.build(image)
    try:
        assert wheel_hashes(project.lock()) == committed
        notes = {f["component"]: f["message"] for f in built["verdict"]["findings"] if f["severity"] == "note"}
        assert all(notes[name].startswith("has GPU code for sm_") for name in with_gpu_code)
        yield image
    finally:
        # By its ID, since it has a second tag once it has been a base.
        docker("rmi", "--force", docker("inspect", "--format={{.Id}}", image))
        shutil.rmtree(store)
