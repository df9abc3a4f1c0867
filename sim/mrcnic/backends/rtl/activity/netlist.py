"""Reading the Verilog of an export into nodes. Ports, and wires that only rename bits, leave no trace."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count, pairwise
from operator import itemgetter

from mrcnic.backends.rtl.activity.nodes import ASSIGNED, TARGET, Kind, Node, Operand, Piece, joined
from mrcnic_hw.export import Export
from mrcnic_hw.export.tidy import MODULE

_NAME = r"\\\S+ |[A-Za-z_][\w$]*"
_CONSTANT = r"\d+'[hdb][0-9a-f]+"
_BITS = rf"({_NAME})(?:\[(\d+)(?::(\d+))?\])?"
_ATOM = re.compile(rf"({_CONSTANT})|{_BITS}")
_ONE = rf"(?:{_CONSTANT}|(?:{_NAME})(?:\[[\d:]+\])?)"
_OPERAND = rf"{_ONE}|\{{ (?:{_ONE}, )*{_ONE} \}}"
_IS_OPERAND = re.compile(_OPERAND).fullmatch
_WORDS = r"\b(?:begin|end|if|else|casez|endcase|default)\b|\$signed|\d+'[hdb][\w?]+"
_TOKEN = re.compile(rf"{_WORDS}|(?<![\w$])({_OPERAND})")
_HEADER = re.compile(rf"module ({_NAME})\(.*?\);\n", re.S)
_ITEM = re.compile(
    rf"  (?:wire|reg)(?P<signed> signed)?(?: \[(?P<top>\d+):0\])? (?P<declared>{_NAME})"
    r"(?: \[(?P<last>\d+):0\]| = \S+)?;\n"
    rf"|  assign (?P<assigned>{_OPERAND}) = (?P<value>.*);\n"
    rf"|  (?P<direction>input|output)(?: signed)?(?: \[\d+:0\])? (?P<port>{_NAME});\n"
    r"|  always @(?P<event>\*|\(posedge clk\))"
    r"(?: begin\n(?P<body>(?:    .*\n)*)  end\n|\n(?P<bare>(?:    .*\n)+))"
    rf"|  (?P<module>{_NAME}) (?:{_NAME}) \(\n(?P<joints>(?:    .*\n)*)  \);\n"
    r"|  initial _start = 0;\n|  \(\* .* \*\)\n|endmodule"
)
_JOINT = re.compile(rf"^    \.({_NAME})\((.+)\),?$", re.M)
_ASSIGNMENT = re.compile(r"(?<=    )(?!if |end |casez )(\S.*?) <?= (.*);$", re.M)
_RESET = re.compile(rf"^    if \(rst\) begin\n      ({_NAME}) <= ({_CONSTANT});\n    end\n\Z", re.M)
_NOTHING = re.compile(r"/\* empty \*/|    if \(_start\) begin end\n")


class Unsupported(Exception):
    """The design has something that cannot be given a place in one pass, such as a loop or a second clock."""


@dataclass(eq=False, slots=True)
class _Net:
    width: int
    signed: bool
    ram: Node | None = None
    drivers: list[tuple[int, int, "_Net | Node | None", int]] = field(default_factory=list)
    """The lowest bit and the width of each driven range, and the source and its lowest bit or value."""


_Range = tuple[_Net | Node | None, int, int]
"""As a `Piece`, but perhaps of a net."""


def read_netlist(design: Export, ports: dict[str, str]) -> list[Node]:
    """Its inputs and outputs come first, named as `ports` says."""
    return _Reader(design).read(ports)


class _Reader:
    def __init__(self, design: Export) -> None:
        headers = ((_HEADER.match(text), text) for text in MODULE.findall(design.verilog))
        self._modules = {header[1]: text[header.end() :] for header, text in headers if header}
        self._top = design.name
        self._numbers = count()
        self._texts: list[tuple[Node, str, dict[str, _Net]]] = []
        self._written: Counter[Node] = Counter()
        self._nets: list[_Net] = []

    def read(self, ports: dict[str, str]) -> list[Node]:
        nets, outputs = self._instance(self._top)
        pins = []
        for name, port in ports.items():
            kind = Kind.OUTPUT if name in outputs else Kind.INPUT
            pins.append(node := Node(kind, next(self._numbers), port, nets[name].width))
            if kind is Kind.INPUT:
                nets[name].drivers.append((0, node.width, node, 0))
        for net in self._nets:
            net.drivers.sort(key=itemgetter(0))
            if len(net.drivers) > 1 and any(a[0] + a[1] > b[0] for a, b in pairwise(net.drivers)):
                raise Unsupported("a bit has two drivers")
        for name, node in zip(ports, pins, strict=True):
            if node.kind is Kind.OUTPUT:
                node.text = [_operand(name, nets)]
        for node, text, scope in self._texts:
            end = 0
            for token in _TOKEN.finditer(text):
                if token[1]:
                    before, operand = text[end : token.start()], _operand(token[1], scope)
                    # No node is signed, so the text must say where a net is.
                    is_signed = token[1] in scope and scope[token[1]].signed and not scope[token[1]].ram
                    node.text += [f"{before}$signed(", operand, ")"] if is_signed else [before, operand]
                    end = token.end()
            node.text.append(text[end:])
        if any(net.ram and not self._written[net.ram] for net in self._nets):
            raise Unsupported("a RAM is never written")
        return pins + [node for node, _, _ in self._texts]

    def _instance(self, module: str) -> tuple[dict[str, _Net], set[str]]:
        if module not in self._modules:
            raise Unsupported(f"the module {module} is not in the export")
        nets: dict[str, _Net] = {}
        inputs: set[str] = set()
        outputs: set[str] = set()
        text, end, items = self._modules[module], 0, []
        while end < len(text):
            if not (item := _ITEM.match(text, end)):
                raise Unsupported(text[end:].partition("\n")[0])
            end = item.end()
            if name := item["declared"]:
                nets[name] = net = _Net(int(item["top"] or 0) + 1, bool(item["signed"]))
                if item["last"]:
                    net.ram = self._node(Kind.RAM, net.width, module)
                    net.ram.rows = int(item["last"]) + 1
            elif item["direction"]:
                (outputs if item["direction"] == "output" else inputs).add(item["port"])
            else:
                items.append(item)
        if {"clk", "rst"} & nets.keys() - inputs:
            raise Unsupported(f"{module} makes a clock or a reset of its own")
        self._nets += nets.values()
        for item in items:
            if item["assigned"]:
                self._assign(_ranges(item["assigned"], nets), item["value"], nets, module)
            elif item["event"]:
                self._block(item["body"] or item["bare"] or "", item["event"] != "*", nets, module)
            elif item["module"]:
                self._join(item["module"], item["joints"], nets)
        return nets, outputs

    def _node(self, kind: Kind, width: int, module: str) -> Node:
        number = next(self._numbers)
        return Node(kind, number, f"n{number}", width, module)

    def _assign(self, targets: list[_Range], value: str, nets: dict[str, _Net], module: str) -> None:
        if _IS_OPERAND(value):
            _drive(targets, _ranges(value, nets))
            return
        node = self._node(Kind.WIRE, sum(width for _, _, width in targets), module)
        self._texts.append((node, value, nets))
        _drive(targets, [(node, 0, node.width)])

    def _join(self, module: str, joints: str, nets: dict[str, _Net]) -> None:
        inner, outputs = self._instance(module)
        for port, value in _JOINT.findall(joints):
            if port in ("clk", "rst") and value != port:
                raise Unsupported(f"{module} has a {port} of its own")
            ends = [_ranges(port, inner), _ranges(value, nets)]
            _drive(*(reversed(ends) if port in outputs else ends))

    def _block(self, body: str, clocked: bool, nets: dict[str, _Net], module: str) -> None:
        """An `always`, which assigns one variable or some of its bits."""
        body = _NOTHING.sub("", body)
        targets = {target for target, _ in _ASSIGNMENT.findall(body)}
        if not targets:
            return
        name = next(atom[2] for atom in _ATOM.finditer(min(targets)))
        reset = None
        if clocked and (last := _RESET.search(body)) and last[1] == name:
            body, reset = body[: last.start()], last[2]
        own = re.compile(rf"(?<![\w$\\.]){re.escape(name)}(?![\w$])")
        ending = f"{ASSIGNED} end" if clocked else "end"
        body = _ASSIGNMENT.sub(lambda line: f"begin {own.sub(TARGET, line[1])} = {line[2]}; {ending}", body)
        net = nets[name]
        node = net.ram or self._node(Kind.REGISTER if clocked else Kind.BLOCK, net.width, module)
        self._texts.append((node, body, nets))
        node.reset = reset
        if net.ram:
            self._written[net.ram] += 1
            if (
                self._written[net.ram] > 1
                or not clocked
                or not all(target.startswith(f"{name}[") for target in targets)
            ):
                raise Unsupported(f"a write to {name} in {module}")
            return
        ranges = {each for target in targets for each in _ranges(target, nets)}
        if any(other is not net for other, _, _ in ranges):
            raise Unsupported(f"a block of {module} assigns more than {name}")
        end = 0
        for _, low, width in sorted(ranges, key=itemgetter(1)):
            if low + width > end:
                low, end = max(low, end), low + width
                net.drivers.append((low, end - low, node, low))


def _ranges(operand: str, nets: dict[str, _Net]) -> list[_Range]:
    ranges: list[_Range] = []
    for constant, name, top, low in reversed(_ATOM.findall(operand)):
        if constant:
            width, _, digits = constant.partition("'")
            ranges.append((None, int(digits[1:], {"h": 16, "d": 10, "b": 2}[digits[0]]), int(width)))
        elif not (net := nets.get(name)):
            raise Unsupported(f"{name} is not declared")
        elif top:
            ranges.append((net, int(low or top), int(top) - int(low or top) + 1))
        else:
            ranges.append((net.ram or net, 0, net.width))
    return ranges


def _drive(targets: list[_Range], sources: list[_Range]) -> None:
    if sum(map(itemgetter(2), targets)) != sum(map(itemgetter(2), sources)):
        raise Unsupported("the two sides of an assignment differ in width")
    remaining, left = iter(sources), 0
    for net, low, width in targets:
        assert isinstance(net, _Net)
        while width:
            if not left:
                source, start, left = next(remaining)
            part = min(width, left)
            net.drivers.append((low, part, source, start))
            start = start + part if source else start >> part
            low, width, left = low + part, width - part, left - part


def _operand(text: str, nets: dict[str, _Net]) -> Operand:
    return joined(_pieces(_ranges(text, nets)))


def _pieces(ranges: list[_Range]) -> Iterable[Piece]:
    """Follow the wiring back to the nodes. Bits that nothing drives are 0."""
    waiting = ranges[::-1]
    while waiting:
        source, low, width = waiting.pop()
        if not isinstance(source, _Net):
            yield Piece(source, low if source else low & (1 << width) - 1, width)
            continue
        drivers = source.drivers
        place = bisect_right(drivers, low, key=itemgetter(0))
        begin, length, driver, start = drivers[place - 1] if place else (0, 0, None, 0)
        if low < begin + length:
            part = min(width, begin + length - low)
            first = (driver, start + low - begin if driver else start >> low - begin, part)
        else:
            part = min(width, drivers[place][0] - low) if place < len(drivers) else width
            first = (None, 0, part)
        waiting += [(source, low + part, width - part), first] if part < width else [first]
