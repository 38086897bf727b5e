"""Numbers as readers see them. A missing one is a dash."""

from math import floor, log10
from textwrap import shorten
from typing import Any

from kernel_ladder.measure.record import Result

MISSING = "–"


def figure(value: float) -> str:
    """Three significant digits, with no exponent."""
    rounded = float(f"{value:.3g}")
    decimals = max(0, 2 - floor(log10(abs(rounded)))) if rounded else 0
    return f"{rounded:,.{decimals}f}"


def duration(ms: float | None) -> str:
    if ms is None:
        return MISSING
    if ms == 0:
        return "0"
    rounded = float(f"{ms:.3g}")
    if rounded >= 1e3:
        return f"{figure(ms / 1e3)} s"
    return f"{figure(ms)} ms" if rounded >= 1 else f"{figure(ms * 1e3)} µs"


def span(low_ms: float, high_ms: float) -> str:
    low, high = duration(low_ms), duration(high_ms)
    return f"{low.removesuffix(high[high.find(' ') :])}–{high}"


def times(factor: float | None) -> str:
    return MISSING if factor is None else f"{figure(factor)}×"


def percent(fraction: float | None) -> str:
    if fraction is None:
        return MISSING
    return "<0.01%" if 0 < fraction < 1e-4 else f"{100 * fraction:.{1 if fraction >= 0.01 else 2}f}%"


def listed(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def first_few(names: list[str], count: int) -> str:
    return listed(names[:count] + ([f"{len(names) - count} more"] if len(names) > count else []))


def opening(reason: str) -> str:
    """Enough of a reason to stand in a table or a sentence."""
    return shorten(reason.partition("\n")[0], 140, placeholder=" …")


def memory(count: float) -> str:
    power = min(3, (int(count).bit_length() - 1) // 10) if count >= 1 else 0
    return f"{figure(count / 1024**power)} {'KMG'[power - 1]}iB" if power else f"{count:.0f} B"


def settings_text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={settings_text(item)}" for key, item in value.items() if item is not None)
    if isinstance(value, list | tuple):
        return "-".join("auto" if item is None else str(item) for item in value)
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)


def sizes_text(result: Result) -> str:
    """A version 1 result, or one that never reached a device, has only its parameters."""
    return settings_text(result.sizes or result.parameters)
