"""What a sample depends on beside its image and its nodes. Samples of separate jobs go together only if it agrees."""

from __future__ import annotations

from pathlib import PurePosixPath

import msgspec

from imagebuilder.common.digests import digest_of_file, digest_of_value
from imagebuilder.compare.sides import Lineup
from imagebuilder.model.result import Result

Conditions = dict[str, str]
"""A digest of each, by what a message calls it."""


def settings_of(lineup: Lineup) -> Conditions:
    """Return the recipe and the site."""
    # Another queue or registry is no other experiment.
    site = msgspec.structs.replace(lineup.site, slurm=None, registry=None)
    return {
        "the recipe": digest_of_value([digest_of_file(path) for path in lineup.recipe.files]),
        "the site": digest_of_value(site),
    }


def inputs_of(result: Result) -> Conditions:
    """Return the weights, the scripts, and each file that was read in a mount."""
    conditions = {}
    for cell in result.cells:
        for destination, digest in (cell.inputs or {}).items():
            record = result.inputs.get(digest)
            if record is None:
                continue
            if record.whole:
                conditions[f"{destination} in {cell.point_name}"] = record.digest
                continue
            for file in record.files:
                conditions[f"{PurePosixPath(destination, file.path)} in {cell.point_name}"] = file.sha256
    return conditions


def changed(before: Conditions, after: Conditions) -> list[str]:
    """Name those that differ. Another image may well read other files, so only what both have counts."""
    return [name for name in after if name in before and before[name] != after[name]]
