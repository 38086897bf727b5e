"""Numbers as readers see them. A missing one is a dash."""

from math import floor, log10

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
