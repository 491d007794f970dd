"""Figures as Markdown."""

import math
from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """The other columns hold figures. A first cell that repeats the one above is left blank."""
    lines = [list(header), ["---" if i < text_columns else "--:" for i in range(len(header))]]
    previous = None
    for first, *rest in rows:
        lines.append(["" if first == previous else first, *rest])
        previous = first
    return "\n".join(f"| {' | '.join(cell.replace('|', '/') for cell in line)} |" for line in lines)


def three_digits(value: float) -> str:
    """Never with an exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:.{max(2 - math.floor(math.log10(rounded)), 0)}f}" if rounded else "0"


def milliseconds(seconds: float) -> str:
    return three_digits(seconds * 1e3)


def verdict(missed: Sequence[str]) -> str:
    if not missed:
        return "Every target that this run checks is met."
    return "Missed:\n\n" + "\n".join(f"- {each}" for each in missed)
