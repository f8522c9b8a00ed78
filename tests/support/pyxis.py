"""A stand-in for pyxis and enroot, which cannot be installed here. It follows pyxis's documented options.

As `srun`, it takes those options off the command line, refuses any that pyxis lacks, and hands the rest to the real
srun. The task then unpacks the real squashfs and enters it in namespaces of its own, as enroot does.
"""

import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

WITH_VALUE = {"container-image", "container-mounts", "container-workdir", "container-name", "container-env"}
SWITCHES = {"container-readonly", "container-writable"}
SWITCHES |= {f"{no}container-{what}" for no in ("", "no-") for what in ("mount-home", "remap-root", "entrypoint")}


def install(folder, real_srun):
    """Put `folder` first on PATH. Each container's options are appended to calls.jsonl in it."""
    folder.mkdir()
    (folder / "srun").write_text(f'#!/bin/sh\nexec {sys.executable} -I {__file__} srun {folder} {real_srun} "$@"\n')
    (folder / "srun").chmod(0o755)


def srun(folder, real_srun, *words):
    count = next(index for index, word in enumerate(words) if not word.startswith("-"))
    own, others = {}, []
    for word in words[:count]:
        name, equals, value = word[2:].partition("=")
        if "container-" not in name:
            others.append(word)
        elif name in (WITH_VALUE if equals else SWITCHES):
            own[name] = value
        else:
            sys.exit(f"srun: unrecognized option '{word}'")
    task = []
    if own:
        with Path(folder, "calls.jsonl").open("a") as calls:
            print(json.dumps(own), file=calls)
        task = ["/usr/bin/unshare", "--map-root-user", "--mount", sys.executable, "-I", __file__, "enter", folder]
        task.append(json.dumps(own))
    os.execv(real_srun, [real_srun, *others, *task, *words[count:]])


def enter(folder, encoded, *command):
    options = json.loads(encoded)
    image = Path(options["container-image"])
    root = Path(folder, image.stem)
    with Path(folder, "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists() and subprocess.run(["unsquashfs", "-quiet", "-no-progress", "-d", root, image]).returncode:
            sys.exit("slurmstepd: error: pyxis: couldn't start container")
    mount("--bind", root, root)
    for entry in ["/dev:/dev", "/proc:/proc", *options["container-mounts"].split(",")]:
        source, destination, *flags = entry.split(":")
        point = root / destination.lstrip("/")
        point.parent.mkdir(parents=True, exist_ok=True)
        point.touch() if Path(source).is_file() else point.mkdir(exist_ok=True)
        mount(*(["-t", "tmpfs"] if source == "tmpfs" else ["--rbind"]), source, point)
        if flags == ["ro"]:
            mount("-o", "remount,bind,ro", point)
    if "container-writable" not in options:
        mount("-o", "remount,bind,ro", root)
    baked = dict(line.split("=", 1) for line in (root / "etc/environment").read_text().splitlines())
    preserved = {name: os.environ[name] for name in options.get("container-env", "").split(",") if name in os.environ}
    env = {**os.environ, **baked, **preserved}
    os.chroot(root)
    os.chdir(options["container-workdir"])
    os.execve(command[0], command, env)


def mount(*arguments):
    subprocess.run(["mount", *arguments], check=True)


if __name__ == "__main__":
    {"srun": srun, "enter": enter}[sys.argv[1]](*sys.argv[2:])
