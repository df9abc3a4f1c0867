"""Fewer nodes for the same logic."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import TypeVar

from mrcnic.backends.rtl.activity.netlist import Unsupported
from mrcnic.backends.rtl.activity.nodes import WORD_BITS, Kind, Node, Operand, Piece, joined

T = TypeVar("T")
_MOST_SLIGHT_PARTS = 11


def sources_first(roots: Iterable[T], sources: Callable[[T], Iterable[T]], *, loops: bool = False) -> list[T]:
    """All that the roots lead to, each after its sources and as soon after them as may be.

    With `loops`, a source that would close one is passed over.
    """
    done: dict[T, None] = {}
    for root in roots:
        path = {} if root in done else {root: iter(sources(root))}
        while path:
            last = next(reversed(path))
            source = next(
                (source for source in path[last] if source not in done and not (loops and source in path)),
                None,
            )
            if source is None:
                done[path.popitem()[0]] = None
            elif source in path:
                raise Unsupported("its logic has a loop")
            else:
                path[source] = iter(sources(source))
    return list(done)


def reduced(nodes: list[Node]) -> list[Node]:
    """Those that an output depends on. Logic comes after the logic that it reads."""
    live = [node for node in nodes if node.kind is Kind.OUTPUT]
    seen = set(live)
    for node in live:
        fresh = [source for source in dict.fromkeys(node.reads()) if source not in seen]
        seen.update(fresh)
        live += fresh
    in_order = [node for node in nodes if node in seen]
    logic = sources_first(
        (node for node in in_order if node.is_logic),
        lambda node: (source for source in node.reads() if source.is_logic),
    )
    return _inlined(_shared(logic + [node for node in in_order if not node.is_logic]))


def _shared(nodes: list[Node]) -> list[Node]:
    """Of several nodes of logic with the same text, the first serves for all."""
    firsts: dict[object, Node] = {}
    stand_ins: dict[Node | None, Node] = {}
    for node in nodes:
        node.text = [
            part
            if isinstance(part, str) or not any(piece.node in stand_ins for piece in part)
            else joined(Piece(stand_ins.get(source, source), low, width) for source, low, width in part)
            for part in node.text
        ]
        key = (node.kind, node.width, *node.text) if node.kind in (Kind.WIRE, Kind.BLOCK) else node
        if (first := firsts.setdefault(key, node)) is not node:
            stand_ins[node] = first
    return [node for node in nodes if node not in stand_ins]


def _inlined(nodes: list[Node]) -> list[Node]:
    """An expression that is read once, or is next to nothing, takes the place of its name.

    Under a condition that is false it then costs nothing.
    """
    uses = Counter(source for node in nodes for source in node.reads())
    moved: set[Node | None] = set()
    for node in nodes:
        node.text = [each for part in node.text for each in _expanded(part, moved)]
        if node.kind is Kind.WIRE:
            sources = list(node.reads())
            is_slight = node.width == len(sources) == 1 and len(node.text) <= _MOST_SLIGHT_PARTS
            if all(source.kind is not Kind.RAM for source in sources) and (
                uses[node] == 1 or not sources or (is_slight and sources[0].width <= WORD_BITS)
            ):
                moved.add(node)
    return [node for node in nodes if node not in moved]


def _expanded(part: str | Operand, moved: set[Node | None]) -> list[str | Operand]:
    if isinstance(part, str) or not any(piece.node in moved for piece in part):
        return [part]
    text: list[str | Operand] = []
    for piece, run in groupby(reversed(part)):
        node, low, width = piece
        value: list[str | Operand] = [(piece,)]
        if node in moved:
            assert node
            # A size cast gives the value that a wire of that width would hold.
            value = [f"{node.width}'(", *node.text, ")"]
            if width < node.width:
                value = [f"{width}'({{", *value, f"}} >> {low})"]
        times = len(list(run))
        text += [", ", *value] if times == 1 else [f", {{{times}{{", *value, "}}"]
    first = text[0]
    assert isinstance(first, str)
    return ["{" + first.removeprefix(", "), *text[1:], "}"]
