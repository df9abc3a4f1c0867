"""The fabric as a picture, with its load, its faults, and the switches whose queues overflowed."""

from collections import defaultdict
from dataclasses import dataclass
from math import ceil
from string import digits

from mrcnic.report.chart import BLUES, COLOURS, LETTER, RED, WIDTH, colour_scale, document, label, shades
from mrcnic.report.text import escape
from mrcnic.report.view import View
from mrcnic.run.series import directions

MOST_BOXES = 32
"""In a tier. Beyond that, neighbours share one."""
LEFT, TOP, RISE, BOX_HEIGHT = 56, 46, 100, 18
ORANGE = COLOURS[1]


@dataclass(frozen=True)
class _Box:
    x: int
    y: int
    width: int
    names: tuple[str, ...]


def topology(view: View) -> tuple[str, str]:
    """The picture, and a caption that says what it joins."""
    boxes = _place(view)
    loads: dict[tuple[_Box, _Box], float] = defaultdict(float)
    faulty, overflowed = set(), set()
    lost = view.totals("trims")
    for row, (a, b) in enumerate(directions(view.network)):
        low, high = sorted((boxes[a.node], boxes[b.node]), key=lambda box: (-box.y, box.x))
        loads[low, high] = max(loads[low, high], view.mean_load[row])
        if view.faulty[row]:
            faulty.add((low, high))
        if lost[row]:
            overflowed.add(boxes[a.node])
    if drops := view.series.get("switch_drops"):
        overflowed |= {boxes[view.network.hosts + int(row)] for row in drops.values.any(axis=1).nonzero()[0]}

    width = 2.4 if len(loads) <= 100 else 1
    strokes = defaultdict(list)
    for pair, level in zip(loads, shades(list(loads.values()), 100).tolist(), strict=True):
        strokes[max(level, 1)].append(_stroke(*pair))
    parts = [
        f'<path d="{"".join(paths)}" stroke="{BLUES[level]}" stroke-width="{width}"/>'
        for level, paths in sorted(strokes.items())
    ]
    dashes = f'stroke="{RED}" stroke-width="{width}" stroke-dasharray="5 5"'
    parts.append(f'<path class="faults" d="{"".join(_stroke(*p) for p in loads if p in faulty)}" {dashes}/>')
    parts += (_draw(box, box in overflowed) for box in dict.fromkeys(boxes.values()))
    first_names = {box.y: box.names[0] for box in boxes.values()}
    parts += (label(8, y + 4, name.rstrip(digits), "start") for y, name in first_names.items())
    parts += colour_scale(WIDTH - 24, 16, 100, "% full")
    if faulty:
        parts += [f'<path d="M{LEFT} 12h25" {dashes}/>', label(LEFT + 30, 16, "has a fault", "start")]
    if overflowed:
        parts += [_draw(_Box(200, 12, 20, ("",)), True), label(216, 16, "trimmed or dropped", "start")]

    caption = "A line has the load of its busier direction, over the whole run."
    most = max(len(box.names) for box in boxes.values())
    if most > 1:
        caption += f" A box stands for up to {most} neighbours, and has the number of the first."
    if view.network.planes > 1:
        caption += f" The {view.network.planes} planes lie on top of each other."
    if len(loads) < len(view.network.links):
        caption += " A line that stands for several links shows the busiest."
    return document(WIDTH, max(first_names) + 20, "Topology", parts), caption


def _place(view: View) -> dict[int, _Box]:
    """The box of each node. Hosts are in the order of their leaves, and planes share their boxes."""
    network = view.network
    names = [f"host{host}" for host in range(network.hosts)] + [switch.name for switch in network.switches]
    order = {node: (node, node) for node in range(len(names)) if node not in network.absent_hosts}
    for a, b in reversed(directions(network)):
        if a.node < network.hosts <= b.node:
            order[a.node] = b.node, a.node
    tiers: dict[int, dict[str, None]] = defaultdict(dict)
    for node in sorted(order, key=order.__getitem__):
        tiers[view.tiers[node]][names[node]] = None
    named: dict[str, _Box] = {}
    for tier, members in tiers.items():
        size, listed = ceil(len(members) / MOST_BOXES), tuple(members)
        groups = [listed[start : start + size] for start in range(0, len(listed), size)]
        pitch = (WIDTH - 16 - LEFT) / len(groups)
        for place, group in enumerate(groups):
            x, y = round(LEFT + pitch * (place + 0.5)), TOP + RISE * (max(tiers) - tier)
            named |= dict.fromkeys(group, _Box(x, y, min(44, int(pitch) - 2), group))
    return {node: named[names[node]] for node in sorted(order)}


def _stroke(low: _Box, high: _Box) -> str:
    edge = BOX_HEIGHT // 2 * (low.y != high.y)
    return f"M{low.x} {low.y - edge}L{high.x} {high.y + edge}"


def _draw(box: _Box, overflowed: bool) -> str:
    first = box.names[0]
    number = first.removeprefix(first.rstrip(digits))
    tip = first if len(box.names) == 1 else f"{len(box.names)} from {first} to {box.names[-1]}"
    colours = (
        f'class="overflowed" fill="#fdd9a8" stroke="{ORANGE}"' if overflowed else 'fill="white" stroke="#555"'
    )
    small = 'font-size="8"' if LETTER * len(number) > box.width - 2 else ""
    return (
        f'<g><title>{escape(tip)}</title><rect x="{box.x - box.width / 2:g}" y="{box.y - BOX_HEIGHT / 2:g}" '
        f'width="{box.width}" height="{BOX_HEIGHT}" rx="3" {colours}/>'
        f"{label(box.x, box.y + 4, number, style=small)}</g>"
    )
