"""The stage `compile` of a component's Dockerfile, which `compile-paths` makes a build of its own."""

from __future__ import annotations

from imagebuilder.common.errors import BadInput

STAGE = "compile"
STAGE_VERSION = "0"
"""The VERSION that the stage is given. The real one may change with every commit."""
_HOW = (
    f"give the component a Dockerfile that compiles in `FROM base AS {STAGE}`, "
    f"and then packages what `COPY --from={STAGE}` finds in /wheels or /rootfs"
)


def stage_name(component: str) -> str:
    """Return what logs and `locks/T.built` call a component's stage. No component has a dot in its name."""
    return f"{component}.{STAGE}"


def through_the_stage(dockerfile: str, path: str) -> str:
    """Return the Dockerfile up to the end of the stage, and refuse one that `compile-paths` cannot divide."""
    from imagebuilder.model.dockerfile import is_generic, parse_dockerfile

    if is_generic(dockerfile):
        raise BadInput(f"`compile-paths` cannot divide the generic Dockerfile, {path}", hint=_HOW)
    starts = [step for step in parse_dockerfile(dockerfile, path).instructions if step.keyword == "FROM"]
    words = [step.arguments.lower().split() for step in starts]
    places = [place for place, line in enumerate(words) if line[2:] == [STAGE]]
    if len(places) != 1 or places[0] == len(starts) - 1:
        message = f"`compile-paths` needs one stage named {STAGE} and a stage after it, which {path} does not have"
        raise BadInput(message, hint=_HOW)
    for step, line in zip(starts, words, strict=True):
        if line[:1] == [STAGE]:
            raise BadInput(
                f"{path}:{step.line}: no stage can start from {STAGE}, of which only /wheels and /rootfs are kept",
                hint=f"start from base, and COPY --from={STAGE}",
            )
    following = starts[places[0] + 1]
    return "\n".join(dockerfile.split("\n")[: following.line - 1]) + "\n"
