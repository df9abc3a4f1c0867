"""The parts that a NIC is put together from."""

from collections.abc import Callable
from typing import TypeVar

from mrcnic_hw.abi.commands import Op

from .lib.owner import Owner
from .messages import Command

Concern = Callable[[Command], bool]
"""Tells from a command whether an owner takes it."""
AnOwner = TypeVar("AnOwner", bound=Owner)


def only(*ops: Op) -> Concern:
    return lambda command: command.op in ops


def send_side(*ops: Op) -> Concern:
    """Those, and a `SET_QP` of the send side."""
    return lambda command: command.argument.send_side if command.op is Op.SET_QP else command.op in ops


def receive_side(*ops: Op) -> Concern:
    """Those, and a `SET_QP` of the receive side."""
    return lambda command: command.argument.receive_side if command.op is Op.SET_QP else command.op in ops


class Assembly:
    """Owners that belong together, by name."""

    def __init__(self) -> None:
        self.owners: dict[str, Owner] = {}
        self.concerns: dict[Owner, Concern] = {}

    def add(self, owner: AnOwner, takes: Concern | None = None) -> AnOwner:
        """A NIC that runs by itself serves its owners in this order."""
        if self.owners.setdefault(owner.name, owner) is not owner:
            raise ValueError(f"two owners are named {owner.name}")
        if takes:
            self.concerns[owner] = takes
        return owner

    def deliver(self, command: Command) -> None:
        for owner, takes in self.concerns.items():
            if takes(command):
                owner.put("command", command)
