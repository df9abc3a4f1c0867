"""The registers, RAMs and shared steps that the responder's handlers work with."""

from amaranth.hdl import Cat, Module, Signal, Value, ValueLike
from amaranth.lib import data, wiring
from amaranth.utils import exact_log2

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.engine.bitmap import WORD_BITS, Bitmap
from mrcnic_hw.engine.responding import Responding
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.protocol import PSN_BITS

Stashed = data.StructLayout({"psn": PSN_BITS, "immediate": 32, "length": 32})


class Datapath(Responding):
    """An immediate is stashed at least one cycle before the read whose result is used."""

    def __init__(self, m: Module, config: NicConfig, owner: Owner, block: wiring.Component) -> None:
        super().__init__(m, config, owner, block)
        m.submodules.bitmap = self.bitmap = Bitmap(config)
        m.submodules.stash = self.stash = Ram(Stashed, config.qps * config.immediates)
        self.packets, self.messages = (
            Signal(range(-1, WORD_BITS + 1), name=name) for name in ("passed_packets", "passed_messages")
        )
        """How far `move` goes. Each state drives them whether it moves or not, which keeps paths short."""
        m.d.comb += self.stash.read_address.eq(Cat(self.slot(self.state.rqmsn), self.qp))

    def slot(self, rqmsn: Value) -> Value:
        return rqmsn[: exact_log2(self.config.immediates)]

    def move(self) -> None:
        """Move the cumulative ACK and the MSN, each through its one adder."""
        state = self.state
        self.m.d.sync += state.cack_psn.eq(state.cack_psn + self.packets)
        self.m.d.sync += state.msn.eq(state.msn + self.messages)

    def complete(self, **fields: ValueLike) -> Value:
        """With the oldest immediate, even for a flush, which spares a multiplexer."""
        stashed = self.stash.read_data
        return super().complete(immediate=stashed.immediate, length=stashed.length, **fields)
