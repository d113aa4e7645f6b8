"""Draws a graph as a version history is drawn: a row for each node, and a lane for each result that is still needed.

Its width follows the number of live tensors, which is small even in a very deep model.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from hexopt.graph.edit import reads

ROW = 24  # pixels
_LANE = 16
_WIDEST = 320


@dataclass(frozen=True)
class Drawing:
    width: float
    height: int
    dots: list[tuple[float, float]]  # the middle of each node
    edges: list[str]  # an SVG path from each node to its readers


def draw(nodes: Sequence[ir.Node]) -> Drawing:
    """`nodes` are sorted. Edges to any others are left out."""
    rows = {node: row for row, node in enumerate(nodes)}
    readers: list[list[int]] = [[] for _ in nodes]
    for row, node in enumerate(nodes):
        for source in dict.fromkeys(value.producer() for value in reads(node)):
            if source in rows:
                readers[rows[source]].append(row)

    lanes, busy_until = [], dict[int, int]()
    for row, later in enumerate(readers):
        lanes.append(next(lane for lane in itertools.count() if busy_until.get(lane, 0) <= row))
        busy_until[lanes[-1]] = max(later, default=row)

    step = min(_LANE, _WIDEST / max(len(busy_until), 1))
    dots = [(round(_LANE / 2 + lane * step, 1), (row + 0.5) * ROW) for row, lane in enumerate(lanes)]
    edges = ["".join(_edge(dot, dots[row]) for row in later) for dot, later in zip(dots, readers, strict=True)]
    return Drawing(_LANE + len(busy_until) * step, len(nodes) * ROW, dots, edges)


def _edge(start: tuple[float, float], end: tuple[float, float]) -> str:
    """Down the producer's lane, and across within the last row."""
    (x, top), (to, bottom) = start, end
    return f"M{x} {top}V{bottom - ROW}C{x} {bottom - ROW / 3} {to} {bottom - ROW * 2 / 3} {to} {bottom}"
