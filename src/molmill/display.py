"""Numbers as a reader wants them, in the terminal and in the report."""

import math


def error(value: float | None) -> str:
    """Three significant digits, without an exponent down to a millionth."""
    if value is None:
        return ""
    if not 1e-6 <= abs(value) < 1e6:
        return f"{value:.3g}"
    return f"{value:.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def fit_quality(r2: float | None) -> str:
    """Write an R² with four decimals, or nothing if there is none."""
    return "" if r2 is None else f"{r2:.4f}"


def size(count: float) -> str:
    """Write a number of bytes in kB, MB, GB or TB."""
    power = min(4, max(1, int(math.log10(max(count, 1)) // 3)))
    value = count / 1000**power
    return f"{value:.{int(value < 10)}f} {' kMGT'[power]}B"


def duration(seconds: float) -> str:
    """Write a time in seconds, minutes or hours."""
    if seconds < 120:
        return f"{seconds:.{int(seconds < 10)}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def share(value: float | None) -> str:
    """Write a fraction as a percentage, or nothing if there is none."""
    return "" if value is None else f"{value:.1%}"


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 atom" and "2,000 atoms"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
