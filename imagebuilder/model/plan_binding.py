"""Filling a plan's slots with what is only known at launch."""

from __future__ import annotations

import re

from imagebuilder.model.documents import Table
from imagebuilder.model.errors import Unavailable
from imagebuilder.model.plan import Process, Slot, Text

# Slots stand inside JSON strings and URLs, so their values must need no escaping.
_PLAIN = re.compile(r"[\w.:\[\]-]+", re.ASCII)


class Binding(Table, kw_only=True):
    """One launch of one deployment."""

    run: str
    addresses: list[str]
    """By node: where the other nodes reach it."""
    hostnames: list[str]
    ports: dict[str, int] = {}
    """By name: the first of its range."""

    def text(self, text: Text) -> str:
        if isinstance(text, str):
            return text
        return "".join(piece if isinstance(piece, str) else self._value(piece) for piece in text)

    def argv(self, process: Process) -> list[str]:
        return [self.text(word) for word in process.argv]

    def environment(self, process: Process) -> dict[str, str]:
        """Without the secrets."""
        return {name: self.text(variable.value) for name, variable in process.env.items()}

    def files(self, process: Process) -> dict[str, str]:
        """The content of each generated file, by its path in the container."""
        return {file.destination: self.text(file.content) for file in process.files}

    def _value(self, slot: Slot) -> str:
        if slot.kind == "port":
            return str(self.ports[slot.port] + slot.offset)
        names = self.addresses if slot.kind == "address" else self.hostnames
        value = self.run if slot.kind == "run" else names[slot.node]
        if not _PLAIN.fullmatch(value):
            raise Unavailable(f"{value!r} cannot be used as the {slot.kind} of node {slot.node}")
        return value


def shown(text: Text) -> str:
    """For people: each slot as its name in angle brackets."""
    if isinstance(text, str):
        return text
    return "".join(piece if isinstance(piece, str) else f"<{_slot_name(piece)}>" for piece in text)


def _slot_name(slot: Slot) -> str:
    if slot.kind == "port":
        return f"port.{slot.port}{f'{slot.offset:+}' if slot.offset else ''}"
    return "run" if slot.kind == "run" else f"node{slot.node}.{slot.kind}"
