"""A night over several targets, and its reports."""

from __future__ import annotations

import msgspec

from imagebuilder.build.options import BuildOptions
from imagebuilder.model.errors import Unavailable, worst_status
from imagebuilder.model.files import write_atomically
from imagebuilder.model.project import Project
from imagebuilder.model.result import now
from imagebuilder.nightly.markdown import markdown
from imagebuilder.nightly.outcome import Night
from imagebuilder.nightly.pipeline import NightlyOptions, run_night
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools import cosign


def run_nightly(
    workspace: Workspace, project: Project, names: list[str], options: NightlyOptions, build: BuildOptions
) -> Night:
    """The reports are written after each target, so that a run that is cut short still leaves what it found."""
    if options.key and options.registry:
        cosign.public_key(options.key)  # A wrong password should show before anything is built.
    night = Night(started=now(), exit_code=Unavailable.exit_code, unfinished=list(names))
    _write_reports(night, options)  # last night's must not pass for tonight's
    for name in names:
        workspace.progress.say(f"nightly: {name}")
        night.targets.append(run_night(workspace, project, name, options, build))
        night.unfinished.remove(name)
        so_far = [target.exit_code for target in night.targets]
        night.exit_code = worst_status([*so_far, Unavailable.exit_code if night.unfinished else 0])
        _write_reports(night, options)
    return night


def _write_reports(night: Night, options: NightlyOptions) -> None:
    write_atomically(options.output / "report.json", msgspec.json.format(msgspec.json.encode(night)) + b"\n")
    write_atomically(options.output / "report.md", markdown(night))
