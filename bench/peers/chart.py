"""Draws the README's chart. It has no background, and its colours read on both white and black."""

from __future__ import annotations

import math
from html import escape

from results import STATES, Results, is_whole, mean_ratio
from rows import LAUNCH, ROWS

INK, COLOURS = "#768390", {"near": "#2f81f7", "far": "#d9771e", "any": "#2da44e"}
LEGEND = {"near": "2 ranks, near cores", "far": "2 ranks, far cores", "any": "more ranks than cores"}
WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 680, 180, 50, 76, 12, 9


class IncompleteError(Exception):
    pass


def means_by_row(results: Results) -> dict[str, dict[str, float]]:
    if results.borrows_peers:
        raise IncompleteError("the peers' times come from another run")
    means = {}
    for row in ROWS:
        if row != LAUNCH and not row.job.on_every_core:
            tables = {state: results.points(row, state) for state in STATES}
            whole = {state: points for state, points in tables.items() if is_whole(row, points) and points[0].best_peer}
            if not whole:
                raise IncompleteError(f"'{row.name}' lacks the peers or some sizes")
            means[row.title] = {state: mean_ratio(points) for state, points in whole.items()}
    return means


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def box(x: float, y: float, width: float, state: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR - 2}" rx="2" fill="{COLOURS[state]}"/>'


def draw(results: Results) -> str:
    means = means_by_row(results)
    most = math.ceil(max(mean for row in means.values() for mean in row.values()))
    scale = (WIDTH - LEFT - RIGHT) / most
    title = "Tutti's speed over the best of Open MPI, UCC, MPICH and Intel MPI"
    parts = [
        text(8, 18, title, 'font-size="15" font-weight="600"'),
        text(8, 37, f"Geometric mean from 8 B to 128 MiB, on 2 cores of {results.processor}"),
    ]
    for index, state in enumerate(one for one in STATES if any(one in row for row in means.values())):
        parts += [box(8 + 220 * index, 49, BAR - 2, state), text(24 + 220 * index, 58, LEGEND[state])]
    y = TOP
    for name, row in means.items():
        parts.append(text(LEFT - 8, y + BAR * len(row) / 2 + 3, name, 'text-anchor="end"'))
        for state, mean in row.items():
            label = text(LEFT + max(mean, 1) * scale + 5, y + 9, f"{mean:.2f}×", 'font-size="11"')
            parts += [box(LEFT, y, mean * scale, state), label]
            y += BAR
        y += GAP
    parts.append(
        f'<path d="M{LEFT + scale:.0f} {TOP - 5}V{y}" stroke="{INK}" stroke-width="1.5" stroke-dasharray="4 3"/>'
    )
    parts.append(text(LEFT + scale, y + 14, "1× is the best peer at each size", 'text-anchor="middle"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 22}" viewBox="0 0 {WIDTH} {y + 22}" '
        f'role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">'
    )
    return "\n".join([opening, f"<title>{escape(title)}</title>", *parts, "</svg>\n"])
