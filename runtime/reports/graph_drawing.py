"""A plan's graph as SVG, with one row for each operation, in the manner of a commit graph.

A tensor holds a lane from the row that writes it to the last row that reads it. The drawing is therefore as tall as
the table beside it and only as wide as the most tensors alive at once, which keeps hundreds of operations readable.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping

from ...protocol.graph import Subgraph

ROW_HEIGHT = 22
_LANE_WIDTH = 12
_MOST_WIDTH = 180
_MARGIN = 12


def draw_graph(graph: Subgraph, rows: Mapping[int, int], colours: Mapping[int, str], height: int) -> tuple[str, int]:
    """The drawing and its width. `rows` and `colours` (class names) are by operation index; `height` is in rows."""
    writer = {tensor: operation.index for operation in graph.operations for tensor in operation.outputs}
    parents: dict[int, set[int]] = defaultdict(set)
    last_row: dict[int, int] = {}
    for operation in graph.operations:
        for parent in {writer.get(tensor, operation.index) for tensor in operation.reads} - {operation.index}:
            parents[operation.index].add(parent)
            last_row[parent] = max(last_row.get(parent, 0), rows[operation.index])

    lanes: dict[int, int] = {}
    free: list[int] = []
    count = 0
    for index in sorted(set(writer.values()), key=rows.__getitem__):
        for parent in parents[index]:
            if last_row[parent] == rows[index]:
                heapq.heappush(free, lanes[parent])
        if not free:
            free, count = [count], count + 1
        lanes[index] = heapq.heappop(free) if index in last_row else free[0]

    spacing = min(_LANE_WIDTH, _MOST_WIDTH / max(count, 1))

    def point(index: int) -> tuple[float, float]:
        return round(_MARGIN + lanes[index] * spacing, 1), (rows[index] + 0.5) * ROW_HEIGHT

    edges, dots = [], []
    for index in lanes:
        x, y = point(index)
        for parent in sorted(parents[index]):
            from_x, from_y = point(parent)
            crossing = ' class="crossing"' if colours[parent] != colours[index] else ""
            edges.append(f'<path{crossing} d="M{from_x} {from_y}V{y - ROW_HEIGHT * 0.6:.1f}Q{from_x} {y} {x} {y}"/>')
        dots.append(f'<circle class="{colours[index]}" cx="{x}" cy="{y}" r="4"/>')
    width = round(2 * _MARGIN + max(count - 1, 0) * spacing)
    size = f'width="{width}" height="{height * ROW_HEIGHT}"'
    return f'<svg class="graph" {size} role="img" aria-label="The graph">{"".join(edges + dots)}</svg>', width
