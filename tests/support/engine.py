"""Real Docker engines for tests.

An engine is a dict of the environment variables that select it. Pass it as `env=` to the functions here or to
`tests.support.cli.imagebuilder`; None or an empty dict means the engine that the tests were started with.
"""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

from tests.support.programs import DEV_HOME, SCRIPTS, tool_path

__all__ = [
    "PrivateEngine",
    "bootstrap_base",
    "copy_image",
    "derive_image",
    "docker",
    "has_image",
    "inspect_image",
    "local_name",
    "new_name",
    "run_program",
    "tool_path",
    "with_engine",
]


def run_program(command, env=None, check=True, input=None):
    """Run a program and return its CompletedProcess, with text output. In `env`, None unsets a variable."""
    merged = {**os.environ, "IMAGEBUILDER_DEV_HOME": DEV_HOME, **(env or {})}
    environment = {name: str(value) for name, value in merged.items() if value is not None}
    command = [str(word) for word in command]
    done = subprocess.run(command, env=environment, input=input or "", capture_output=True, text=True)
    assert not check or done.returncode == 0, (
        f"{shlex.join(command)}: exit {done.returncode}\n{done.stdout}{done.stderr}"
    )
    return done


def with_engine(*arguments, env=None, check=True):
    return run_program([SCRIPTS / "with-engine", *arguments], env, check)


def docker(*arguments, env=None, check=True, input=None):
    """Run the docker client and return its stdout, stripped. `run` and `create` never pull."""
    words = list(arguments)
    verb = 1 if words[0] == "container" else 0
    if words[verb] in ("run", "create"):
        words[verb + 1 : verb + 1] = ["--pull", "never"]
    return run_program(["docker", *words], env, check, input).stdout.strip()


def has_image(image, env=None):
    return run_program(["docker", "image", "inspect", image], env, check=False).returncode == 0


def inspect_image(image, env=None):
    return json.loads(docker("image", "inspect", image, env=env))[0]


def new_name(stem="test"):
    return f"{stem}-{uuid.uuid4().hex[:12]}"


def bootstrap_base(env=None, compiler=False, platform=None):
    """Put the Debian base into an engine and return its name. Name and config are the same in every engine."""
    options = [*(["--compiler"] if compiler else []), *(["--platform", platform] if platform else [])]
    return run_program([SCRIPTS / "bootstrap-base", *options], env).stdout.strip()


def copy_image(image, to, source=None):
    """Carry an image from one engine to another, as a user would."""
    with tempfile.TemporaryDirectory() as folder:
        docker("save", "--output", f"{folder}/image.tar", image, env=source)
        docker("load", "--input", f"{folder}/image.tar", env=to)


@contextlib.contextmanager
def local_name(image, env=None):
    """Give a name for FROM. Of a bare name, BuildKit on the containerd store would ask Docker Hub."""
    name = f"localhost/{new_name('from')}"
    docker("tag", image, name, env=env)
    try:
        yield name
    finally:
        docker("rmi", name, env=env, check=False)


def derive_image(image, dockerfile_lines, tag=None, files=None, env=None):
    """Build `FROM image` plus the lines, with no network, and return the new image's name.

    `files` maps names that the lines may COPY to text, bytes or a Path. The caller removes the image.
    """
    assert has_image(image, env), f"{image} is not in the engine"
    lines = [dockerfile_lines] if isinstance(dockerfile_lines, str) else dockerfile_lines
    tag = tag or f"{new_name('derived')}:latest"
    with tempfile.TemporaryDirectory() as context, local_name(image, env) as base:
        for name, content in (files or {}).items():
            path = Path(context, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                (shutil.copytree if content.is_dir() else shutil.copy)(content, path)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        details = inspect_image(image, env)
        options = ["--network=none", "--provenance=false", f"--platform=linux/{details['Architecture']}", "--load"]
        dockerfile = "\n".join([f"FROM {base}", *lines, ""])
        docker("buildx", "build", *options, "--tag", tag, "--file", "-", context, env=env, input=dockerfile)
    return tag


class PrivateEngine(dict):
    """A running private engine, usable wherever an `env=` dict is."""

    def __init__(self, name="default", store="overlay2"):
        self.options = ["--name", name, "--store", store]
        self.start()

    @property
    def env(self):
        return dict(self)

    def start(self):
        for line in with_engine(*self.options, "--print-env").stdout.splitlines():
            verb, *words = shlex.split(line)
            if verb == "export":
                self.update(word.split("=", 1) for word in words)
            else:
                self.update({name: None for name in words if name in os.environ})

    def stop(self):
        """Stop the daemons and their containers. Images stay."""
        with_engine(*self.options, "--stop")

    def restart(self):
        self.stop()
        self.start()

    def remove(self):
        with_engine(*self.options, "--clean")
