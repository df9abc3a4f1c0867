"""The parts that a NIC is put together from."""

from collections.abc import Callable
from typing import TypeVar

from mrcnic_hw.abi.commands import Op

from .lib.owner import Owner, Queue
from .messages import Command

Takes = Callable[[Command], object]
Concern = dict[Op, Takes]
"""The kinds of command that an owner may take, each with what tells whether it takes one."""
_NOBODY: list[tuple[Queue, Takes]] = []
AnOwner = TypeVar("AnOwner", bound=Owner)


def only(*ops: Op) -> Concern:
    return dict.fromkeys(ops, bool)


def _sets_send_side(command: Command) -> int:
    return command.argument.send_side


def _sets_receive_side(command: Command) -> int:
    return command.argument.receive_side


def send_side(*ops: Op) -> Concern:
    """Those, and a `SET_QP` of the send side."""
    return only(*ops) | {Op.SET_QP: _sets_send_side}


def receive_side(*ops: Op) -> Concern:
    """Those, and a `SET_QP` of the receive side."""
    return only(*ops) | {Op.SET_QP: _sets_receive_side}


class Assembly:
    """Owners that belong together, by name."""

    def __init__(self) -> None:
        self.owners: dict[str, Owner] = {}
        self._concerned: dict[Op, list[tuple[Queue, Takes]]] = {}

    def add(self, owner: AnOwner, takes: Concern | None = None) -> AnOwner:
        """A NIC that runs by itself serves its owners in this order."""
        if self.owners.setdefault(owner.name, owner) is not owner:
            raise ValueError(f"two owners are named {owner.name}")
        for op, each in (takes or {}).items():
            self._concerned.setdefault(op, []).append((owner.inputs["command"][0], each))
        return owner

    def deliver(self, command: Command) -> None:
        for commands, takes in self._concerned.get(command.op, _NOBODY):
            if takes(command):
                commands.append(command)
