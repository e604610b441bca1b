"""Markdown tables on standard output."""

import statistics


def spread(values, digits=1):
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def table(title, header, rows):
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = ("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)
    print(f"\n{title}\n", *lines, sep="\n", flush=True)


class Targets:
    """Each figure beside what it should be."""

    def __init__(self):
        self.rows = []

    def at_least(self, name, values, bound):
        self._add(name, values, f"at least {bound}", statistics.median(values) >= bound)

    def at_most(self, name, values, bound):
        self._add(name, values, f"at most {bound}", statistics.median(values) <= bound)

    def _add(self, name, values, target, met):
        self.rows.append([name, spread(values, 2 if max(values) > 0.1 else 4), target, "met" if met else "MISSED"])

    def print(self):
        table("Targets: median (least to greatest)", ["figure", "measured", "target", ""], self.rows)


def ratios(numerators, denominators):
    """Repeat by repeat, so that a machine's drift cancels."""
    return [top / bottom for top, bottom in zip(numerators, denominators, strict=True)]
