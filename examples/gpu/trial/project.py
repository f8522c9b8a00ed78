"""The trial's project, and the calls of imagebuilder in it."""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from trial import inputs

SOURCES = Path(__file__).parent.parent
KERNELS = (SOURCES / "tiny_kernels.py").read_text()


class Broken(Exception):
    """imagebuilder did not do what it promises."""


def expect(holds: object, otherwise: str) -> None:
    """End the step unless something holds."""
    if not holds:
        raise Broken(otherwise)


def ask_driver(query: str) -> list[str]:
    """Return nvidia-smi's answer, which is the trial's own view of the GPU."""
    command = ["nvidia-smi", f"--query-{query}", "--format=csv,noheader"]
    return subprocess.check_output(command, text=True).splitlines()


def _this_hardware() -> str:
    if not shutil.which("nvidia-smi"):
        sys.exit("there is no nvidia-smi; `--hardware cpu` rehearses without a GPU")
    name = ask_driver("gpu=name")[0]
    if model := re.search(r"\bG?[ABHL]\d+S?\b", name):
        return model[0].lower()
    sys.exit(f"name the hardware of {name} with --hardware")


class Trial:
    """A folder with a project, its store and its images."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.root = options.folder.resolve()
        self.hardware = options.hardware or _this_hardware()
        self.has_gpu = self.hardware != "cpu"
        self.log = self.root / "trial.log"
        self.env = os.environ | {"IMAGEBUILDER_CACHE": f"{self.root}/store", "IMAGEBUILDER_SITE": "site.yaml"}
        self.root.mkdir(parents=True, exist_ok=True)

    def write_files(self) -> None:
        """Write the recipes, their inputs and the site file."""
        recipes = shutil.copytree(SOURCES / "recipes", self.root / "recipes", dirs_exist_ok=True)
        if not self.has_gpu:
            serving = recipes / "_serving.yaml"
            serving.write_text(serving.read_text().replace("device: cuda, gpus: 1", "device: cpu, gpus: 0"))
        inputs.write_model(self.root / "model")
        inputs.write_client(self.root / "client", self.options.wheels)
        site = {"runtime": "apptainer", "squashfs": "squashfs", "jit-cache": "jit", "models": {"tiny": "model"}}
        (self.root / "site.yaml").write_text(json.dumps(site))

    def call(self, *arguments: str, status: int | None = 0) -> subprocess.CompletedProcess:
        """Run imagebuilder, which must exit with that status."""
        command = ["imagebuilder", *arguments]
        done = subprocess.run(command, cwd=self.root, env=self.env, capture_output=True, text=True)
        with self.log.open("a") as log:
            print(f"$ {shlex.join(command)}\n{done.stderr}{done.stdout[:20000]}exit {done.returncode}\n", file=log)
        said = done.stderr[-1500:] or done.stdout[-1500:]
        expect(status in (None, done.returncode), f"{shlex.join(command)} exited {done.returncode}:\n{said}")
        return done

    def run(self, recipe: str, *options: str, status: int = 0) -> dict:
        """Run a recipe, and return its result."""
        done = self.call("run", recipe, "--json", *options, status=status)
        result = json.loads(done.stdout or "{}")
        expect("cells" in result, f"{recipe} did not start: {done.stderr}")
        return result | {"warnings": re.findall(r"(?m)^warning: .*", done.stderr)}

    def adopt(self, target: str, image: str, hardware: str) -> None:
        """Make a target of an image in the layout, verify it and export it."""
        reference = f"oci:{self.root}/images:{image}"
        for file in (self.root / "locks").glob(f"{target}.*"):
            file.unlink()
        self.call("init", target, "--from-image", reference, "--hardware", hardware)
        self.call("verify", target, "--image", reference)
        self.call("export", target, "--image", reference)
