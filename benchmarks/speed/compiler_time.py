"""How much of a build's time the compiler had, taken in the same way for every contender.

In the base, a stopwatch stands in the place of gcc's compiler proper, the assembler and the linker. It is below any
compile cache, so a cache's own work, preprocessing included, counts as time outside the compiler.
"""

from __future__ import annotations

import re

# It writes to the step's own output, since pip and uv keep a compiler's to themselves.
STOPWATCH = """\
#!/bin/bash
real=$(realpath "$0").real
[ "$1" != -E ] || exec "$real" "$@"
started=$EPOCHREALTIME
"$real" "$@"
status=$?
echo "compiler ran $started $EPOCHREALTIME" > /proc/1/fd/1
exit $status
"""
_RAN = re.compile(r"compiler ran (\d+\.\d+) (\d+\.\d+)")


def seconds_in_the_compiler(log: str, since: float) -> float:
    """Return for how long after that moment at least one compiler was running."""
    total = 0.0
    counted_to = since
    for start, end in sorted((float(start), float(end)) for start, end in _RAN.findall(log)):
        total += max(0, end - max(start, counted_to))
        counted_to = max(counted_to, end)
    return total
