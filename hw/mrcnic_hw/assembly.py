"""The parts that a NIC is put together from: the host side, the engine, each transport and each lane."""

from collections.abc import Callable
from typing import TypeVar

from amaranth.hdl import Signal, Value
from amaranth.lib import data, wiring

from mrcnic_hw.abi.commands import QP_CONTEXT, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.units import PRIORITIES
from mrcnic_hw.in_band import OVERHEAD_BITS
from mrcnic_hw.messages import argument

Concern = Callable[[data.View], Value]
"""Tells from a command whether a block takes it."""
Block = TypeVar("Block", bound=wiring.Component)


def only(*ops: Op) -> Concern:
    return lambda command: command.op.matches(*ops)


def send_side(*ops: Op) -> Concern:
    """Those, and a `SET_QP` of the send side."""
    return lambda command: _sets(command, "send_side") | command.op.matches(*ops)


def receive_side(*ops: Op) -> Concern:
    """Those, and a `SET_QP` of the receive side."""
    return lambda command: _sets(command, "receive_side") | command.op.matches(*ops)


def _sets(command: data.View, side: str) -> Value:
    return (command.op == Op.SET_QP) & argument(command, QP_CONTEXT)[side]


class Surroundings:
    """What any block may be given. A mask has a bit for each port. The lanes drive the last three."""

    def __init__(
        self, config: NicConfig, registers: wiring.PureInterface, time: Value, link_up: Value
    ) -> None:
        self.registers, self.time, self.link_up = registers, time, link_up
        self.usable = link_up & ~registers.links.stalled & ~registers.fabric.denied_ports
        self.stalled = registers.links.stalled
        self.room = Signal(config.ports, name="room")
        """The port's lane would take a request."""
        self.paused = Signal(data.ArrayLayout(PRIORITIES, config.ports), name="paused")
        self.overhead = Signal(OVERHEAD_BITS, name="overhead")
        """What a window counts of a write in band, beside its payload. That transport drives it."""


class Assembly:
    """Blocks that belong together. It is no module: the NIC makes each block a submodule of its own.

    The NIC also gathers every block's `busy`, and its `taps` and `count` if it has them, and delivers its
    commands. The assembly joins all else, by name.
    """

    def __init__(self, config: NicConfig) -> None:
        self.config = config
        self.blocks: dict[str, wiring.Component] = {}
        self.concerns: dict[str, Concern] = {}

    def add(self, name: str, block: Block, takes: Concern | None = None) -> Block:
        """With `takes`, the block has a stream `command`. The taps of a cycle are read in this order."""
        if self.blocks.setdefault(name, block) is not block:
            raise ValueError(f"two blocks are named {name}")
        if takes:
            self.concerns[name] = takes
        return block
