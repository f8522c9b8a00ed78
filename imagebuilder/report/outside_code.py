"""The page's list of the code that a run loaded from outside its images."""

from __future__ import annotations

from collections.abc import Iterator

from imagebuilder.model.result import OutsideCode, Result
from imagebuilder.report.markup import Content, Markup, flag, tag

# A JIT cache can hold thousands of modules. result.json has them all.
_MOST_SHOWN = 200


def outside_code(result: Result) -> list[Content]:
    """Return the files, each once, and the cells for which they are not known."""
    cells = [cell for cell in result.cells if cell.status != "pending"]
    codes = {}
    for cell in cells:
        for code in cell.outside_code or ():
            codes[not code.taints, code.path, code.sha256 or "", code.process] = code
    content: list[Content] = []
    if codes:
        content.append(_files([codes[key] for key in sorted(codes)]))
    unknown = [cell for cell in cells if cell.outside_code is None]
    if unknown:
        reasons = dict.fromkeys(reason for cell in unknown for reason in cell.unobserved)
        content.append(tag("div", f"unknown for {len(unknown)} of {len(cells)} cells"))
        content += [tag("div", reason, class_="key") for reason in reasons]
    if cells and not content:
        return ["none"]
    return content


def _files(codes: list[OutsideCode]) -> Markup:
    """Return a list that is folded, unless it has a file that taints. Such files come first."""
    lines = [tag("div", list(_file(code))) for code in codes[:_MOST_SHOWN]]
    if len(codes) > _MOST_SHOWN:
        lines.append(tag("div", f"and {len(codes) - _MOST_SHOWN} more; see result.json"))
    summary = "1 file" if len(codes) == 1 else f"{len(codes)} files"
    return tag("details", tag("summary", summary), lines, open=flag(codes[0].taints))


def _file(code: OutsideCode) -> Iterator[Content]:
    yield f"{code.process}: {code.kind} "
    yield tag("code", f"{code.path} {code.sha256 or '(gone before it was read)'}")
    if code.replaces:
        yield tag("b", f" in place of {code.replaces}")
    elif code.preloaded:
        yield tag("b", " preloaded")
