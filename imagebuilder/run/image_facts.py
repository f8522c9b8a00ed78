"""What a run needs to know of an image's files. The store keeps it, so a later start does not list them again."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec

from imagebuilder.common.code_version import code_version
from imagebuilder.image.contents.python import find_python
from imagebuilder.image.image import Image
from imagebuilder.image.index.view import View
from imagebuilder.model.plan import Process
from imagebuilder.run.checks.cuda import cuda_of
from imagebuilder.run.checks.mounts import check_mounts
from imagebuilder.run.job import JobImage
from imagebuilder.run.observe.image_code import ImageCode, standard_libraries
from imagebuilder.run.prebuilt_kernels import find_prebuilt_kernels
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store

T = TypeVar("T")


class _PythonFacts(msgspec.Struct):
    executable: str | None = None
    folders: list[str] = []
    editable_packages: list[tuple[str, str]] = []


class _CodeFacts(msgspec.Struct):
    standard_libraries: list[str]
    cuda: tuple[int, int] | None
    packed: bytes


class _MountFacts(msgspec.Struct):
    patched: list[str]
    prebuilt_kernels: list[str]


# Each is kept by all that it follows from.
_PYTHON = Record("run-python", _PythonFacts)
_CODE = Record("run-code", _CodeFacts)
_MOUNTS = Record("run-mounts", _MountFacts)


def files_id_of(store: Store, image: Image) -> str:
    """Return what stands for the image's list of files. A published index counts only while it is vouched for."""
    on_loan = {digest for loan in store.loans.of_layers(image.config.diff_ids) for digest in loan.vouched}
    return " ".join([image.id, *sorted(on_loan)])


def add_python(store: Store, described: JobImage, image: Image) -> None:
    """Fill in where the image's Python and its packages are."""

    def find() -> _PythonFacts:
        python = find_python(image.view(), image.config.env)
        if python is None:
            return _PythonFacts()
        folders = [python.stdlib, *python.site_folders]
        return _PythonFacts(python.layout.executable, folders, python.editable_packages())

    facts = _kept(store, _PYTHON, files_id_of(store, image), find)
    described.python = facts.executable
    described.python_folders = facts.folders
    described.editable_packages = facts.editable_packages


def add_code_and_check_mounts(
    store: Store,
    image: JobImage,
    files_id: str,
    view: Callable[[], View],
    processes: Sequence[Process],
    *,
    may_patch: bool,
) -> None:
    """Fill in the image's code, and refuse mounts that would change it. A refusal is never kept."""

    def check() -> _MountFacts:
        patched = check_mounts(processes, image, view(), may_patch=may_patch)
        return _MountFacts(patched, find_prebuilt_kernels(processes, image, view()))

    def list_code() -> _CodeFacts:
        return _CodeFacts(standard_libraries(view()), cuda_of(image, view()), ImageCode.of(image, view()).packed())

    pythons = [image.python, image.python_folders, image.editable_packages]
    described = [files_id, image.built_for.vendor, image.env, pythons]
    surroundings = [msgspec.structs.replace(process, argv=[]) for process in processes]
    mounts = _kept(store, _MOUNTS, [described, surroundings, may_patch], check)
    image.patched = mounts.patched
    image.prebuilt_kernels = mounts.prebuilt_kernels
    code = _kept(store, _CODE, described, list_code)
    image.standard_libraries = code.standard_libraries
    image.cuda = code.cuda
    image.code = code.packed


def _kept(store: Store, record: Record[T], inputs: object, work_out: Callable[[], T]) -> T:
    # Its text, since JSON cannot hold a path that is not UTF-8.
    key = f"{inputs!r} {code_version('run', 'image', 'model', 'common')}"
    value = record.recall(store, key)
    if value is None:
        value = work_out()
        # A value with such a path is worked out each time.
        with contextlib.suppress(UnicodeEncodeError):
            record.remember(store, key, value)
    return value
