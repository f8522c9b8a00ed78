"""Pulling into the containerd image store, which is Docker 29's default."""

from tests.support.engine import docker
from tests.support.images import TinyImage, python_files
from tests.support.mock_registry import MockRegistry
from tests.support.projects import Scratch


def test_a_pulled_base_is_locked_by_digest_and_our_own_image_verifies_once_pulled_back(
    containerd_engine, registry, unique_name, tmp_path, request
):
    name = unique_name("app", containerd_engine)
    with MockRegistry() as vendor:
        image = TinyImage([{**python_files(), "/etc/unique": name}], compression="gzip")
        base = vendor.add(name, image).removeprefix("docker://")
        docker("pull", base, env=containerd_engine)
        app = Scratch(tmp_path, name, base, containerd_engine)
        request.addfinalizer(app.close)
        app.wheel("alpha", "1.0", files={"alpha.py": repr(name)})
        app.target('[components.alpha]\nwheel = "alpha"')
        built = app.build()
        assert app.lock()["base"]["digest"] == vendor.tags[name]
        pushed = app("push", name, "--registry", registry).stdout.strip()

    # The engine has these layers from our plain tars, so it leaves the compressed ones in the registry.
    docker("pull", pushed, env=containerd_engine)
    assert app.verify(pushed)["image_id"] == built["image_id"]
    elsewhere = app.verify(pushed, env={"IMAGEBUILDER_CACHE": tmp_path / "another store"}, expect=None)
    assert elsewhere["ok"] or "docker://" in elsewhere["error"]["hint"]
    docker("rmi", pushed, env=containerd_engine)
