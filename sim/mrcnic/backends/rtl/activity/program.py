"""The design as one clocked block, in which a flag for each group says that one of its inputs has changed.

A cycle evaluates the flagged registers and RAMs, takes the new inputs, and evaluates the flagged logic.
Whatever changes flags its readers. Each expression is still the export's, and Verilator's to compile.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from mrcnic.backends.rtl.activity.groups import Group, grouped
from mrcnic.backends.rtl.activity.native import with_native_calls
from mrcnic.backends.rtl.activity.netlist import read_netlist
from mrcnic.backends.rtl.activity.nodes import ASSIGNED, TARGET, WORD_BITS, Kind, Node, Operand, Piece
from mrcnic.backends.rtl.activity.reduction import reduced
from mrcnic.backends.rtl.shell import SHELL, port_names
from mrcnic_hw.export import Export

_TESTED_TOGETHER = (16, 4, 1)
"""Flags are looked at in blocks of these sizes, one within the other."""


class _Flags:
    """One for each of `members`, all set at first."""

    def __init__(self, prefix: str, members: Sequence[object]) -> None:
        self.words = [f"{prefix}{number}" for number in range(-(-len(members) // WORD_BITS))]
        self.places = {
            member: (self.words[place // WORD_BITS], 1 << place % WORD_BITS)
            for place, member in enumerate(members)
        }

    def scan(self, bodies: Sequence[str], *, forward: bool) -> Iterator[str]:
        """Run the body of each flag that is set, and clear it.

        If `forward`, a body may set the flags of later ones. Otherwise it may set its own and those of
        earlier ones, for the next scan.
        """

        def tests(word: str, first: int, count: int, sizes: Sequence[int]) -> str:
            if not sizes:
                return bodies[first]
            size, *smaller = sizes
            return "".join(
                f"if (|({word} & 64'h{(1 << size) - 1 << at % WORD_BITS:x})) begin\n"
                f"{tests(word, at, size, smaller)}end\n"
                for at in range(first, min(first + count, len(bodies)), size)
            )

        for number, word in enumerate(self.words):
            run = tests(word if forward else "due", number * WORD_BITS, WORD_BITS, _TESTED_TOGETHER)
            run = f"{run}{word} = 0;" if forward else f"due = {word}; {word} = 0;\n{run}"
            yield f"if (|{word}) begin\n{run}\nend"


def scheduled_verilog(design: Export) -> str:
    """In place of `shell_verilog`, with the same ports. It takes a cycle at each edge of `clk`."""
    nodes = read_netlist(design, port_names(design))
    pins = [node for node in nodes if node.kind in (Kind.INPUT, Kind.OUTPUT)]
    return "\n".join(_Program(pins, reduced(nodes)).lines())


class _Program:
    def __init__(self, pins: list[Node], nodes: list[Node]) -> None:
        self._pins = pins
        self._nodes = list(dict.fromkeys(pins + nodes))
        self._clocked, self._logic = grouped(nodes)
        self._readers: dict[Node, list[Group]] = defaultdict(list)
        for group in self._clocked + self._logic:
            for source in group.inputs():
                self._readers[source].append(group)
        # A register that a later one reads must keep its value until all have been evaluated.
        passed: set[Node] = set()
        waiting: set[Node] = set()
        for node in (node for group in self._clocked for node in group.nodes):
            waiting |= passed.intersection(node.reads())
            if node.kind is Kind.REGISTER:
                passed.add(node)
        self._batches: list[tuple[Node, ...]] = []
        for group in self._clocked:
            registers = [node for node in group.nodes if node in waiting]
            narrow = tuple(node for node in registers if node.width <= WORD_BITS)
            self._batches += filter(None, [narrow, *((node,) for node in registers if node not in narrow)])
        """Waiting registers that take their values together."""
        self._batch_of = {node: batch for batch in self._batches for node in batch}
        self._flags = [
            _Flags("registers", self._clocked),
            _Flags("assigned", self._batches),
            _Flags("wires", self._logic),
        ]
        self._places = {member: place for flags in self._flags for member, place in flags.places.items()}

    def lines(self) -> Iterator[str]:
        ports = (
            f"{'input' if pin.kind is Kind.INPUT else 'output reg'} [{pin.width - 1}:0] {pin.name}"
            for pin in self._pins
        )
        yield f"module {SHELL}(input clk, {', '.join(ports)});"
        words = [word for flags in self._flags for word in flags.words]
        yield from (f"reg [63:0] {word} = ~64'h0;" for word in words)
        # RAMs that are declared together lie together, and `noise.h` wants their rows to be whole words.
        for node in sorted(self._nodes, key=lambda node: node.kind is Kind.RAM and node.width):
            size, name = f"reg [{node.width - 1}:0]", _name(node)
            if node.kind is Kind.RAM:
                width = node.width if node.width <= WORD_BITS else -(-node.width // 32) * 32
                yield f"reg [{width - 1}:0] {name} [{node.rows - 1}:0];"
            elif node.kind is Kind.REGISTER:
                yield f"{size} {name}, {name}_next;\ninitial {name}_next = {name};"
            elif node.kind is not Kind.OUTPUT:
                yield f"{size} {name}, {name}_next;"
        yield "reg [63:0] due;\nreg touched;\nalways @(posedge clk or negedge clk) begin"
        clocked, assigned, logic = self._flags
        yield from clocked.scan(list(map(self._group, self._clocked)), forward=False)
        yield from assigned.scan(list(map(self._take, self._batches)), forward=False)
        # No register's own text has its reset, so none tests for it in every cycle.
        yield "if (rst_held) begin"
        for node in self._nodes:
            if node.reset is not None:
                yield f"{node.name} = {node.reset}; {node.name}_next = {node.reset};"
        yield from (f"{word} = ~64'h0;" for word in clocked.words + logic.words)
        yield "end"
        yield self._take(node for node in self._pins if self._is_heeded(node))
        yield from logic.scan(list(map(self._group, self._logic)), forward=True)
        yield "end\nendmodule\n"

    def _is_heeded(self, pin: Node) -> bool:
        return pin.kind is Kind.INPUT and (pin.name == "rst" or bool(self._readers[pin]))

    def _group(self, group: Group) -> str:
        return "".join(map(self._evaluate, group.nodes))

    def _evaluate(self, node: Node) -> str:
        parts = (part if isinstance(part, str) else _operand(part) for part in node.text)
        text = with_native_calls(node, "".join(parts))
        if node.kind is Kind.RAM:
            return text.replace(TARGET, node.name).replace(ASSIGNED, self._wake(self._readers[node]))
        if node.is_logic:
            target = f"{node.name}_next" if self._readers[node] else node.name
            text = text.replace(TARGET, target) if node.kind is Kind.BLOCK else f"{target} = {text};\n"
            return text + self._take([node]) if self._readers[node] else text
        text = text.replace(TARGET, f"{node.name}_next")
        if batch := self._batch_of.get(node):
            return text.replace(ASSIGNED, self._wake([batch]))
        if text.count(ASSIGNED) == 1:
            return text.replace(ASSIGNED, self._take([node]))
        if node.width <= WORD_BITS:
            return text.replace(ASSIGNED, "") + self._take([node])
        return f"touched = 0;\n{text.replace(ASSIGNED, 'touched = 1;')}if (touched) {self._take([node])}"

    def _take(self, nodes: Iterable[Node]) -> str:
        """Give each its next value, and wake its readers if that is a change."""
        text = ""
        for node in nodes:
            name, value = _name(node), node.name if node.kind is Kind.INPUT else f"{node.name}_next"
            text += f"if ({name} != {value}) begin {name} = {value}; {self._wake(self._readers[node])} end\n"
        return text

    def _wake(self, members: Iterable[object]) -> str:
        masks: dict[str, int] = defaultdict(int)
        for word, bit in map(self._places.__getitem__, members):
            masks[word] |= bit
        return " ".join(f"{word} = {word} | 64'h{mask:x};" for word, mask in masks.items())


def _name(node: Node) -> str:
    return f"{node.name}_held" if node.kind is Kind.INPUT else node.name


def _operand(operand: Operand) -> str:
    runs = [(_piece(piece), len(list(run))) for piece, run in groupby(reversed(operand))]
    parts = [text if times == 1 else f"{{{times}{{{text}}}}}" for text, times in runs]
    return parts[0] if len(parts) == 1 else f"{{{', '.join(parts)}}}"


def _piece(piece: Piece) -> str:
    node, low, width = piece
    if not node:
        return f"{width}'h{low:x}"
    return _name(node) if width == node.width else f"{_name(node)}[{low + width - 1}:{low}]"
