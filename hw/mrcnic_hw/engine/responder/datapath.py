"""The registers, RAMs and shared steps that the responder's handlers work with."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from amaranth.hdl import Module, Signal, Value, ValueLike
from amaranth.lib import data, wiring
from amaranth.utils import exact_log2

from mrcnic_hw.abi.config import WORD_PSNS, NicConfig
from mrcnic_hw.engine.responder.recent_words import RecentWords
from mrcnic_hw.engine.responder.tracking import Blocks, Kept
from mrcnic_hw.engine.responding import Judging
from mrcnic_hw.lib.block_map import BlockMap
from mrcnic_hw.lib.owner import Owner


class Datapath(Judging):
    """A step that uses `change` and `go` can stand in a state of the machine, or in a quick handler."""

    def __init__(
        self, m: Module, config: NicConfig, owner: Owner, block: wiring.Component, table: BlockMap, kept: Kept
    ) -> None:
        super().__init__(m, config, owner, block)
        self._owner, self.is_quick = owner, False
        self.blocks = Blocks(m, config, table, kept, self.qp, self.state)
        self.next_settings = owner.next_settings
        self.recent = RecentWords(m, config, table, self.qp) if config.pipelined else None
        self.packets, self.messages = (
            Signal(range(-1, WORD_PSNS + 1), name=name, reset_less=True)
            for name in ("passed_packets", "passed_messages")
        )
        """How far the cumulative ACK and the MSN move next, each through its one adder."""
        self.place = Signal(exact_log2(config.mpr) + 1, name="place", reset_less=True)
        """The low bits of the PSN that is looked at next: the one after those packets, or one for a SACK."""

    @property
    def mpr(self) -> Value:
        """What it advertises. It is at most the setting `receive_mpr`."""
        return self.settings.receive_mpr

    def size_of(self, packet: data.View) -> Value:
        """What congestion control counts of it."""
        raise NotImplementedError

    @contextmanager
    def in_quick_handler(self) -> Iterator[None]:
        self.is_quick = True
        yield
        self.is_quick = False

    @property
    def changed(self) -> Any:
        """The row that the statements given to `change` assign."""
        return self._owner.updated if self.is_quick else self.state

    def change(self, *statements: Any, **fields: ValueLike) -> None:
        assigned = [self.changed[name].eq(value) for name, value in fields.items()]
        self.m.d["comb" if self.is_quick else "sync"] += [*statements, *assigned]

    def go(self, state: str) -> None:
        """Unlike `m.next`, this cannot be taken back by a later call."""
        if not self.is_quick:
            self.m.next = state
        elif state != "IDLE":
            self._owner.divert(self.m, state)
