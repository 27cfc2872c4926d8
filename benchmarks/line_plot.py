"""Line charts of percentages, side by side, as SVG."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

COLOURS = ("#8d97a5", "#1f9d74", "#dd8a16")
LOW, HIGH = -30, 60
TOP, HEIGHT, WIDTH = 64, 216, 340


class Panel(NamedTuple):
    axis: str
    xs: Sequence[float]
    lines: dict[str, list[float]]


def write_plot(path: Path, title: str, panels: list[Panel]) -> None:
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 330" font-family="sans-serif" '
        'font-size="12" fill="#333"><rect width="820" height="330" fill="#fff"/>',
        f'<text x="50" y="22" font-size="14" font-weight="bold">{title}</text>',
        *(part for n, panel in enumerate(panels) for part in draw(panel, 50 + 400 * n)),
        "</svg>\n",
    ]
    path.write_text("\n".join(parts))


def draw(panel: Panel, left: int) -> Iterator[str]:
    def y(value: float) -> int:
        return round(TOP + HEIGHT * (HIGH - value) / (HIGH - LOW))

    xs = [round(left + WIDTH * x / max(panel.xs)) for x in panel.xs]
    for level in range(LOW, HIGH + 1, 10):
        yield f'<path d="M{left} {y(level)}h{WIDTH}" stroke="{"#e3e6ea" if level else "#333"}"/>'
        yield f'<text x="{left - 8}" y="{y(level) + 4}" text-anchor="end">{level}</text>'
    for x, label in zip(xs, panel.xs, strict=True):
        yield f'<text x="{x}" y="{y(LOW) + 18}" text-anchor="middle">{label:g}</text>'
    middle = left + WIDTH // 2
    yield f'<text x="{middle}" y="{y(LOW) + 38}" text-anchor="middle">{panel.axis}</text>'
    for n, ((name, values), colour) in enumerate(zip(panel.lines.items(), COLOURS, strict=True)):
        points = " ".join(f"{x},{y(value)}" for x, value in zip(xs, values, strict=True))
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>'
        yield f'<text x="{left + 120 * n}" y="50" fill="{colour}" font-weight="bold">{name}</text>'
