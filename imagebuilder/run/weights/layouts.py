"""Finding a model's own folder, given the folder that a site names for it."""

from __future__ import annotations

import os
from pathlib import Path

from imagebuilder.common.errors import BadInput
from imagebuilder.model.settings import hub_cache_folder


class NoSuchModel(BadInput):
    """The site's folder does not exist here, or is a hub cache without this model or this commit."""


def model_folder(source: str, name: str, commit: str | None) -> Path:
    """Return the real path of the folder that has the model's files.

    `source` may be that folder, a hub cache, the HF_HOME above one, or a `models--ORG--NAME` in one.
    """
    given = Path(os.path.realpath(source))
    if not given.exists():
        raise NoSuchModel(f"cannot mount {source}: no such file or folder", hint="check the site file")
    repository = repository_in_cache(given, name)
    if repository is None:
        return given
    if commit:
        hint = f"run `imagebuilder fetch {name}`"
    else:
        hint = "download it, or check the site file"
        commit = _default_commit(repository)
    if not commit:
        raise NoSuchModel(f"the hub cache {source} does not have {name}", hint=hint)
    snapshot = repository / "snapshots" / commit
    if not snapshot.is_dir():
        raise NoSuchModel(f"the hub cache {source} does not have {name}@{commit}", hint=hint)
    return Path(os.path.realpath(snapshot))


def repository_in_cache(given: Path, name: str) -> Path | None:
    """Return the model's `models--ORG--NAME` folder, which may not exist yet, if `given` leads to a hub cache."""
    if (given / "config.json").exists():
        return None
    if (given / "snapshots").is_dir() or given.name.startswith("models--"):
        return given
    for root in (given, given / "hub"):
        if _is_cache_root(root):
            return root / repository_name(name)
    return None


def repository_name(name: str) -> str:
    """Return the name of a model's folder in a hub cache."""
    return f"models--{name.replace('/', '--')}"


def _is_cache_root(folder: Path) -> bool:
    if folder == Path(os.path.realpath(hub_cache_folder())):
        return True
    return any(folder.glob("models--*")) or any(folder.glob("datasets--*"))


def _default_commit(repository: Path) -> str | None:
    """Return the commit that Hugging Face's tools would load, or else the only one that is there."""
    main = repository / "refs/main"
    if main.is_file():
        return main.read_text(errors="replace").strip()
    commits = sorted(path.name for path in repository.glob("snapshots/*") if path.is_dir())
    if len(commits) > 1:
        message = f"{repository} has several snapshots, and none is `main`: {', '.join(commits)}"
        raise BadInput(message, hint="give the model a `revision`, or name one snapshot in the site file")
    return next(iter(commits), None)
