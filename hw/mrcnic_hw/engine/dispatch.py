"""The owner that finds each received packet's QP and region."""

from collections.abc import Sequence

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.commands import QP_CONTEXT, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.descriptors import LENGTH_BITS, ParsedPacket, ReceivedPacket, is_from
from mrcnic_hw.host.regions import RegionCheck, RegionPort
from mrcnic_hw.lanes.discards import Fate
from mrcnic_hw.lib.layout import copy_fields, subset
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.lib.stage import Stage
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import Command, Messages, argument, counters, register_inputs
from mrcnic_hw.protocol import REPLIES, WRITES, Operation

_COMMAND, _LANE = map(SOURCES["dispatch"].index, ("command", "lane"))
_PATIENCE_LOG = 4
"""No usual request keeps the responder for two to the power of this many cycles."""


def _identity(transports: int) -> data.StructLayout:
    kept = subset(
        QP_CONTEXT, "enabled", "local_qpn", "pkey", "pd", "ipv6", "remote_ip", "epoch", "service_time"
    )
    return data.StructLayout(kept | {"transport": range(transports)})


def _pkeys_match(a: Value, b: Value) -> Value:
    """The same partition, of which at least one side is a full member."""
    return (a[:-1] == b[:-1]) & (a[-1] | b[-1])


class Dispatch(wiring.Component):
    """Take packets from the lanes in turn, and send each to the requester, the responder or the endpoint.

    One packet every other cycle, after four cycles of latency and one more to turn to another port. Packets
    stay in order, so a refused output holds up the rest. A command is taken between two packets, never in
    the same cycle as one, so no row is read while it is written.

    Rather than let a lane lose a packet unseen, it drops the one that is held up here, whose QP it knows and
    can send a NACK to (MRC 7.5.3), if its transport is `nacking`. A write goes as soon as its own lane is
    brimming. Once nothing has moved for 16 cycles, any packet goes while any lane is.

    Members
    -------
    fabric : In, the register
    command : In(stream.Signature(Command))
        `SET_QP` and `SET_REGION`. Every QP and region must be set before the first packet.
    packets : In(stream.Signature(ParsedPacket)).array(config.ports)
    brimming : In, one bit per port
    guests : In(RegionPort).array(guests)
        Responders that read its table of regions.
    fates : Out(stream.Signature(Fate, always_ready=True)).array(config.ports)
        One for each packet that is `held`; that of an unknown one is `dropped` too.
    nacks : Out(stream.Signature(Messages.overrun))
    replies : Out(stream.Signature(Messages.received_reply))
    requests : Out(stream.Signature(Messages.received_request))
    endpoint : Out(stream.Signature(Messages.received_endpoint, always_ready=True))
    count : Out, one member per counter
    """

    def __init__(self, config: NicConfig, nacking: Sequence[bool] = (True,), guests: int = 0) -> None:
        self._config, self._nacking = config, nacking
        messages = Messages(config)
        self._arrival = {"port": range(config.ports), "packet": ParsedPacket}
        record = {"source": range(len(SOURCES["dispatch"])), "port": range(config.ports), "overrun": 1}
        self.taps = {"dispatch": Tap.of(record)}
        super().__init__(
            {
                **register_inputs("fabric"),
                "command": In(stream.Signature(Command)),
                "packets": In(stream.Signature(ParsedPacket)).array(config.ports),
                "brimming": In(config.ports),
                "guests": In(RegionPort(config)).array(guests),
                "fates": Out(stream.Signature(Fate, always_ready=True)).array(config.ports),
                "nacks": Out(stream.Signature(messages.overrun)),
                "replies": Out(stream.Signature(messages.received_reply)),
                "requests": Out(stream.Signature(messages.received_request)),
                "endpoint": Out(stream.Signature(messages.received_endpoint, always_ready=True)),
                "count": counters("rx_unknown_qp", "rx_wrong_source", "rx_overrun"),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, command, tap = self._config, self.command, self.taps["dispatch"]
        findings = dict.fromkeys(("addressed", "from_peer", "reply", "endpoint", "empty"), 1)
        cargo = data.StructLayout({**self._arrival, "packet": ReceivedPacket, **findings})
        m.submodules.identities = identities = Ram(_identity(len(self._nacking)), config.qps)
        m.submodules.check = check = RegionCheck(
            config, cargo, length_bits=LENGTH_BITS, remote=True, guests=len(self.guests)
        )
        for guest, port in zip(self.guests, check.guests, strict=True):
            wiring.connect(m, wiring.flipped(guest), port)

        offered, arrival = self._take_turns(m), Stage("arrival", data.StructLayout(self._arrival))
        m.d.comb += identities.read(offered.p.packet.dest_qp, when=offered.valid & offered.ready)
        with arrival.load(m, offered, when=~command.valid):
            m.d.sync += arrival.p.eq(offered.p)
        with m.If(arrival.valid & arrival.ready):
            m.d.comb += tap.report(source=_LANE, port=arrival.p.port, overrun=self.count.rx_overrun)

        m.d.comb += [
            command.ready.eq(~arrival.valid & check.command.ready),
            check.command.payload.eq(command.payload),
            identities.write_address.eq(command.p.index),
            *copy_fields(identities.write_data, argument(command.p, QP_CONTEXT)),
            identities.write_data.transport.eq(command.p.transport),
        ]
        with m.If(command.valid & command.ready):
            m.d.comb += [
                identities.write_enable.eq(command.p.op == Op.SET_QP),
                check.command.valid.eq(command.p.op == Op.SET_REGION),
                *tap.report(source=_COMMAND),
            ]

        self._identify(m, arrival, identities.read_data, check.accesses)
        self._make_room(m, arrival, identities.read_data, check.accesses)
        self._deliver(m, check.results)
        m.d.comb += self.busy.eq(arrival.valid | check.busy | self.nacks.valid)
        return m

    def _take_turns(self, m: Module) -> stream.Interface:
        """The lanes as one stream. It moves on when a packet is taken, or when its port has none."""
        ports = self._config.ports
        offered = stream.Signature(data.StructLayout(self._arrival)).create(path=("offered",))
        port, packet = Signal(range(ports)), Signal(ParsedPacket)
        m.d.comb += [offered.p.port.eq(port), offered.p.packet.eq(packet)]
        with m.Switch(port):
            for current, lane in enumerate(self.packets):
                with m.Case(current):
                    m.d.comb += [packet.eq(lane.p), offered.valid.eq(lane.valid)]
                    m.d.comb += lane.ready.eq(offered.ready)
                    # Furthest first, because the last assignment wins.
                    for other in ((current - step) % ports for step in range(1, ports)):
                        with m.If(self.packets[other].valid & (~lane.valid | lane.ready)):
                            m.d.sync += port.eq(other)
        return offered

    def _identify(self, m: Module, arrival: Stage, qp: data.View, accesses: stream.Interface) -> None:
        packet, access, control_pkey = arrival.p.packet, accesses.p, self.fabric.control_pkey
        is_control = packet.operation.matches(Operation.SACK, Operation.NACK, Operation.PROBE)
        admitted = _pkeys_match(qp.pkey, packet.pkey) | (
            is_control & control_pkey.any() & (packet.pkey == control_pkey)
        )
        admitted &= qp.transport == packet.transport
        is_endpoint = packet.operation.matches(Operation.ENDPOINT_REQUEST, Operation.ENDPOINT_RESPONSE)
        m.d.comb += [
            accesses.valid.eq(arrival.valid),
            access.key.eq(packet.body.write.r_key),
            access.pd.eq(qp.pd),
            access.va.eq(packet.body.write.va),
            access.length.eq(packet.length),
            access.cargo.port.eq(arrival.p.port),
            *copy_fields(access.cargo.packet, packet),
            access.cargo.addressed.eq(qp.enabled & (qp.local_qpn == packet.dest_qp) & admitted),
            access.cargo.from_peer.eq(is_from(packet.source, qp)),
            access.cargo.endpoint.eq(is_endpoint),
            access.cargo.reply.eq(packet.operation.matches(*REPLIES)),
            access.cargo.empty.eq(packet.length == 0),
        ]

    def _make_room(self, m: Module, arrival: Stage, qp: data.View, accesses: stream.Interface) -> None:
        packet, nacks, found, dropping = arrival.p.packet, self.nacks, accesses.p.cargo, self.count.rx_overrun
        nacking = Cat(map(int, self._nacking)).bit_select(packet.transport, 1)
        write, held_up = packet.operation.matches(*WRITES) & nacking, Signal(_PATIENCE_LOG + 1)
        m.d.sync += held_up.eq(Mux(accesses.ready, 0, held_up + ~held_up[-1]))
        needed = write & self.brimming.bit_select(arrival.p.port, 1) | held_up[-1] & self.brimming.any()
        m.d.comb += [
            dropping.eq(arrival.valid & ~accesses.ready & needed & ~nacks.valid),
            arrival.ready.eq(accesses.ready | dropping),
        ]
        for port, fates in enumerate(self.fates):
            m.d.sync += [
                fates.valid.eq(arrival.valid & arrival.ready & packet.held & (arrival.p.port == port)),
                fates.p.dropped.eq(dropping | ~(found.addressed & found.from_peer)),
            ]

        add_time = qp.service_time & ~packet.tsr
        with m.If(nacks.ready):
            m.d.sync += nacks.valid.eq(0)
        with m.If(dropping):
            m.d.sync += nacks.valid.eq(write & found.addressed & found.from_peer)
        with m.If(arrival.valid & ~nacks.valid):
            m.d.sync += [
                *copy_fields(nacks.p, packet),
                nacks.p.qp.eq(packet.dest_qp),
                nacks.p.port.eq(arrival.p.port),
                nacks.p.epoch.eq(qp.epoch),
                nacks.p.timestamp.eq(packet.timestamp - Mux(add_time, packet.arrived, 0)),
                nacks.p.add_time.eq(add_time),
            ]

    def _deliver(self, m: Module, results: stream.Interface) -> None:
        cargo, replies, requests, endpoint = results.p.cargo, self.replies, self.requests, self.endpoint
        known, leaving = cargo.addressed & cargo.from_peer, results.valid & results.ready & ~cargo.endpoint
        m.d.comb += [
            *copy_fields(replies.p, cargo.packet),
            replies.p.qp.eq(cargo.packet.dest_qp),
            *copy_fields(requests.p, cargo),
            requests.p.qp.eq(cargo.packet.dest_qp),
            requests.p.permitted.eq(results.p.passed | cargo.empty),
            requests.p.address.eq(results.p.address),
            *copy_fields(endpoint.p, cargo.packet),
            *copy_fields(endpoint.p, cargo.packet.body.endpoint),
            endpoint.p.port.eq(cargo.port),
            endpoint.p.response.eq(cargo.packet.operation == Operation.ENDPOINT_RESPONSE),
            endpoint.p.id.eq(cargo.packet.psn),
            self.count.rx_unknown_qp.eq(leaving & ~cargo.addressed),
            self.count.rx_wrong_source.eq(leaving & cargo.addressed & ~cargo.from_peer),
        ]
        with m.If((cargo.packet.operation == Operation.NACK) & (cargo.packet.timestamp == 0)):
            # It may have had none to echo. One that is 2 to 4 ms ahead gives no round trip.
            arrived = cargo.packet.arrived
            m.d.comb += replies.p.timestamp[-2:].eq(Cat(arrived[-2], ~arrived[-1]))
        with m.If(cargo.endpoint):
            m.d.comb += [endpoint.valid.eq(results.valid), results.ready.eq(1)]
        with m.Elif(~known):
            m.d.comb += results.ready.eq(1)
        with m.Elif(cargo.reply):
            m.d.comb += [replies.valid.eq(results.valid), results.ready.eq(replies.ready)]
        with m.Else():
            m.d.comb += [requests.valid.eq(results.valid), results.ready.eq(requests.ready)]
