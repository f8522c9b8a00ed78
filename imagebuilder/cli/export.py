"""`imagebuilder export`: write a verified image as squashfs, an archive or an SBOM."""

from __future__ import annotations

from pathlib import Path

import click

from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import image_option, lock_option, self_reported_option, target_argument
from imagebuilder.cli.output import json_option, print_json, printable
from imagebuilder.common.files import write_atomically
from imagebuilder.image.destinations.archive import write_archive
from imagebuilder.model.labels import default_tag
from imagebuilder.model.site import find_site
from imagebuilder.verify.targets import check_target

_STDOUT = Path("-")


def _file(_context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    """Return an output's real path, and refuse what is not a regular file.

    Files are written by renaming, which would replace a link or a device instead of writing to it.
    """
    if path is None or (path == _STDOUT and parameter.name == "sbom"):
        return path
    if path == _STDOUT or (path.exists() and not path.is_file()):
        raise click.BadParameter(f"expected the name of a regular file, found {path}")
    return path.resolve()


@click.command("export")
@target_argument
@click.option(
    "--squashfs",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="For enroot: FOLDER/<image ID>.sqsh, and its receipt.",
)
@click.option(
    "--archive", metavar="FILE", type=Path, callback=_file, help="A tar for `docker load`, which is an OCI layout too."
)
@click.option("--sbom", metavar="FILE", type=Path, callback=_file, help="CycloneDX JSON; - prints it.")
@image_option
@lock_option
@self_reported_option
@json_option
@click.pass_obj
def command(
    invocation: Invocation,
    target: str,
    squashfs: Path | None,
    archive: Path | None,
    sbom: Path | None,
    image: str | None,
    lock_file: Path | None,
    as_json: bool,
) -> None:
    """Verify the target's image, and write it out. With no form named, a squashfs in the site file's folder.

    Prints the path of each file.
    """
    workspace = invocation.workspace
    project = invocation.project
    if not (squashfs or archive or sbom):
        folder = find_site(project).squashfs
        if not folder:
            raise click.UsageError("give --squashfs, --archive or --sbom, or set `squashfs` in the site file")
        squashfs = Path(folder)
    if sbom == _STDOUT and (as_json or squashfs or archive):
        raise click.UsageError("`--sbom -` prints nothing else, so it goes alone")
    if archive and archive == sbom:
        raise click.UsageError("--archive and --sbom name the same file")
    workspace.for_enroot = bool(squashfs) and not archive
    workspace.spool_folder = squashfs or archive
    checked = check_target(workspace, project, target, image=image, lock_file=lock_file)
    checked.require_ok()
    written = {}
    if sbom:
        from imagebuilder.publish.sbom import sbom_of

        document = sbom_of(checked.image, checked.lock)
        if sbom == _STDOUT:
            click.echo(document, nl=False)
        else:
            write_atomically(sbom, document)
            written["sbom"] = sbom
    if archive:
        write_archive(workspace.progress, checked.image, default_tag(checked.lock.target), archive)
        written["archive"] = archive
    if squashfs:
        from imagebuilder.image.enroot.start_files import changed_by_enroot, set_by_rc
        from imagebuilder.squashfs.export import ensure_squashfs

        written["squashfs"] = ensure_squashfs(workspace, checked.image, checked.verdict, squashfs).path
        env = checked.image.config.env
        if names := sorted(set(changed_by_enroot(env)) - set(set_by_rc(env))):
            workspace.progress.warn(
                f"enroot would drop or change the value of {', '.join(names)}. `run` and `exec` pass the values "
                "themselves; in your own srun line, start the command with `env NAME=VALUE`"
            )
    if as_json:
        print_json({"target": checked.lock.target, "image_id": checked.image.id, **written})
        return
    for path in written.values():
        click.echo(printable(str(path)))
