"""One lane, from the engine's descriptors and the memory to its ports."""

from collections.abc import Sequence

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import connect, flipped

from mrcnic_hw.abi.commands import EV, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.assembly import Assembly, Surroundings, receive_side
from mrcnic_hw.lanes.discards import Discards
from mrcnic_hw.lanes.format import Format
from mrcnic_hw.lanes.receive import ReceiveLane
from mrcnic_hw.lanes.sharing import Merger, Splitter
from mrcnic_hw.lanes.transmit import TransmitLane
from mrcnic_hw.link.edge import Edge
from mrcnic_hw.link.port import Port
from mrcnic_hw.messages import argument


class Lane(Assembly):
    """The engine is joined to `transmit`, `receive` and `discards`."""

    def __init__(self, config: NicConfig, formats: Sequence[Format], number: int) -> None:
        super().__init__(config)
        self.number, self.ports = number, config.lanes[number]
        self.own = slice(self.ports.start, self.ports.stop)
        self.transmit = self.add(f"transmit{number}", TransmitLane(config, formats, number), self._takes)
        self.receive = self.add(f"receive{number}", ReceiveLane(config, formats, number))
        self.discards = self.add(f"discards{number}", Discards(config))
        if len(self.ports) > 1:
            self._splitter = self.add(f"splitter{number}", Splitter(config, len(self.ports)))
            self._merger = self.add(f"merger{number}", Merger(config, len(self.ports)))
        self._edge, self._links = Edge(config, number), [Port(config, port) for port in self.ports]
        for part in (self._edge, *self._links):
            self.blocks |= part.blocks

    def _takes(self, command: data.View) -> Value:
        own_ev = command.op.matches(Op.SET_EV, Op.SET_ROUTE) & argument(command, EV).port.matches(*self.ports)
        return receive_side()(command) | own_ev

    def join(self, m: Module, around: Surroundings, nic: wiring.Component) -> None:
        """To those of the `nic`'s buses and ports that are this lane's."""
        transmit, receive = self.transmit, self.receive
        halves: list[wiring.Component] = [transmit, receive]
        for half in halves:
            m.d.comb += [getattr(half, name).eq(getattr(around.registers, name)) for name in half.registers]
            m.d.comb += half.time.eq(around.time)
        m.d.comb += transmit.paused.eq(Cat(around.paused[port] for port in self.ports))
        connect(m, self.discards.verdicts, receive.verdicts)
        connect(m, transmit.memory, flipped(nic.m_axi[self.number]).read)
        connect(m, receive.memory, flipped(nic.m_axi[self.number]).write)

        sent, received = self._edge.join(m, around, nic, transmit, receive)
        outgoing, incoming, room = [sent], [received], 1
        if len(self.ports) > 1:
            splitter, merger = self._splitter, self._merger
            connect(m, transmit.started, splitter.started)
            connect(m, sent, splitter.frames)
            connect(m, merger.frames, received)
            connect(m, merger.ended, receive.ended)
            m.d.comb += transmit.backed_up.eq(splitter.room == 0)
            # A flood of replies keeps the ports' queues full, and requests must still reach the lane.
            room = splitter.room | transmit.flooded.replicate(len(self.ports))
            outgoing, incoming = splitter.ports, merger.ports
        m.d.comb += around.room[self.own].eq(Mux(transmit.room, room, 0))
        for link, source, sink in zip(self._links, outgoing, incoming, strict=True):
            link.chain(m, nic, source, sink)
            link.join(m, around, receive.pausing)
