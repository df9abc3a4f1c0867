"""The owner that finds each request's context, or opens one."""

from enum import Enum

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mrcnic_hw.abi.config import MPR_UNIT, NicConfig
from mrcnic_hw.abi.controllers import creditor
from mrcnic_hw.abi.uet import TARGET_IDS, Control, NackCode, PdsType
from mrcnic_hw.descriptors import Source
from mrcnic_hw.in_band import WIRE_PSN_BITS
from mrcnic_hw.lib.bits import ones_below
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.layout import Named, copy_fields
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.lib.stage import Stage
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import TIME_BITS, Messages, counters, register_inputs
from mrcnic_hw.protocol import NOMINAL_HEADER_BYTES, Operation
from mrcnic_hw.transports.uet.headers import RequestFlags
from mrcnic_hw.transports.uet.target import messages
from mrcnic_hw.transports.uet.target.meaning import Meaning
from mrcnic_hw.transports.uet.target.messages import RECENT_BITS, Errand

_OFFSET_BITS = 12
_ERRANDS = {
    Control.NOOP: Errand.NO_OP,
    Control.NEGOTIATION: Errand.NO_OP,
    Control.ACK_REQUEST: Errand.ACK_REQUEST,
    Control.CLEAR: Errand.CLEAR,
    Control.CLOSE: Errand.CLOSE,
    Control.PROBE: Errand.PROBE,
}
_COUNTERS = (
    *("contexts_accepted", "contexts_released", "contexts_abandoned", "rx_no_context", "rx_bad_context"),
    *("rx_late_syn", "rx_unsupported", "rx_trimmed", "rx_out_of_window"),
)


class Use(Enum):
    """A closed row still knows its syn."""

    NEVER = 0
    OPEN = 1
    CLOSED = 2


def _has_syn(packet: data.View) -> Value:
    return data.View(RequestFlags, packet.band.flags).syn


def _first_psn(packet: data.View) -> Value:
    return distance(packet.band.psn, packet.band.dpdcid[:_OFFSET_BITS])


class Contexts(wiring.Component):
    """Pass each request on with its context and its meaning, or with why it has none.

    Three cycles of latency. If the NIC is `pipelined`, one request a cycle, and otherwise one in three.
    A syn is looked for from the row that its numbers hash to, at three cycles a row, unless it is found
    there or where the last one was. No row is freed: one that has long been closed counts as free. So any
    free row can be had, with no list. The rows are emptied after reset, one a cycle.

    A row is written only as the request that does so leaves, and the next one's is then read again.

    Members
    -------
    requests : In
    paused : In
        Take none. The `resources` change only while it holds none.
    judged : Out
    """

    def __init__(self, config: NicConfig) -> None:
        self._config, self._credited = config, creditor(config) is not None
        self._row = data.StructLayout(
            {
                "used": Named(Use),
                "source": Source,
                "spdcid": 16,
                "first": WIRE_PSN_BITS,
                "use": exact_log2(TARGET_IDS // config.contexts),
                "recent": RECENT_BITS,
            }
        )
        self.taps = {"uet_contexts": Tap.of({"source": 1, "time": TIME_BITS})}
        super().__init__(
            {
                **register_inputs("uet"),
                "time": In(TIME_BITS),
                "resources": In(data.ArrayLayout(messages.Resource, config.resources)),
                "paused": In(1),
                "requests": In(stream.Signature(Messages(config).received_request)),
                "judged": Out(stream.Signature(messages.judged(config))),
                "count": counters(*_COUNTERS),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, shape = self._config, self.requests.payload.shape()
        m.submodules.rows = self._rows = rows = Ram(self._row, config.contexts)
        m.submodules.heard = self._heard = Ram(TIME_BITS, config.contexts)
        arrival, held = (Stage(name, shape, eager=config.pipelined) for name in ("arrival", "held"))
        out = Stage("out", self.judged.payload.shape(), eager=config.pipelined)
        meaning = Meaning(m, config, self.uet.pmtu_log, self.resources)
        self._found = Signal(self._findings(), name="found", reset_less=True)
        self._now, self._first = (
            Signal(TIME_BITS, name="now"),
            Signal(WIRE_PSN_BITS, name="first", reset_less=True),
        )
        self._hint = Signal(
            data.StructLayout(dict.fromkeys(("home", "row"), range(config.contexts))), name="hint"
        )

        guess, shown, may_read = Signal(range(config.contexts)), Signal(), Signal()
        early = config.pipelined and arrival.free
        m.d.comb += rows.read_address.eq(guess)
        m.d.sync += shown.eq(may_read & (arrival.valid | config.pipelined))
        with arrival.load(m, self.requests, when=~self.paused):
            m.d.sync += [arrival.p.eq(self.requests.p), guess.eq(self._guess(self.requests.p))]
        with m.If(early):
            m.d.comb += rows.read_address.eq(self._guess(self.requests.p))
        with held.load(m, arrival, when=shown):
            m.d.sync += [held.p.eq(arrival.p), self._first.eq(_first_psn(arrival.p.packet))]
            self._compare(m, arrival.p, guess, _first_psn(arrival.p.packet))
            self._classify(m, arrival.p.packet)
            meaning.measure(arrival.p.packet)

        settled = self._search(m, held, may_read)
        with out.load(m, held, when=settled):
            self._conclude(m, held.p, out.p)
            meaning.decide(held.p, out.p.meaning, out.p.address)
            m.d.comb += self.taps["uet_contexts"].report(time=self._now)
        m.d.comb += [*forward(out, self.judged), self.busy.eq(arrival.valid | held.valid | out.valid)]
        return m

    def _findings(self) -> data.StructLayout:
        """Of the request that is held, and of the row that was last compared with it."""
        flags = ("same_source", "same_spdcid", "same_first", "opens", "reused", "abandons", "full")
        kept = {name: self._row.members[name] for name in ("used", "use", "recent")}
        about = {
            "row": range(self._config.contexts),
            "drift": RECENT_BITS,
            "errand": Named(Errand),
            "refusal": 8,
        }
        return data.StructLayout(dict.fromkeys(flags, 1) | kept | about)

    def _home(self, request: data.View, first: Value) -> Value:
        return (request.source.ip ^ request.packet.band.spdcid ^ first)[: exact_log2(self._config.contexts)]

    def _guess(self, request: data.View) -> Value:
        home = self._home(request, _first_psn(request.packet))
        of_syn = Mux(home == self._hint.home, self._hint.row, home)
        return Mux(_has_syn(request.packet), of_syn, request.packet.band.dpdcid)

    def _compare(self, m: Module, request: data.View, number: Value, first: Value) -> None:
        found, row, band = self._found, self._rows.read_data, request.packet.band
        m.d.sync += [
            *copy_fields(found, row),
            found.row.eq(number),
            found.same_source.eq(row.source.as_value() == request.source.as_value()),
            found.same_spdcid.eq(row.spdcid == band.spdcid),
            found.same_first.eq(row.first == first),
            found.drift.eq(band.psn[-RECENT_BITS:] - row.recent),
        ]

    def _classify(self, m: Module, packet: data.View) -> None:
        """What the packet is, and the NACK that it draws whatever the rows hold."""
        found, band, errand = self._found, packet.band, Signal(Errand)
        control = band.kind == PdsType.CONTROL
        ordered = band.kind.matches(PdsType.ROD_REQUEST, PdsType.ROD_CC_REQUEST, PdsType.RUDI_REQUEST)
        m.d.comb += errand.eq(Errand.DROP)
        with m.If(band.kind.matches(PdsType.RUD_REQUEST, PdsType.RUD_CC_REQUEST)):
            m.d.comb += errand.eq(Errand.REQUEST)
        for kind, each in (
            _ERRANDS | ({Control.CREDIT_REQUEST: Errand.CLEAR} if self._credited else {})
        ).items():
            with m.If(control & (band.next_header == kind)):
                m.d.comb += errand.eq(each)
        m.d.sync += [found.errand.eq(errand), found.refusal.eq(0)]
        m.d.sync += [found[name].eq(0) for name in ("opens", "reused", "abandons", "full")]
        beyond = band.dpdcid[exact_log2(MPR_UNIT) : _OFFSET_BITS] >= self.uet.mpr
        with m.If(ordered | control & data.View(RequestFlags, band.flags).ordered):
            m.d.sync += found.refusal.eq(NackCode.WRONG_MODE)
        with m.Elif(_has_syn(packet) & (errand != Errand.DROP)):
            # A sender whose every packet is trimmed could otherwise be granted nothing.
            with m.If(
                packet.trimmed & (band.kind != PdsType.RUD_CC_REQUEST) if self._credited else packet.trimmed
            ):
                m.d.sync += found.refusal.eq(
                    Mux(packet.last_hop, NackCode.TRIMMED_LAST_HOP, NackCode.TRIMMED)
                )
            with m.Elif(~errand.matches(Errand.REQUEST, Errand.NO_OP, Errand.PROBE) | beyond):
                m.d.sync += found.refusal.eq(NackCode.INVALID_SYN)

    def _search(self, m: Module, held: Stage, may_read: Signal) -> Value:
        """Return whether the request that is held may leave."""
        found, rows, heard, request, count = (
            self._found,
            self._rows,
            self._heard,
            held.p,
            self._config.contexts,
        )
        matches = (found.used != Use.NEVER) & found.same_source & found.same_spdcid & found.same_first
        lost = _has_syn(request.packet) & ~matches & (found.errand != Errand.DROP) & (found.refusal == 0)
        writes = (found.errand == Errand.CLOSE) | (found.drift == 1) & ~lost
        number, steps, farthest = (
            Signal(range(count), name=name) for name in ("number", "steps", "farthest")
        )
        best = data.StructLayout({"row": range(count), "steps": range(count), "free": 1, "silent": 1})
        best, age, settled = Signal(best, name="best"), Signal(TIME_BITS, reset_less=True), Signal()
        m.d.comb += [heard.read_address.eq(number), rows.write_address.eq(number)]

        with m.FSM() as machine:
            with m.State("EMPTY"):
                m.d.comb += [rows.write_enable.eq(1), rows.write_data.used.eq(Use.NEVER)]
                m.d.sync += number.eq(number + 1)
                with m.If(number.all()):
                    m.next = "PASS"
            with m.State("PASS"):
                m.d.sync += self._now.eq(self.time)
                m.d.comb += [may_read.eq(1), settled.eq(~(lost | writes))]
                with m.If(held.valid & lost):
                    m.d.sync += [number.eq(self._home(request, self._first)), steps.eq(0), best.eq(0)]
                    m.next = "READ"
                with m.Elif(held.valid & writes):
                    m.d.sync += number.eq(found.row)
                    m.next = "READ_AGAIN"
            with m.State("READ"):
                m.next = "COMPARE"
            with m.State("COMPARE"):
                self._compare(m, request, number, self._first)
                m.d.sync += age.eq(self._now - heard.read_data)
                m.next = "WEIGH"
            with m.State("WEIGH"):
                lingered, silent = (
                    (age & ~ones_below(log, TIME_BITS)).any()
                    for log in (self.uet.linger_log, self.uet.abandon_log)
                )
                free = (found.used == Use.NEVER) | (found.used == Use.CLOSED) & lingered
                with m.If(~best.free & (free | ~best.silent & (found.used == Use.OPEN) & silent)):
                    m.d.sync += best.eq(Cat(number, steps, free, 1))
                with m.If(matches):
                    m.next = "READ_AGAIN"
                with m.Elif((steps >= farthest) & (best.free | free) | steps.all()):
                    m.next = "CHOOSE"
                with m.Else():
                    m.d.sync += [number.eq(number + 1), steps.eq(steps + 1)]
                    m.next = "READ"
            with m.State("CHOOSE"):
                m.d.sync += [number.eq(best.row), found.row.eq(best.row), found.abandons.eq(~best.free)]
                m.d.sync += [found.opens.eq(best.silent), found.full.eq(~best.silent)]
                with m.If(best.silent & (best.steps > farthest)):
                    m.d.sync += farthest.eq(best.steps)
                m.next = "READ_AGAIN"
            with m.State("READ_AGAIN"):
                m.next = "OPEN"
            with m.State("OPEN"):
                reused = rows.read_data.used != Use.NEVER
                with m.If(found.opens):
                    m.d.sync += [
                        found.reused.eq(reused),
                        found.use.eq(Mux(reused, rows.read_data.use + 1, 0)),
                        found.used.eq(Use.OPEN),
                        found.recent.eq(request.packet.band.psn[-RECENT_BITS:]),
                        found.drift.eq(0),
                    ]
                with m.If(_has_syn(request.packet) & ~found.full):
                    m.d.sync += self._hint.eq(Cat(self._home(request, self._first), number))
                m.next = "LEAVE"
            with m.State("LEAVE"):
                m.d.comb += settled.eq(1)
                with m.If(held.ready):
                    m.next = "PASS"
        with m.If(~machine.ongoing("PASS")):
            m.d.comb += rows.read_address.eq(number)
        with m.If(machine.ongoing("LEAVE")):
            m.d.comb += rows.read_enable.eq(0)
        self._slow = machine.ongoing("LEAVE")
        return settled

    def _conclude(self, m: Module, request: data.View, out: data.View) -> None:
        found, packet, band, count = self._found, request.packet, request.packet.band, self.count
        own_id, syn = Cat(found.row, found.use, Const(1, 2)), _has_syn(packet)
        numbered = ~found.errand.matches(Errand.PROBE, Errand.CLEAR)
        recent = found.recent + (numbered & ~packet.trimmed & (found.drift == 1))
        unordered = band.kind == PdsType.RUDI_REQUEST
        m.d.sync += [
            out.port.eq(request.port),
            *copy_fields(out.packet, packet),
            out.packet.size.eq(band.size + NOMINAL_HEADER_BYTES),
            out.packet.operation.eq(Operation.PROBE),
            *(out[name].eq(found[name]) for name in ("opens", "reused", "refusal")),
            out.qp.eq(0),
            out.errand.eq(Errand.REFUSE),
            out.of_no_context.eq(unordered),
            out.start.eq(self._first - 1),
            out.word.eq(Mux(band.kind == PdsType.CONTROL, band.word, packet.psn + band.offset.as_signed())),
            out.name.eq(Mux(band.kind == PdsType.CONTROL, band.offset, packet.body.write.rqmsn)),
            out.psn_high.eq(band.psn[len(packet.psn) :]),
            out.recent.eq(recent),
            *copy_fields(out.peer, request.source),
            out.peer.mac.eq(band.mac),
            out.spdcid.eq(0),
            out.dpdcid.eq(Mux(unordered, 0, band.spdcid)),
            out.job.eq(band.job),
            out.generation.eq(band.generation),
        ]
        if self._credited:
            m.d.sync += [out.asks_credit.eq(0), out.wanted.eq(packet.credit)]

        def refuse(code: NackCode, counter: Value) -> None:
            m.d.sync += out.refusal.eq(code)
            m.d.comb += counter.eq(1)

        def drop(counter: Value) -> None:
            m.d.sync += out.errand.eq(Errand.DROP)
            m.d.comb += counter.eq(1)

        with m.If(found.refusal.any()):
            m.d.comb += [
                count.rx_unsupported.eq(found.refusal == NackCode.WRONG_MODE),
                count.rx_bad_context.eq(found.refusal == NackCode.INVALID_SYN),
                count.rx_trimmed.eq(found.refusal <= NackCode.TRIMMED_LAST_HOP),
            ]
        with m.Elif(found.errand == Errand.DROP):
            drop(count.rx_unsupported)
        with m.Elif(found.full):
            refuse(NackCode.NO_CONTEXT, count.rx_no_context)
        with m.Elif(syn & (found.used != Use.OPEN)):
            drop(count.rx_late_syn)
        with m.Elif(~syn & ~((found.used == Use.OPEN) & (band.dpdcid == own_id) & found.same_source)):
            refuse(NackCode.BAD_DPDCID, count.rx_bad_context)
        with m.Elif(~syn & ~found.same_spdcid):
            refuse(NackCode.HEADER_MISMATCH, count.rx_bad_context)
        with m.Elif(numbered & found.drift[1:].any() & ~found.drift.all()):
            drop(count.rx_out_of_window)
        with m.Else():
            m.d.sync += [out.qp.eq(found.row), out.errand.eq(found.errand), out.spdcid.eq(own_id)]
            with m.If(found.errand.matches(Errand.REQUEST, Errand.NO_OP, Errand.ACK_REQUEST)):
                m.d.sync += out.packet.operation.eq(Operation.WRITE_MIDDLE)
            if self._credited:
                m.d.sync += out.asks_credit.eq(band.kind == PdsType.RUD_CC_REQUEST)
                with m.If((band.kind == PdsType.CONTROL) & (band.next_header == Control.CREDIT_REQUEST)):
                    m.d.sync += [out.asks_credit.eq(1), out.errand.eq(Errand.DROP)]
            self._store(m, request, recent)

    def _store(self, m: Module, request: data.View, recent: Value) -> None:
        """A trimmed packet changes no row but one that it opens: no CRC vouches for it."""
        found, rows, closes = self._found, self._rows, self._found.errand == Errand.CLOSE
        m.d.comb += [
            *self._heard.write(found.row, self._now, when=found.opens | ~request.packet.trimmed),
            self.count.contexts_accepted.eq(found.opens),
            self.count.contexts_abandoned.eq(found.opens & found.abandons),
            self.count.contexts_released.eq(closes),
        ]
        with m.If(self._slow):
            m.d.comb += [
                rows.write_enable.eq(1),
                rows.write_data.used.eq(Mux(closes, Use.CLOSED, Use.OPEN)),
                rows.write_data.source.eq(request.source),
                rows.write_data.spdcid.eq(request.packet.band.spdcid),
                rows.write_data.first.eq(Mux(found.opens, self._first, rows.read_data.first)),
                rows.write_data.use.eq(found.use),
                rows.write_data.recent.eq(recent),
            ]
