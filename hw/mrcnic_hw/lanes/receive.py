"""The receiving half of a lane."""

from collections.abc import Sequence

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.descriptors import parsed_packet, verdict, with_telemetry
from mrcnic_hw.lanes.buffer import ReceiveBuffer
from mrcnic_hw.lanes.describer import Describer
from mrcnic_hw.lanes.format import Format, crc_low_first, own_registers
from mrcnic_hw.lanes.screen import Finding, Screen
from mrcnic_hw.lanes.wire.forms import Forms
from mrcnic_hw.lanes.wire.parser import FrameParser
from mrcnic_hw.lanes.writer import PayloadWriter
from mrcnic_hw.lib.axi import AxiWrite, Beat
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import TIME_BITS, counters, register_inputs
from mrcnic_hw.protocol import Operation

_COUNTERS = ("rx_frames", "rx_foreign", "rx_malformed", "rx_bad_icrc", "rx_overrun", "rx_mac_errors")
_PIPELINE_FRAMES = 6
"""The cycles from a last beat to its tap."""
_HEADROOM_SHARE = 16


def packet_depth(config: NicConfig) -> int:
    """Of two packets, one waits while the other is parsed."""
    return config.lane_packets if config.lane_packets > 2 else 1


class ReceiveLane(wiring.Component):
    """Check each frame, describe it to the engine, and hold its payload until the verdict.

    It takes a beat in every cycle, and offers a packet 8 cycles after its last beat, or 7 if `packet_depth`
    is 1. A packet that finds that queue full is an overrun. One that finds the buffer full has `no_buffer`.

    Members
    -------
    control, dscp, address : In
        The registers, and the formats'. `control.enabled` is read with the tap, the rest as the frame passes.
    flow_control : In
        Its `crowded_bytes` is held against the whole rows that the payloads take in the buffer.
    time : In
    frames : In(stream.Signature(Beat))
    member, bad : In
        With a last beat: the frame is on the NIC's VLAN; the MAC found it bad.
    telemetry : In, only if the NIC knows CSIG
        With a last beat: what its tag gives a SACK to echo.
    ended : In
        The port of each frame, within five cycles of its last beat. Left open where the lane has one.
    packets, port : Out
        A stream of `parsed_packet`, and the port of the one that it offers.
    brimming : Out
        The packets that wait and the frames that have just ended are about to outgrow the queue.
    verdicts : In(stream.Signature(verdict))
        One for each packet that is `held`, in order.
    written : Out(stream.Signature(1))
        One for each packet placed, in order: whether the memory refused a burst.
    memory : Out(AxiWrite)
    pausing : Out
        From when the lane is crowded, or half full of packets, until half of that is left.
    count : Out, one member per counter
    busy : Out
    """

    def __init__(self, config: NicConfig, formats: Sequence[Format], lane: int = 0) -> None:
        self._config, self._formats = config, formats
        self.registers = register_inputs("control", "dscp", "address", "flow_control")
        self.registers |= own_registers(formats)
        record = {"overrun": 1, "no_buffer": 1, "crowded": 1, "time": TIME_BITS}
        self.taps = {f"receive{port}": Tap.of(record) for port in config.lanes[lane]}
        super().__init__(
            {
                **self.registers,
                "time": In(TIME_BITS),
                "frames": In(stream.Signature(Beat(config.data_bits))),
                "member": In(1, init=1),
                "bad": In(1),
                **{name: In(bits) for name, bits in with_telemetry(config).items()},
                "ended": In(stream.Signature(config.lane_port)),
                "packets": Out(stream.Signature(parsed_packet(config))),
                "port": Out(config.lane_port),
                "brimming": Out(1),
                "pausing": Out(1),
                "verdicts": In(stream.Signature(verdict(config))),
                "written": Out(stream.Signature(1)),
                "memory": Out(AxiWrite(config.address_bits, config.data_bits)),
                "count": counters(*_COUNTERS),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, forms = self._config, Forms(self._formats)
        m.submodules.parser = parser = FrameParser(config.data_bits, forms)
        m.submodules.screen = screen = Screen(config, forms)
        m.submodules.describer = describer = Describer(config.data_bits, self._formats, parsed_packet(config))
        rows = config.lane_bytes // config.data_bytes
        overlapping = forms.payload_in_first_beat(config.data_bits)
        m.submodules.buffer = buffer = ReceiveBuffer(config.data_bits, rows, overlapping=overlapping)
        m.submodules.writer = writer = PayloadWriter(config)
        arrival = data.StructLayout({"packet": parsed_packet(config), "port": config.lane_port})
        m.submodules.packets = packets = Fifo(arrival, packet_depth(config))
        wiring.connect(m, parser.early, screen.beat)
        wiring.connect(m, parser.late, describer.beat)
        wiring.connect(m, writer.memory, wiring.flipped(self.memory))
        m.d.comb += [
            *forward(self.frames, parser.frames),
            screen.dscp.eq(self.dscp),
            screen.address.eq(self.address),
            *(parser.udp_ports[number].eq(each.udp_port(self)) for number, each in enumerate(self._formats)),
            parser.mac.eq(self.address.mac),
            parser.member.eq(self.member),
            screen.intact.eq(parser.intact),
            describer.row.eq(parser.row),
            packets.i.payload.eq(Cat(describer.packet, self.ended.payload)),
            self.ended.ready.eq(screen.done),
            buffer.write.eq(parser.row_valid),
            buffer.write_data.eq(parser.row),
            buffer.read.eq(writer.read),
            writer.read_data.eq(buffer.read_data),
            Cat(self.packets.payload, self.port).eq(packets.o.payload),
            self.packets.valid.eq(packets.o.valid),
            packets.o.ready.eq(self.packets.ready),
            *forward(self.verdicts, writer.verdicts),
            *forward(writer.written, self.written),
            self.busy.eq(parser.busy | screen.busy | (packets.level != 0) | writer.busy),
        ]
        if forms.native:
            m.d.comb += [parser.protocols[n].eq(each.protocol(self)) for n, each in enumerate(self._formats)]
        if forms.unpadded:
            m.d.comb += parser.low_first.eq(crc_low_first(self._formats, self))
        self._admit(m, screen, buffer, packets.i, writer.payloads)
        if with_telemetry(config):
            tags = Signal(data.ArrayLayout(len(self.telemetry), _PIPELINE_FRAMES), reset_less=True)
            m.d.sync += tags.eq(Cat(self.telemetry, tags))
            with m.If(describer.packet.operation != Operation.SACK):
                m.d.comb += packets.i.p.packet.telemetry.eq(tags[-1])
        ended, depth = Signal(range(_PIPELINE_FRAMES + 1)), packet_depth(config)
        m.d.sync += ended.eq(ended + (self.frames.valid & self.frames.p.last) - screen.done)
        m.d.sync += self.brimming.eq(packets.level + ended > depth - depth // _HEADROOM_SHARE)
        if config.has_pfc:
            most_rows = self.flow_control.crowded_bytes >> config.data_bytes.bit_length() - 1
            most_packets = max(packet_depth(config) // 2, 1)
            with m.If((buffer.rows > most_rows) | (packets.level > most_packets)):
                m.d.sync += self.pausing.eq(1)
            with m.Elif((buffer.rows <= most_rows >> 1) & (packets.level <= most_packets // 2)):
                m.d.sync += self.pausing.eq(0)
        return m

    def _admit(
        self,
        m: Module,
        screen: Screen,
        buffer: ReceiveBuffer,
        packets: stream.Interface,
        payloads: stream.Interface,
    ) -> None:
        packet, count, no_buffer, crowded = packets.p.packet, self.count, Signal(), Signal()
        byte_bits = self._config.data_bytes.bit_length() - 1
        m.d.sync += crowded.eq(buffer.rows > self.flow_control.crowded_bytes[byte_bits:])
        m.d.comb += [
            no_buffer.eq(screen.holdable & (buffer.spilled | ~payloads.ready)),
            *copy_fields(packet, screen.marks),
            packet.length.eq(screen.length),
            packet.no_buffer.eq(no_buffer),
            packet.crowded.eq(crowded),
            packet.arrived.eq(self.time),
            packet.held.eq(screen.holdable & ~no_buffer),
            payloads.valid.eq(packets.valid & packets.ready & packet.held),
            payloads.p.length.eq(screen.length),
            payloads.p.first_slot.eq(screen.first_slot),
            buffer.end.eq(screen.done),
            buffer.keep.eq(payloads.valid),
        ]
        with m.If(screen.unstamped):
            # With `tsr` no service time is added, so the NACK echoes exactly 0.
            m.d.comb += [packet.timestamp.eq(0), packet.tsr.eq(1)]
        for port, tap in enumerate(self.taps.values()):
            sampled = {"overrun": ~packets.ready, "no_buffer": no_buffer, "crowded": crowded}
            m.d.comb += tap.report(screen.done & (self.ended.payload == port), **sampled, time=self.time)
        was_bad = Signal(_PIPELINE_FRAMES, reset_less=True)
        m.d.sync += was_bad.eq(Cat(self.bad, was_bad))
        with m.If(screen.done):
            m.d.comb += count.rx_frames.eq(1)
            with m.If(was_bad[-1]):
                m.d.comb += count.rx_mac_errors.eq(1)
            with m.Elif(~self.control.enabled | (screen.finding == Finding.FOREIGN)):
                m.d.comb += count.rx_foreign.eq(1)
            with m.Elif(screen.finding == Finding.MALFORMED):
                m.d.comb += count.rx_malformed.eq(1)
            with m.Elif(screen.finding == Finding.BAD_ICRC):
                m.d.comb += count.rx_bad_icrc.eq(1)
            with m.Else():
                m.d.comb += [packets.valid.eq(1), count.rx_overrun.eq(~packets.ready)]
