"""One lane, from the engine's descriptors and the memory to its ports."""

from amaranth.hdl import Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import connect, flipped

from mrcnic_hw.abi.commands import EV, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.assembly import Assembly, Surroundings, receive_side
from mrcnic_hw.lanes.discards import Discards
from mrcnic_hw.lanes.receive import ReceiveLane
from mrcnic_hw.lanes.sharing import Merger, Splitter
from mrcnic_hw.lanes.transmit import TransmitLane
from mrcnic_hw.link.core import Edge
from mrcnic_hw.link.outlet import Outlet
from mrcnic_hw.link.pfc import PauseIn, PauseOut
from mrcnic_hw.messages import argument


class Lane(Assembly):
    """The engine is joined to `transmit`, `receive` and `discards`."""

    def __init__(self, config: NicConfig, number: int) -> None:
        super().__init__(config)
        self.number, self.ports = number, config.lanes[number]
        self.own = slice(self.ports.start, self.ports.stop)
        self.transmit = self.add(f"transmit{number}", TransmitLane(config, number), self._takes)
        self.receive = self.add(f"receive{number}", ReceiveLane(config, number))
        self.discards = self.add(f"discards{number}", Discards(config))
        if len(self.ports) > 1:
            self._splitter = self.add(f"splitter{number}", Splitter(config, len(self.ports)))
            self._merger = self.add(f"merger{number}", Merger(config, len(self.ports)))
        self._edge = self.add(f"edge{number}", Edge(config, number))
        self._outlets = {
            port: self.add(f"outlet{port}", Outlet(config.data_bits, port)) for port in self.ports
        }
        # The pauses come last, so that every tap of their cycle saw them as they were.
        self._pauses = {
            port: (
                self.add(f"pause_out{port}", PauseOut(config.data_bits, port)),
                self.add(f"pause_in{port}", PauseIn(config.data_bits, port)),
            )
            for port in self.ports
            if config.roce
        }

    def _takes(self, command: data.View) -> Value:
        own_ev = (command.op == Op.SET_EV) & argument(command, EV).port.matches(*self.ports)
        return receive_side()(command) | own_ev

    def join(self, m: Module, around: Surroundings, nic: wiring.Component) -> None:
        """To those of the `nic`'s buses and ports that are this lane's."""
        transmit, receive, edge, first = self.transmit, self.receive, self._edge, self.ports[0]
        self._give_registers(m, around)
        connect(m, self.discards.verdicts, receive.verdicts)
        connect(m, transmit.memory, flipped(nic.m_axi[self.number]).read)
        connect(m, receive.memory, flipped(nic.m_axi[self.number]).write)
        connect(m, transmit.frames, edge.from_lane)
        connect(m, edge.to_lane, receive.frames)
        m.d.comb += receive.member.eq(edge.member)
        if self.config.passthrough_bytes:
            m.d.comb += [edge.judged.eq(receive.count.rx_frames), edge.foreign.eq(receive.count.rx_foreign)]
            connect(m, flipped(nic.s_axis_pass[first]), edge.from_host)
            connect(m, edge.to_host, flipped(nic.m_axis_pass[first]))

        outgoing, incoming, room = [edge.outgoing], [edge.incoming], 1
        if len(self.ports) > 1:
            splitter, merger = self._splitter, self._merger
            connect(m, transmit.started, splitter.started)
            connect(m, edge.outgoing, splitter.frames)
            connect(m, merger.frames, edge.incoming)
            connect(m, merger.ended, receive.ended)
            m.d.comb += transmit.backed_up.eq(splitter.room == 0)
            # A flood of replies keeps the ports' queues full, and requests must still reach the lane.
            room = splitter.room | transmit.flooded.replicate(len(self.ports))
            outgoing, incoming = splitter.ports, merger.ports
        m.d.comb += around.room[self.own].eq(Mux(transmit.room, room, 0))
        for port, source, sink in zip(self.ports, outgoing, incoming, strict=True):
            outlet, received = self._outlets[port], nic.s_axis[port]
            m.d.comb += [
                outlet.stall.eq(around.registers.stall),
                outlet.time.eq(around.time),
                outlet.carrier.eq(around.link_up[port]),
                around.stalled[port].eq(outlet.stalled),
            ]
            if self._pauses:
                pause_out, pause_in = self._pauses[port]
                connect(m, source, pause_out.i)
                source = pause_out.o
                m.d.comb += [
                    *(block.pfc.eq(around.registers.pfc) for block in (pause_in, pause_out)),
                    *(block.time.eq(around.time) for block in (pause_in, pause_out)),
                    pause_out.pfc_quanta.eq(around.registers.pfc_quanta),
                    pause_out.address.eq(around.registers.address),
                    pause_out.crowded.eq(receive.pausing),
                    pause_in.beat.eq(received.payload),
                    pause_in.taken.eq(received.valid & received.ready),
                    pause_in.carrier.eq(around.link_up[port]),
                    around.paused[port].eq(pause_in.paused),
                    transmit.paused[port - first].eq(pause_in.paused),
                ]
            connect(m, source, outlet.i)
            connect(m, outlet.o, flipped(nic.m_axis[port]))
            connect(m, flipped(received), sink)

    def _give_registers(self, m: Module, around: Surroundings) -> None:
        registers, transmit = around.registers, self.transmit
        for half in (transmit, self.receive):
            m.d.comb += [half.control.eq(registers.control), half.dscp.eq(registers.dscp)]
            m.d.comb += [half.address.eq(registers.address), half.time.eq(around.time)]
        m.d.comb += [
            transmit.fabric.eq(registers.fabric),
            transmit.backlog.eq(registers.backlog),
            self.receive.flow_control.eq(registers.flow_control),
            self._edge.vlan.eq(registers.vlan),
        ]
        if self.config.roce:
            m.d.comb += [transmit.roce.eq(registers.roce), transmit.qp_transport.eq(registers.qp_transport)]
