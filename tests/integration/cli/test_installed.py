"""The package as users get it: installed, and used outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import imagebuilder
from tests.support.git import Repo
from tests.support.packages import source_files

ROOT = Path(__file__).parents[3]
SHIPPED = ("imagebuilder", "locks", "dockerfiles", "patches", "recipes", "pyproject.toml", "README.md", ".gitignore")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_init_build_verify_and_run_work_from_an_installation(real, tmp_path, origin):
    source = Repo(tmp_path / "source")
    for name in SHIPPED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source.path / name)
    source.commit()
    uv, venv = [sys.executable, "-m", "uv", "--quiet"], tmp_path / "venv"
    if origin == "wheel":
        run(*uv, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path / "dist", source.path)
    wanted = next((tmp_path / "dist").glob("*.whl")) if origin == "wheel" else f"git+{source.path.as_uri()}"
    run(*uv, "venv", "--python", sys.executable, venv)
    run(*uv, "pip", "install", "--python", venv / "bin/python", wanted)
    shutil.rmtree(source.path)

    env = {
        name: str(value) for name, value in {**os.environ, **real.env, "PYTHONPATH": None}.items() if value is not None
    }

    def installed(*arguments):
        return run(venv / "bin/imagebuilder", *arguments, cwd=real.root, env=env)

    assert "wrote recipes/demo-cpu.yaml" in installed("init", "demo-cpu", "--base", real.base)
    assert "demo-cpu: pending" in installed("lock", "--check")
    (tmp_path / "kimi").mkdir()
    installed("-C", tmp_path / "kimi", "init", "kimik27-mi355x")
    assert "kimik27-mi355x: pending" in installed("-C", tmp_path / "kimi", "lock", "--check")
    assert sorted(os.listdir(tmp_path / "kimi/patches")) == sorted(os.listdir(ROOT / "patches"))
    real.target(f'[components.pkg]\ngit = "{real.repo("pkg", source_files("pkg", "1.0")).path}"')
    real.write({"recipes/hi.yaml": f"target: {real.name}\nbenchmark:\n  command: [python3, -c, 'import pkg']\n"})
    (real.root / "dockerfiles/python.Dockerfile").unlink()  # the installed one stands in
    installed("build", real.name)
    assert "verified" in installed("verify", real.name)
    installed("run", "hi")
    assert imagebuilder.read_result(next(real.root.glob("results/hi/*/result.json"))).status == "passed"


def test_the_python_api(real, monkeypatch):
    for name, value in real.env.items():
        monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(real.root)
    real.wheel("pkg", "1.0")
    real.target('[components.pkg]\nwheel = "pkg"')
    real.write({"recipes/hi.yaml": f"target: {real.name}\nbenchmark:\n  command: [python3, -c, 'import pkg']\n"})
    assert imagebuilder.lock_target(real.name) == imagebuilder.read_lock(real.lock_path())
    built = imagebuilder.build_target(real.name, locked=True)
    assert imagebuilder.run_recipe("hi").images[real.name].image_id == built.image_id
    real.wheel("pkg", "2.0")
    assert imagebuilder.lock_target(real.name, update=["pkg"]).components["pkg"].version == "2.0"
    assert not imagebuilder.verify_target(real.name).ok
    with pytest.raises(imagebuilder.Refused):
        imagebuilder.run_recipe("hi")
    assert all(getattr(imagebuilder, name) for name in imagebuilder.__all__)
