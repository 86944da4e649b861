"""Prints measurements as Markdown tables."""

from itertools import chain


def figure(value):
    """Three significant digits, with no exponent."""
    if value is None or isinstance(value, str):
        return value or ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def print_table(title, header, rows):
    print(f"\n### {title}\n")
    for row in chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(figure(cell) for cell in row)} |", flush=True)
