"""Compiles a part's Python files with the base's own interpreter."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

from imagebuilder.build.assemble.parts import StoredPart
from imagebuilder.build.compile.buildkit import Compiler
from imagebuilder.build.compile.ingest import component_artefact
from imagebuilder.build.compile.schedule import build_once
from imagebuilder.model.artefact_keys import bytecode_key
from imagebuilder.model.lock import PythonLayout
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
# The base's own values of these would change the bytecode, or where it goes.
_VARIABLES = 'PYTHONHASHSEED=0 PYTHONOPTIMIZE="" PYTHONPYCACHEPREFIX=""'


def bytecode_artefact(compiler: Compiler, name: str, stored: StoredPart) -> Artefact:
    """Return the bytecode of the part's wheels, compiling it unless a store has it."""
    key = bytecode_key(compiler.lock, stored.files.digest)
    return build_once(compiler, name, key, lambda: _compile(compiler, name, key, stored))


def _compile(compiler: Compiler, name: str, key: str, stored: StoredPart) -> Artefact:
    python = compiler.lock.base.python
    assert python
    command = json.dumps([python.executable, "-S", "-B", "-c", _SCRIPT])
    dockerfile = f"FROM base\nENV {_VARIABLES}\nRUN --mount=from=src,target=/.imagebuilder {command}\n"
    with compiler.job() as job:
        _write_python_files(stored, python, job.src)
        compiler.run(name, job, dockerfile, {})
        artefact = component_artefact(compiler.workspace.store, name, key, job.output)
    # Bytecode that a wheel ships itself is left as it is.
    shipped = {wheel.destination(file, python) for wheel in stored.files.wheels for file in wheel.files}
    artefact.files = [file for file in artefact.files if file.kind == "file" and file.path not in shipped]
    return artefact


def _write_python_files(stored: StoredPart, python: PythonLayout, root: Path) -> None:
    """Write each module below `root`, at the path that it has in the image."""
    for contents in stored.files.wheels:
        modules = [file for file in contents.files if file.scheme == "lib" and file.path.endswith(".py")]
        with stored.wheels[contents.name].open() as wheel:
            for file in modules:
                path = root / contents.destination(file, python).lstrip("/")
                path.parent.mkdir(parents=True, exist_ok=True)
                with wheel.stream(file) as source, path.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
