"""What vouches for each component's bytes."""

from __future__ import annotations

from collections.abc import Iterator

from imagebuilder.model.manifest import DEPENDENCIES
from imagebuilder.model.verdict import Finding
from imagebuilder.store.artefacts import built_here, known_listing
from imagebuilder.store.store import Store
from imagebuilder.verify.examination import Examination


def weigh(store: Store, examination: Examination) -> Iterator[Finding]:
    """Sets each component's evidence. The lock cannot prove a compiler's output, but the store that made it can."""
    built = {part.name: part for part in examination.built}
    for component in examination.components:
        part = built.get(component.name)
        if component.kind in ("base", "wheel", DEPENDENCIES):
            component.evidence = "base" if component.kind == "base" else "lock"
        elif part:
            known = known_listing(store, part.key, part.artefact)
            is_ours = known == part.listing and built_here(store, part.artefact)
            component.evidence = "built here" if is_ours else "self-reported"
            if known and known != part.listing:
                message = "the files that the image lists for it are not those of the build that it names"
                yield Finding(
                    check="artefact", component=part.name, message=message, expected=known, found=part.listing
                )
            elif not known and store.recall("artefacts", part.key, dict) is not None:
                message = "is not the build that this machine has of the same sources; only the image vouches for it"
                yield Finding(check="artefact", severity="warning", component=part.name, message=message)
