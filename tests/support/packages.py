"""Tiny real wheels, sdists and source trees."""

import base64
import hashlib
import io
import tarfile
import zipfile
from pathlib import Path

# A whole build backend, so that building a test's source needs no package from an index.
BACKEND = """
import os, pathlib, tomllib, zipfile
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
    if os.path.exists("hook.py"):
        exec(pathlib.Path("hook.py").read_text(), {"project": project})
    stem = project["name"].replace("-", "_") + "-" + project["version"]
    requires = "".join(f"Requires-Dist: {line}\\n" for line in project.get("dependencies", []))
    with zipfile.ZipFile(f"{wheel_directory}/{stem}-py3-none-any.whl", "w") as wheel:
        for path in sorted(pathlib.Path("src").rglob("*")):
            if path.is_file():
                wheel.write(path, path.relative_to("src"))
        metadata = f"Metadata-Version: 2.1\\nName: {project['name']}\\nVersion: {project['version']}\\n{requires}"
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return f"{stem}-py3-none-any.whl"
"""


def as_bytes(content):
    return (
        content.read_bytes() if isinstance(content, Path) else content.encode() if isinstance(content, str) else content
    )


def wheel_files(name, version, files=None, requires=(), scripts=None, tag="py3-none-any"):
    """What the wheel holds, by path. It is also what an installer leaves in site-packages."""
    module = name.replace("-", "_").lower()
    info = f"{module}-{version}.dist-info"
    held = dict(files) if files is not None else {f"{module}/__init__.py": f"VERSION = {version!r}\n"}
    requirements = "".join(f"Requires-Dist: {line}\n" for line in requires)
    extras = "".join(
        f"Provides-Extra: {line.split('extra == ')[1][1:-1]}\n" for line in requires if "extra == " in line
    )
    held[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{extras}{requirements}"
    held[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
    if scripts:
        held[f"{info}/entry_points.txt"] = "[console_scripts]\n" + "".join(f"{k} = {v}\n" for k, v in scripts.items())
    held = {path: as_bytes(content) for path, content in held.items()}
    rows = [f"{path},{record_hash(content)},{len(content)}\n" for path, content in held.items()]
    return held | {f"{info}/RECORD": "".join([*rows, f"{info}/RECORD,,\n"]).encode()}


def record_hash(content):
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()


def make_wheel(folder, name, version, files=None, requires=(), scripts=None, tag="py3-none-any"):
    path = Path(folder) / f"{name.replace('-', '_').lower()}-{version}-{tag}.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for inner, content in wheel_files(name, version, files, requires, scripts, tag).items():
            wheel.writestr(zipfile.ZipInfo(inner), content, zipfile.ZIP_DEFLATED)
    return path


def source_files(name, version, files=None, requires=(), build_requires=()):
    """A Python project. What is under src/ goes into its wheel; a hook.py runs first and may change `project`."""
    pyproject = (
        f'[build-system]\nrequires = {list(build_requires)!r}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        f'[project]\nname = "{name}"\nversion = "{version}"\ndependencies = {list(requires)!r}\n'
    )
    module = {f"src/{name.replace('-', '_')}/__init__.py": f"VERSION = {version!r}\n"}
    return {"pyproject.toml": pyproject, "backend.py": BACKEND, **module, **(files or {})}


def make_archive(path, files, top="source"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as tar:
        for name, content in files.items():
            info = tarfile.TarInfo(f"{top}/{name}")
            info.size = len(as_bytes(content))
            tar.addfile(info, io.BytesIO(as_bytes(content)))
    return Path(path)


def make_sdist(folder, name, version, files=None, requires=(), build_requires=()):
    stem = f"{name.replace('-', '_')}-{version}"
    held = source_files(name, version, files, requires, build_requires)
    held["PKG-INFO"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    return make_archive(Path(folder) / f"{stem}.tar.gz", held, stem)


def write_files(folder, files):
    for name, content in files.items():
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(as_bytes(content))
