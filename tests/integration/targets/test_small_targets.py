"""The two targets that need no GPU."""

import pytest

from tests.integration.targets.rehearsal import Rehearsal, output_of
from tests.integration.targets.sdists import source_from_wheel
from tests.integration.targets.upstreams import link_library, sha256
from tests.support.engine import docker, run_program
from tests.support.git import Repo
from tests.support.images import TinyImage
from tests.support.shipped import ShippedCopy


def test_dynamo_infra_builds_from_release_archives_with_no_emulation(tmp_path, upstreams, unique_name):
    """The base has no shell, so any RUN would fail."""
    base, image = f"{unique_name('base')}:latest", unique_name("infra")
    TinyImage([{"/name": base}], platform="linux/arm64").write_archive(tmp_path / "base.tar", base)
    docker("load", "--input", tmp_path / "base.tar")
    project = Rehearsal(tmp_path, "dynamo-infra", base, upstreams, tmp_path / "store", "aarch64")
    for name, programs in {"nats": ["nats-server"], "etcd": ["etcd", "etcdctl", "etcdutl"]}.items():
        component = project.components[name]
        for program in programs:
            link_library(tmp_path / name / program, "aarch64")
        archive = upstreams.place_of(component["url"])
        run_program(["tar", "-czf", archive, "-C", tmp_path, name])
        component["sha256"] = sha256(archive)

    project.passes(image)

    container = docker("create", "--platform=linux/arm64", image, "none")
    docker("cp", f"{container}:/usr/local/bin", tmp_path / "bin")
    docker("rm", container)
    executable = [path.name for path in (tmp_path / "bin").iterdir() if path.stat().st_mode & 0o001]
    assert sorted(executable) == ["etcd", "etcdctl", "nats-server"]


@pytest.mark.heavy
@pytest.mark.timeout(3600)
def test_aiperf_client_builds_from_the_code_of_the_project_that_it_is_a_fork_of(tmp_path, slim_base, unique_name):
    source = Repo(tmp_path / "aiperf")
    source_from_wheel("aiperf", "0.12.0", source.path)
    project, image = ShippedCopy(tmp_path, "aiperf-client"), unique_name("aiperf")
    project.table["base"] = slim_base
    project.components["aiperf"] |= {"git": str(source.path), "ref": source.commit()}

    project.build(image)

    assert "--concurrency" in output_of(image, "aiperf profile --help")
