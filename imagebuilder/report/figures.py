"""Numbers as text."""

from __future__ import annotations

from imagebuilder.noise.intervals import Estimate


def figure(value: float | None) -> str:
    """Format a number with three significant digits, and all of those before the point."""
    if value is None:
        return ""
    if abs(value) >= 1e15 or abs(value) < 1:
        return f"{value:.3g}"
    # The limits are the values that round up to 100.0 and to 10.00.
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    if abs(value) >= 9.995:
        return f"{value:.1f}"
    return f"{value:.2f}"


def estimate_text(estimate: Estimate | None) -> str:
    """Return a mean, and how far its interval reaches to each side."""
    if estimate is None:
        return ""
    return figure(estimate.centre) + reach_text(estimate)


def reach_text(estimate: Estimate) -> str:
    """Return what follows a mean that has an interval, such as ` ±1.2%`."""
    if estimate.high is None:
        return ""
    reach = estimate.high - estimate.centre
    if estimate.centre <= 0:
        return f" ±{figure(reach)}"
    return f" ±{reach / estimate.centre:.1%}"


def change_text(change: Estimate | None) -> str:
    """Return a change with its interval, or with a question mark if it has none."""
    if change is None:
        return ""
    if change.low is None or change.high is None:
        return f"{_percent(change.centre)}% (?)"
    return f"{_percent(change.centre)}% ({_percent(change.low)} to {_percent(change.high)})"


def _percent(share: float) -> str:
    return f"{100 * share:+.1f}".replace("-0.0", "+0.0")
