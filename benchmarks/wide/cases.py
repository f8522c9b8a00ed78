"""What is timed, each beside the quickest thing that a user could run instead."""

from __future__ import annotations

import shlex
import sys
from typing import NamedTuple

from benchmarks.speed.timing import IMAGEBUILDER
from benchmarks.wide.scene import UV, Scene
from tests.integration.squashfs.upstream import IMPORT

LIST_PACKAGES = "import importlib.metadata as m; print([(d.name, d.version) for d in m.distributions()])"


class Case(NamedTuple):
    name: str
    ours: str
    peer_name: str = ""
    peer: str = ""


def cases(scene: Scene) -> list[Case]:
    """Each is a line of shell, run in the scene's folder."""
    ib, uv, python = (shlex.quote(str(program)) for program in (IMAGEBUILDER, UV, sys.executable))
    name, result = scene.name, shlex.quote(str(scene.result))
    start = f"docker run --rm {name}"
    cells = f"for n in $(seq {scene.size.cells}); do {start} true; done"
    resolve = f"{uv} pip compile -q requirements.in --generate-hashes -o out/requirements.txt"
    host, _, pinned = scene.pushed.partition("/")
    tagged = f"{scene.registry}/peer-{name}"

    def api(call: str) -> str:
        return f"{python} -c {shlex.quote(f'import imagebuilder; imagebuilder.{call}')}"

    return [
        Case("init", f"cd out && mkdir locks && {ib} init demo-cpu"),
        Case("list", f"{ib} list"),
        Case("lock, fresh", f"{ib} lock", "uv lock", f"{uv} lock --project uv"),
        Case("lock, new", f"rm locks/{name}.lock && {ib} lock", "uv pip compile", resolve),
        Case("lock --update", f"{ib} lock --update", "uv pip compile -U", f"{resolve} --upgrade"),
        Case("outdated --all", f"{ib} outdated --all", "uv tree --outdated", f"{uv} tree --project uv --outdated"),
        Case("why", f"{ib} why {name} markupsafe", "uv tree", f"{uv} tree --project uv --invert --package markupsafe"),
        Case("fetch, all there", f"{ib} fetch"),
        Case("build, unchanged", f"{ib} build {name}"),
        Case("verify, again", f"{ib} verify", "docker run", f"{start} true"),
        Case("inspect", f"{ib} inspect {name}:latest", "docker run python", f'{start} python3 -c "{LIST_PACKAGES}"'),
        Case("diff", f"{ib} diff older.lock locks/{name}.lock; test $? = 1"),
        Case("exec", f"{ib} exec {name} -- true", "docker run", f"{start} true"),
        Case("run", f"{ib} run sweep", "docker run, each cell", cells),
        Case("rerun", f"{ib} rerun $(dirname {result})", "docker run, each cell", cells),
        Case("compare", f"{ib} compare one --old older.lock --restart"),
        Case("report --html", f"{ib} report $(dirname {result}) --html out/page.html"),
        Case(
            "push, again",
            f"{ib} push {name} --registry {scene.registry}",
            "docker push",
            f"docker tag {name} {tagged} && docker push -q {tagged}",
        ),
        Case("export --archive", f"{ib} export {name} --archive out/a", "docker save", f"docker save -o out/a {name}"),
        Case("export --sbom", f"{ib} export {name} --sbom out/sbom.json"),
        Case("export --squashfs", f"{ib} export {name} --squashfs out"),
        Case(
            "pull",
            f"{ib} pull docker://{scene.pushed} -o out/a.sqsh",
            "enroot's steps",
            f"{IMPORT} {host} {pinned.replace('@', ' ')} out/a.sqsh",
        ),
        Case("nightly, unchanged", f"{ib} nightly --output out"),
        Case(
            "bisect",
            f"{ib} bisect {name} --restart --good older.lock --bad locks/{name}.lock -- "
            'python3 -c \'import importlib.metadata as m; assert m.version("markupsafe") < "3"\'',
        ),
        Case("audit", f"{ib} audit scripts; test $? -le 1"),
        Case("doctor", f"{ib} doctor; test $? -le 1"),
        Case("prune --dry-run", f"{ib} prune --dry-run"),
        Case("API: read_lock", api(f"read_lock('locks/{name}.lock')")),
        Case("API: read_result", api(f"read_result({str(scene.result)!r})")),
        Case("API: lock_target", api(f"lock_target('{name}')"), "the command", f"{ib} lock"),
        Case("API: build_target", api(f"build_target('{name}')"), "the command", f"{ib} build {name}"),
        Case("API: verify_target", api(f"verify_target('{name}')"), "the command", f"{ib} verify"),
        Case("API: run_recipe", api("run_recipe('one')"), "the command", f"{ib} run one"),
        Case("API: compare_locks", api("compare_locks('one', old='older.lock')")),
    ]
