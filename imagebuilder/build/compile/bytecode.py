"""Compiling a part's Python files with the base's own interpreter."""

from __future__ import annotations

import json
import shutil

from imagebuilder.build.assemble.parts import StoredPart
from imagebuilder.build.compile.buildkit import Compiler
from imagebuilder.build.compile.ingest import component_artefact
from imagebuilder.store.artefacts import Artefact

# Checked hashes: Python ignores a file whose source differs, and no time is recorded. One process, in sorted order,
# gives the same bytes each time. Packages ship templates and Python 2 files that do not compile.
_SCRIPT = """
import importlib.util, pathlib, py_compile, warnings
warnings.simplefilter("ignore")
for source in sorted(pathlib.Path("/.imagebuilder").rglob("*.py")):
    path = "/" + str(source.relative_to("/.imagebuilder"))
    if source.is_file():
        cached = "/rootfs" + importlib.util.cache_from_source(path)
        mode = py_compile.PycInvalidationMode.CHECKED_HASH
        py_compile.compile(str(source), cached, path, invalidation_mode=mode, quiet=2)
"""


def build_bytecode(compiler: Compiler, name: str, key: str, piece: StoredPart) -> Artefact:
    python = compiler.lock.base.python
    assert python
    with compiler.job() as job:
        for contents in piece.part.listing.wheels:
            with piece.wheels[contents.name].open() as wheel:
                for file in (f for f in contents.files if f.scheme == "lib" and f.path.endswith(".py")):
                    path = job.src / contents.destination(file, python).lstrip("/")
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with wheel.stream(file) as source, path.open("wb") as copy:
                        shutil.copyfileobj(source, copy)
        command = json.dumps([python.executable, "-S", "-B", "-c", _SCRIPT])
        unset = 'PYTHONHASHSEED=0 PYTHONOPTIMIZE="" PYTHONPYCACHEPREFIX=""'
        compiler.run(name, job, f"FROM base\nENV {unset}\nRUN --mount=from=src,target=/.imagebuilder {command}\n", {})
        artefact = component_artefact(compiler.workspace.store, name, key, job.output)
    shipped = {wheel.destination(file, python) for wheel in piece.part.listing.wheels for file in wheel.files}
    artefact.files = [file for file in artefact.files if file.kind == "file" and file.path not in shipped]
    return artefact
