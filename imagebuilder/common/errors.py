"""Expected failures. Each kind is one exit status."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from imagebuilder.common.credentials import redact


class ImagebuilderError(Exception):
    """A failure that the user can act on: what happened, and what to do next."""

    exit_code = 1
    component: str | None = None
    """The component that is at fault, where that is known."""
    blocks: Sequence[str] = ()
    """The components that were not built because they need that one."""
    _several: Sequence[ImagebuilderError] = ()

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        # Here, because a message also reaches JSON, tracebacks and the callers of the Python API.
        self.message = redact(message)
        self.hint = hint and redact(hint)
        super().__init__(self.message)

    @property
    def failures(self) -> list[ImagebuilderError]:
        """Each failure that it stands for: itself, unless it was made by `together`."""
        return list(self._several or [self])


class Refused(ImagebuilderError):
    """The answer is no: a mismatch, a stale lock, a failed build or benchmark."""

    exit_code = 1


class BadInput(ImagebuilderError):
    """Bad usage, or an input file that cannot be accepted."""

    exit_code = 2


class Unavailable(ImagebuilderError):
    """We could not find out: the engine, the network or the disk is in the way."""

    exit_code = 3


class NotFound(Unavailable):
    """The other side answered, and does not have it."""


# Bad input comes before a no, and a no before "could not find out".
_WORST_FIRST = (BadInput, Refused, Unavailable)


def worst_status(statuses: Iterable[int]) -> int:
    """Return the exit status of a command that had several outcomes."""
    seen = set(statuses)
    for kind in _WORST_FIRST:
        if kind.exit_code in seen:
            return kind.exit_code
    return 0


def together(failures: Sequence[ImagebuilderError]) -> ImagebuilderError:
    """Return one error for all, of the worst kind among them.

    Its component and hint are those of the first failure of that kind.
    """
    if len(failures) == 1:
        return failures[0]
    status = worst_status(failure.exit_code for failure in failures)
    first = next(failure for failure in failures if failure.exit_code == status)
    kind = next(kind for kind in _WORST_FIRST if kind.exit_code == status)
    error = kind("\n".join(dict.fromkeys(failure.message for failure in failures)), hint=first.hint)
    error.component = first.component
    error._several = failures
    return error


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a hint for a word that is not among the known ones."""
    import difflib

    choices = sorted(known)
    nearest = difflib.get_close_matches(word.lower().replace("_", "-"), choices, n=1)
    if nearest:
        return f"did you mean {nearest[0]!r}?"
    if not choices:
        return "there are none"
    return f"choose from: {', '.join(choices)}"
