"""The rule for a component's Dockerfile: it reads nothing that the lock does not cover."""

from __future__ import annotations

import csv
import re
from typing import NoReturn

from imagebuilder.model.dockerfile import Instruction, parse_dockerfile
from imagebuilder.model.errors import BadInput

CONTEXTS = ("base", "src", "inputs", "deps")
_GENERIC_LINE = re.compile(r"(?m)^# imagebuilder: generic[ \t]*$")


def is_generic(text: str) -> bool:
    """Whether it asks for what the generic Dockerfile gets: the whole source, and the tools of its back end."""
    return bool(_GENERIC_LINE.search(text))


def check_dockerfile(text: str, path: str) -> int:
    """Returns the line of the first FROM."""

    def refuse(instruction: Instruction, what: str, hint: str) -> NoReturn:
        raise BadInput(f"{path}:{instruction.line}: {what}, which the lock does not cover", hint=hint)

    dockerfile = parse_dockerfile(text, path)
    if dockerfile.directives.keys() & {"syntax", "escape"}:
        hint = "delete the line: heredocs and RUN --mount work without it"
        raise BadInput(
            f"{path}:1: `# syntax=` pulls an image that the lock does not cover, and `# escape=` is not supported",
            hint=hint,
        )
    known, stages = {*CONTEXTS, "scratch"}, 0
    for instruction in dockerfile.instructions:
        for source in _images_read(instruction):
            is_stage_number = instruction.keyword != "FROM" and source.isdigit()
            if source.lower() not in known:
                hint = (
                    "name the stage" if is_stage_number else f"use {', '.join(CONTEXTS)}, scratch or an earlier stage"
                )
                refuse(instruction, f"{instruction.keyword} reads the image {source!r}", hint)
        words = instruction.exec_form or instruction.arguments.split()
        if instruction.keyword == "FROM":
            stages += 1
            if len(words) == 3 and words[2].lower() in CONTEXTS:
                raise BadInput(
                    f"{path}:{instruction.line}: a stage cannot be named {words[2]}", hint="that context is given"
                )
            known |= {word.lower() for word in words[2:3]}
        elif instruction.keyword == "ONBUILD":
            refuse(instruction, "ONBUILD hides an instruction", "write it in the stage that needs it")
        elif instruction.keyword == "ADD" and not instruction.heredocs:
            refuse(
                instruction, "ADD fetches something", "list it under the component's `inputs`, and COPY --from=inputs"
            )
        elif instruction.keyword == "ADD" and any(not word.startswith("<<") for word in words[:-1]):
            refuse(instruction, "ADD fetches something", "use COPY for a heredoc")
        elif instruction.flag("network") not in (None, "none"):
            refuse(instruction, "RUN asks for a network", 'give the component network = "the reason"')
    if not stages:
        raise BadInput(f"{path} has no FROM", hint="start with FROM base")
    return next(instruction.line for instruction in dockerfile.instructions if instruction.keyword == "FROM")


def _images_read(instruction: Instruction) -> list[str]:
    sources = instruction.arguments.split()[:1] if instruction.keyword == "FROM" else []
    for name, value in instruction.flags:
        if name == "from":
            sources.append(value)
        elif name == "mount":
            options = next(csv.reader([value]), [])
            sources += [found[1] for option in options if (found := re.fullmatch(r"(?is)\s*from=(.*)", option))]
    return sources
