"""What a run records so that it can be repeated, and how this machine knows its own runs."""

from __future__ import annotations

from collections.abc import Mapping

from imagebuilder.common.digests import digest_of_value
from imagebuilder.common.errors import Refused
from imagebuilder.model.result import Origin, Result
from imagebuilder.model.result_file import recordable
from imagebuilder.run.job import JobImage
from imagebuilder.run.kept_project import keep_files
from imagebuilder.run.options import Repeat, RunOptions
from imagebuilder.run.record import RunRecord
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store

# The plans that the user of this store has run, by the digest of each with its images.
_OWN_PLANS = Record("own-plans", bool)


def note_origin(record: RunRecord, files: dict[str, bytes], options: RunOptions) -> None:
    """Write the project's files into the run's folder, and enter them and the command line in its result."""
    origin = record.result.origin or Origin()
    origin.files |= keep_files(record.folder, files)
    if options.command:
        origin.argv.append(list(options.command))
    if options.repeat:
        origin.rerun_of = options.repeat.earlier.run_id
    record.result.origin = origin
    record.save()


def require_same_images(repeat: Repeat, images: Mapping[str, JobImage]) -> None:
    """Refuse a rerun whose image is not the earlier run's, as when a tag has moved since it was found."""
    for target, image in images.items():
        expected = repeat.earlier.images[target].image_id
        if image.record.image_id != expected and target not in repeat.rebuilt:
            raise Refused(f"the run had {target} as {expected}, and {image.record.name} is {image.record.image_id}")


def remember_own(store: Store, result: Result) -> None:
    """Note that the user of this store has run the result's plan."""
    key = _plan_digest(result)
    if not _OWN_PLANS.recall(store, key):
        _OWN_PLANS.remember(store, key, True)


def is_own(store: Store, result: Result) -> bool:
    """Return whether the user of this store has run that very plan, and so has chosen its mounts and secrets."""
    return bool(_OWN_PLANS.recall(store, _plan_digest(result)))


def _plan_digest(result: Result) -> str:
    images = {target: image.image_id for target, image in result.images.items()}
    return digest_of_value([recordable(result.expanded_recipe), images])
