"""Gathering nodes into groups, each of which is evaluated or passed over as one."""

from collections import defaultdict
from dataclasses import dataclass

from mrcnic.backends.rtl.activity.nodes import Kind, Node
from mrcnic.backends.rtl.activity.reduction import sources_first

_MOST_SHARED_COST = 40
"""A register that costs more than this when it holds its value is not woken for the sake of others."""


@dataclass(eq=False)
class Group:
    kind: Kind
    """`REGISTER` or `RAM` if it acts at the clock's edge, or else `WIRE`."""
    nodes: list[Node]
    """In the order of their evaluation."""

    def inputs(self) -> dict[Node, None]:
        own = {node for node in self.nodes if node.is_logic}
        return {source: None for node in self.nodes for source in node.reads() if source not in own}

    def outside_inputs(self) -> frozenset[Node]:
        return frozenset(self.inputs()).difference(self.nodes)


def grouped(nodes: list[Node]) -> tuple[list[Group], list[Group]]:
    """The clocked groups, and those of logic, each in the order of evaluation.

    Logic comes after what it reads. A RAM comes after all that reads it, and so does a register if it can.
    """
    grouping = _Grouping([node for node in nodes if node.kind is not Kind.INPUT])
    before = None
    while before != (before := len(grouping.distinct())):
        grouping.join_sole_readers()
        grouping.join_twins()
    grouping.join_neighbours()
    return grouping.finish()


class _Grouping:
    """No join makes a loop among the groups of logic."""

    def __init__(self, nodes: list[Node]) -> None:
        self._places = {node: place for place, node in enumerate(nodes)}
        self._groups = {node: Group(Kind.WIRE if node.is_logic else node.kind, [node]) for node in nodes}
        self._readers: dict[Node, dict[Node, None]] = defaultdict(dict)
        for node in nodes:
            for source in node.reads():
                self._readers[source][node] = None

    def distinct(self) -> list[Group]:
        return list(dict.fromkeys(self._groups.values()))

    def join_sole_readers(self) -> None:
        """Logic that only one group reads becomes part of it, unless it reads a RAM."""
        for group in reversed(self._in_order()):
            if (
                group.kind is Kind.WIRE
                and len(users := self._users(group)) == 1
                and all(node.kind is not Kind.OUTPUT for node in group.nodes)
                and all(source.kind is not Kind.RAM for source in group.inputs())
            ):
                self._join(users[0], group)

    def join_twins(self) -> None:
        """Groups with the same inputs always wake together."""
        firsts: dict[object, Group] = {}
        for group, inputs in [(group, group.outside_inputs()) for group in self.distinct()]:
            if (first := firsts.setdefault((group.kind, inputs), group)) is not group:
                self._join(first, group)

    def join_neighbours(self) -> None:
        """Cheap registers of one module that share half of their inputs."""
        modules: dict[str, dict[Group, frozenset[Node]]] = defaultdict(dict)
        for group in self.distinct():
            if group.kind is Kind.REGISTER and sum(map(_idle_cost, group.nodes)) <= _MOST_SHARED_COST:
                own, mates = group.outside_inputs(), modules[group.nodes[0].module]
                shares = {mate: len(own & its) / max(len(own | its), 1) for mate, its in mates.items()}
                if (best := max(shares, key=shares.__getitem__, default=None)) and shares[best] >= 0.5:
                    self._join(best, group)
                    mates[best] |= own
                else:
                    mates[group] = own

    def finish(self) -> tuple[list[Group], list[Group]]:
        groups = self._in_order()
        for group in groups:
            group.nodes.sort(key=self._places.__getitem__)
            self._put_readers_first(group)
        clocked = [group for group in groups if group.kind is not Kind.WIRE]
        readers = {
            each: [user for user in self._users(each) if user.kind is not Kind.WIRE] for each in clocked
        }
        clocked = sources_first(clocked, readers.__getitem__, loops=True)
        for ram in [group for group in clocked if group.kind is Kind.RAM]:
            place = max(map(clocked.index, [ram, *readers[ram]]))
            clocked.remove(ram)
            clocked.insert(place, ram)
        return clocked, [group for group in groups if group.kind is Kind.WIRE]

    def _put_readers_first(self, group: Group) -> None:
        state = dict.fromkeys(node for node in group.nodes if not node.is_logic)
        group.nodes = [node for node in group.nodes if node.is_logic] + sources_first(
            state, lambda node: (reader for reader in self._readers[node] if reader in state), loops=True
        )

    def _users(self, group: Group) -> list[Group]:
        users = (self._groups[reader] for node in group.nodes for reader in self._readers[node])
        return [user for user in dict.fromkeys(users) if user is not group]

    def _join(self, kept: Group, other: Group) -> None:
        kept.nodes += other.nodes
        self._groups.update(dict.fromkeys(other.nodes, kept))

    def _in_order(self) -> list[Group]:
        """As near to that of the source as may be, since neighbours there tend to be busy together."""
        return sources_first(
            sorted(self.distinct(), key=lambda group: max(node.number for node in group.nodes)),
            lambda group: (self._groups[source] for source in group.inputs() if source.is_logic),
        )


def _idle_cost(node: Node) -> int:
    """About how many words it reads when none of its conditions holds."""
    cost, nested = 0, False
    for part in node.text:
        if not isinstance(part, str):
            cost += 0 if nested else sum(1 + piece.width // 64 for piece in part if piece.node)
        elif "\n" in part:
            nested = part.rpartition("\n")[2].startswith(" " * 5)
    return cost
