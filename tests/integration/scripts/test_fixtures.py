"""The bases and helpers that the other integration tests stand on."""

import json

from tests.support.engine import bootstrap_base, docker, has_image, inspect_image, run_program


def test_slim_base_has_pip_venv_and_certificates(each_engine, slim_base):
    script = "python3 -m venv --without-pip /tmp/v && python3 -c 'import ensurepip, pip' && ls /etc/ssl/certs/*.crt"
    found = docker("run", "--rm", slim_base, "sh", "-c", script, env=each_engine)
    assert found == "/etc/ssl/certs/ca-certificates.crt"


def test_base_names_only_debians_public_sources(slim_base):
    sources = docker("run", "--rm", slim_base, "sh", "-c", "cat /etc/apt/sources.list; ls /etc/apt/sources.list.d")
    assert {line.split()[1].split("/")[2] for line in sources.splitlines()} == {"deb.debian.org"}


def test_base_is_the_same_in_both_stores(slim_base, containerd_engine):
    assert bootstrap_base(containerd_engine) == slim_base
    assert "io.containerd.snapshotter" in docker("info", env=containerd_engine)
    here, there = inspect_image(slim_base), inspect_image(slim_base, containerd_engine)
    assert (here["RootFS"], here["Created"]) == (there["RootFS"], there["Created"])


def test_compiler_base_compiles_against_python(compiler_base):
    source = "#include <Python.h>\n#include <iostream>\nint main() { std::cout << PY_MAJOR_VERSION; }"
    script = "ccache g++ -x c++ $(python3-config --includes) -o /tmp/a - && /tmp/a"
    assert docker("run", "--rm", "-i", compiler_base, "sh", "-c", script, input=source) == "3"


def test_derived_image_is_a_changed_copy(each_engine, slim_base, derive_image):
    copy = derive_image(slim_base, ["COPY note /note", "RUN echo b >> /note"], {"note": "a"}, each_engine)
    assert docker("run", "--rm", copy, "cat", "/note", env=each_engine) == "ab"
    assert inspect_image(copy, each_engine)["RootFS"]["Layers"][:1] == inspect_image(slim_base)["RootFS"]["Layers"]


def test_registry_keeps_its_images_across_a_stop(make_registry, unique_name, tmp_path):
    server = make_registry()
    image = f"{server.address}/{unique_name()}:1"
    (tmp_path / "Dockerfile").write_text(f"FROM scratch\nCOPY Dockerfile /\nLABEL name={json.dumps(image)}\n")
    docker("buildx", "build", "--load", "--tag", image, tmp_path)
    docker("push", image)
    docker("rmi", image)
    server.stop()
    assert run_program(["docker", "pull", image], check=False).returncode != 0
    server.start()
    docker("pull", image)
    assert has_image(image)
