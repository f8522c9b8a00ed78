"""Hugging Face's hub, through huggingface_hub, which takes its address and token from its own settings."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import disable_progress_bars

from imagebuilder.common.errors import BadInput, NotFound, Unavailable
from imagebuilder.tools.network.http import timeout_seconds

_TOKEN_HINT = "a private or gated model needs HF_TOKEN, or `hf auth login`"


class HubFile(NamedTuple):
    """A file of a commit, as the hub lists it."""

    path: str
    size: int
    blob_id: str
    """git's hash of it."""
    sha256: str | None
    """In hex. The hub knows it only for large files."""


def commit_of(name: str, revision: str) -> str:
    """Return the commit that a model's branch, tag or commit stands for."""
    with _asking(f"{name}@{revision}"):
        info = huggingface_hub.model_info(name, revision=revision, timeout=timeout_seconds())
    return info.sha or ""


def list_files(name: str, commit: str) -> list[HubFile]:
    """Return the files of a model's commit."""
    with _asking(f"{name}@{commit}"):
        entries = list(huggingface_hub.list_repo_tree(name, revision=commit, recursive=True))
    files = []
    for entry in entries:
        if isinstance(entry, huggingface_hub.RepoFile):
            sha256 = entry.lfs.sha256 if entry.lfs else None
            files.append(HubFile(entry.path, entry.size, entry.blob_id, sha256))
    return files


def download(name: str, commit: str, path: str, *, cache: Path | None = None, folder: Path | None = None) -> Path:
    """Download one file into a hub cache or a plain folder, and return where it lies."""
    disable_progress_bars()  # They would garble ours.
    with _asking(f"{path} of {name}@{commit}"):
        return Path(huggingface_hub.hf_hub_download(name, path, revision=commit, cache_dir=cache, local_dir=folder))


@contextlib.contextmanager
def _asking(what: str) -> Iterator[None]:
    """Turn the library's errors into ours."""
    try:
        yield
    except errors.HFValidationError as error:
        raise BadInput(f"cannot ask the hub for {what}: {error}") from error
    except errors.RevisionNotFoundError as error:
        raise NotFound(f"the hub has no revision {what}", hint="check the recipe's `revision`") from error
    except errors.RepositoryNotFoundError as error:
        raise NotFound(f"the hub does not give out {what}", hint=f"check the name; {_TOKEN_HINT}") from error
    # HTTPError is that of whichever HTTP library huggingface_hub uses.
    except (errors.HTTPError, OSError, ValueError) as error:  # type: ignore[attr-defined]
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise Unavailable(f"cannot get {what} from the hub: {reason}") from error
