"""The owner that finds each received packet's QP and region."""

from collections.abc import Sequence

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw import in_band
from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.descriptors import LENGTH_BITS, Source, WriteFields, is_from, parsed_packet, received_packet
from mrcnic_hw.engine.identities import AddressPort, Identities
from mrcnic_hw.engine.overruns import make_room
from mrcnic_hw.engine.turns import take_turns
from mrcnic_hw.host.regions import RegionCheck, RegionPort
from mrcnic_hw.lanes.discards import Fate
from mrcnic_hw.lib.bits import count_ones
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.serial import no_round_trip
from mrcnic_hw.lib.stage import Stage
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import Command, Messages, counters, register_inputs
from mrcnic_hw.protocol import REPLIES, Operation

_COMMAND, _LANE = map(SOURCES["dispatch"].index, ("command", "lane"))
_QUEUED, _QUEUE_DEPTH = ("replies", "requests"), 32
_CHECK_CYCLES = 3


def _pkeys_match(a: Value, b: Value) -> Value:
    """The same partition, of which at least one side is a full member."""
    return (a[:-1] == b[:-1]) & (a[-1] | b[-1])


class Dispatch(wiring.Component):
    """Take packets from the lanes in turn, and send each to the requester, the responder or the endpoint.

    Four cycles of latency, and one more to turn to another port. If the NIC is `pipelined` it takes a packet
    in every cycle, and requests and replies then pass a queue each, which adds two. Otherwise it takes one in
    every other. Packets stay in order, so a refused output holds up the rest. A command waits until every
    packet before it has reached its owner. So once a QP has been disabled, none can reach its next life.

    Rather than let a lane lose a packet unseen, it drops the one that is held up here, whose QP it knows and
    can send a NACK to (MRC 7.5.3), if its transport is `nacking`. A write goes as soon as its own lane is
    brimming. Once nothing has moved for 16 cycles, any packet goes while any lane is.

    A request whose context opens in band has no QP. It goes on with the region of its whole message.

    Members
    -------
    fabric : In, the register
    command : In(stream.Signature(Command))
        `SET_QP` and `SET_REGION`. Every QP and region must be set before the first packet.
    packets : In(stream.Signature(parsed_packet(config))).array(config.ports)
    brimming : In, one bit per port
    ahead : In
        A request has left `requests`, and is yet to be taken by its responder.
    guests : In(RegionPort).array(guests)
        Responders that read its table of regions.
    addresses : In(AddressPort)
        For the endpoint. Each read may cost the packets a cycle.
    fates : Out(stream.Signature(Fate, always_ready=True)).array(config.ports)
        One for each packet that is `held`; that of an unknown one is `dropped` too.
    nacks : Out(stream.Signature(Messages.overrun))
    replies : Out(stream.Signature(Messages.dispatched_reply))
    requests : Out(stream.Signature(Messages.received_request))
    endpoint : Out(stream.Signature(Messages.received_endpoint, always_ready=True))
    count : Out, one member per counter
    """

    def __init__(self, config: NicConfig, nacking: Sequence[bool] = (True,), guests: int = 0) -> None:
        self._config, self._nacking = config, nacking
        messages = Messages(config)
        record = {"source": range(len(SOURCES["dispatch"])), "port": range(config.ports), "overrun": 1}
        self.taps = {"dispatch": Tap.of(record)}
        super().__init__(
            {
                **register_inputs("fabric"),
                "command": In(stream.Signature(Command)),
                "packets": In(stream.Signature(parsed_packet(config))).array(config.ports),
                "brimming": In(config.ports),
                "ahead": In(1),
                "guests": In(RegionPort(config)).array(guests),
                "addresses": In(AddressPort(config)),
                "fates": Out(stream.Signature(Fate, always_ready=True)).array(config.ports),
                "nacks": Out(stream.Signature(messages.overrun)),
                "replies": Out(stream.Signature(messages.dispatched_reply)),
                "requests": Out(stream.Signature(messages.received_request)),
                "endpoint": Out(stream.Signature(messages.received_endpoint, always_ready=True)),
                "count": counters("rx_unknown_qp", "rx_wrong_source", "rx_overrun"),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, command, tap, eager = (
            self._config,
            self.command,
            self.taps["dispatch"],
            self._config.pipelined,
        )
        findings = dict.fromkeys(("addressed", "from_peer", "reply", "endpoint", "empty"), 1)
        findings |= in_band.only(config, source=Source)
        cargo = data.StructLayout(
            {"port": range(config.ports), "packet": received_packet(config), **findings}
        )
        length_bits = LENGTH_BITS if config.in_band is None else WriteFields["dma_len"].width
        m.submodules.identities = identities = Identities(config, len(self._nacking))
        m.submodules.check = check = RegionCheck(
            config, cargo, length_bits=length_bits, remote=True, guests=len(self.guests), eager=eager
        )
        for guest, port in zip(self.guests, check.guests, strict=True):
            wiring.connect(m, wiring.flipped(guest), port)

        wiring.connect(m, wiring.flipped(self.addresses), identities.guest)

        offered = take_turns(m, config, self.packets, self.brimming)
        arrival = Stage("arrival", offered.payload.shape(), eager=eager)
        m.d.comb += identities.qp.eq(Mux(arrival.free, offered.p.packet.dest_qp, arrival.p.packet.dest_qp))
        with arrival.load(m, offered, when=~command.valid | self.addresses.lock):
            m.d.sync += arrival.p.eq(offered.p)
        with m.If(arrival.valid & arrival.ready):
            m.d.comb += tap.report(source=_LANE, port=arrival.p.port, overrun=self.count.rx_overrun)

        drained = Signal()
        m.d.sync += drained.eq(~self.busy & ~self.ahead)
        m.d.comb += [
            command.ready.eq(drained & ~arrival.valid & ~self.addresses.lock & check.command.ready),
            check.command.payload.eq(command.payload),
            identities.command.eq(command.payload),
            identities.changing.eq(command.valid),
        ]
        with m.If(command.valid & command.ready):
            m.d.comb += [
                identities.store.eq(command.p.op == Op.SET_QP),
                check.command.valid.eq(command.p.op == Op.SET_REGION),
                *tap.report(source=_COMMAND),
            ]

        present, found = arrival.valid & identities.shown, check.accesses.p.cargo
        replies, requests, room = self.replies, self.requests, Const(1)
        m.d.comb += self.busy.eq(arrival.valid | check.busy | self.nacks.valid)
        if eager:
            replies, requests, room = self._queue_outputs(m, found, check.accesses)
        m.d.comb += check.accesses.valid.eq(present & room)
        self._identify(m, arrival, identities.identity, check.accesses)
        make_room(
            m,
            self,
            arrival,
            present,
            identities.identity,
            check.accesses,
            transports=self._nacking,
            eager=eager,
        )
        self._deliver(m, check.results, replies, requests)
        if eager:
            m.d.comb += check.results.ready.eq(1)
        return m

    def _queue_outputs(
        self, m: Module, found: data.View, accesses: stream.Interface
    ) -> tuple[stream.Interface, stream.Interface, Value]:
        """Nothing stalls beyond the arrival, so that may go on only if all before it will find room."""
        queues = {name: Fifo(getattr(self, name).payload.shape(), _QUEUE_DEPTH) for name in _QUEUED}
        rooms = {name: Signal(name=f"room_for_{name}") for name in _QUEUED}
        going, checking = accesses.valid & accesses.ready, Signal(_CHECK_CYCLES)
        m.d.sync += checking.eq(Cat(going, checking))
        for name, queue in queues.items():
            m.submodules[name] = queue
            m.d.comb += forward(queue.o, getattr(self, name))
            owed = queue.level + count_ones(checking)
            m.d.sync += rooms[name].eq(Mux(going, owed < _QUEUE_DEPTH - 1, owed < _QUEUE_DEPTH))
            with m.If(~queue.empty):
                m.d.comb += self.busy.eq(1)
        after_endpoint, yielding = Signal(), Signal()
        m.d.sync += after_endpoint.eq(going & found.endpoint)
        m.d.sync += yielding.eq(Cat(guest.index.valid & ~guest.index.ready for guest in self.guests).any())
        room = Mux(found.endpoint, ~after_endpoint, Mux(found.reply, rooms["replies"], rooms["requests"]))
        return queues["replies"].i, queues["requests"].i, room & ~yielding

    def _identify(self, m: Module, arrival: Stage, qp: data.View, accesses: stream.Interface) -> None:
        packet, access, control_pkey = arrival.p.packet, accesses.p, self.fabric.control_pkey
        is_control = packet.operation.matches(Operation.SACK, Operation.NACK, Operation.PROBE)
        admitted = _pkeys_match(qp.pkey, packet.pkey) | (
            is_control & control_pkey.any() & (packet.pkey == control_pkey)
        )
        admitted &= qp.transport == packet.transport
        is_endpoint = packet.operation.matches(Operation.ENDPOINT_REQUEST, Operation.ENDPOINT_RESPONSE)
        m.d.comb += [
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
        if (number := self._config.in_band) is not None:
            found = access.cargo
            m.d.comb += found.source.eq(packet.source)
            with m.If(packet.transport == number):
                m.d.comb += [
                    access.any_pd.eq(1),
                    access.length.eq(packet.body.write.dma_len),
                    found.addressed.eq(~found.reply | qp.enabled & (qp.transport == number)),
                    found.from_peer.eq(~found.reply | is_from(packet.source, qp)),
                    found.empty.eq(0),
                ]

    def _deliver(
        self, m: Module, results: stream.Interface, replies: stream.Interface, requests: stream.Interface
    ) -> None:
        cargo, endpoint = results.p.cargo, self.endpoint
        known, leaving = cargo.addressed & cargo.from_peer, results.valid & results.ready & ~cargo.endpoint
        m.d.comb += [
            *copy_fields(replies.p, cargo.packet, skip=["band"]),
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
        unstamped = (cargo.packet.operation == Operation.NACK) & (cargo.packet.timestamp == 0)
        if (number := self._config.in_band) is not None:
            m.d.comb += [
                *copy_fields(replies.p.band, cargo.packet.band),
                requests.p.region.eq(results.p.region),
            ]
            unstamped &= cargo.packet.transport != number
        with m.If(unstamped):
            # It may have had none to echo.
            m.d.comb += replies.p.timestamp[-2:].eq(no_round_trip(cargo.packet.arrived)[-2:])
        with m.If(cargo.endpoint):
            m.d.comb += [endpoint.valid.eq(results.valid), results.ready.eq(1)]
        with m.Elif(~known):
            m.d.comb += results.ready.eq(1)
        with m.Elif(cargo.reply):
            m.d.comb += [replies.valid.eq(results.valid), results.ready.eq(replies.ready)]
        with m.Else():
            m.d.comb += [requests.valid.eq(results.valid), results.ready.eq(requests.ready)]
