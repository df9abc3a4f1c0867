"""Where a target differs from other responders: errors that fail one message, and header data."""

from amaranth.hdl import Const, Module, Signal, Value
from amaranth.lib import data, wiring

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.uet import NackCode, Open, ReturnCode
from mrcnic_hw.engine.responder.admission import Admission
from mrcnic_hw.engine.responder.advance import Advance
from mrcnic_hw.engine.responder.datapath import Datapath
from mrcnic_hw.engine.responder.findings import Findings, flag
from mrcnic_hw.engine.responder.tracking import Kept
from mrcnic_hw.lib.block_map import BlockMap
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.lib.serial import before
from mrcnic_hw.transports.uet.target.answers import UetAnswers
from mrcnic_hw.transports.uet.target.messages import Errand
from mrcnic_hw.transports.uet.target.resources import Resources


class UetDatapath(Datapath):
    """Every context has the settings of the register."""

    def __init__(
        self, m: Module, config: NicConfig, owner: Owner, block: wiring.Component, table: BlockMap, kept: Kept
    ) -> None:
        super().__init__(m, config, owner, block, table, kept)
        own = {name: len(block.uet[name]) for name in ("sack_bytes", "cc", "flow_control")}
        self.settings = self.next_settings = Signal(
            data.StructLayout(own | {"receive_mpr": len(block.uet.mpr)})
        )
        m.d.comb += [*copy_fields(self.settings, block.uet), self.settings.receive_mpr.eq(block.uet.mpr)]
        m.d.comb += self.entries.i.p.in_band.eq(1)
        self.discard, self.resources = owner.discard, Resources(m, self, block)

    def size_of(self, packet: data.View) -> Value:
        return packet.size


class UetFindings(Findings):
    """A packet's mark says that its header data is kept."""

    def __init__(self, m: Module, d: Datapath) -> None:
        super().__init__(m, d)
        self.unready, self.is_due = flag("unready"), flag("is_due")
        """It has no context, or that has something to do first; and it is the last of the open message."""

    def _own(self, request: data.View, state: data.View, settings: data.View) -> tuple[Value, Value, Value]:
        meaning = request.meaning
        self._m.d.sync += [
            self.fits.eq(1),
            self.unready.eq(request.errand.matches(Errand.REFUSE, Errand.DROP) | request.opens | state.held),
            self.is_due.eq((state.open != Open.PLAIN) & (request.packet.psn == state.due)),
        ]
        allowed = (request.errand == Errand.REQUEST) & (meaning.code == ReturnCode.OK)
        return allowed, meaning.has_header_data, meaning.kept


class UetAdvance(Advance):
    """The message that the cumulative ACK lies within is `open`, and ends when that reaches `due`.

    Its header data leaves the pool for a RAM, whose row is written two states before it can be used.
    """

    d: UetDatapath
    f: UetFindings
    stops_at_marks = True

    def __init__(self, m: Module, d: UetDatapath, findings: UetFindings) -> None:
        super().__init__(m, d, findings)
        self.clearing = Signal(name="clearing")
        """The move is for a response that has been cleared, and the request is yet to be judged."""
        self.of_request = Signal(name="of_request")
        """The completion is that of the request's own header data."""
        self._opens, self._ending = flag("opens_message"), flag("ending")

    def _count(self, *, marked: bool) -> None:
        d = self.d
        reaches = self.f.is_due if d.is_quick else d.state.open != Open.PLAIN
        self._reaches = reaches if d.is_quick else reaches | d.messages.any()
        self.m.d.sync += [self._opens.eq(d.messages.any()), self._ending.eq(self._reaches)]

    def _go_on(self, more: Value) -> None:
        m, d = self.m, self.d
        with m.Elif(self._reaches):
            d.go("END_MESSAGE")
        with m.Elif(more):
            d.go("PASS")
        with m.Elif(self.clearing):
            d.go("AGAIN")

    def _after_refill(self) -> None:
        self._resume()
        with self.m.If(self._ending):
            self.m.next = "END_MESSAGE"

    def _resume(self) -> None:
        m = self.m
        with m.If(self._more):
            m.next = "PASS"
        with m.Elif(self.clearing):
            m.next = "AGAIN"
        with m.Else():
            m.next = "CONCLUDE"

    def states(self) -> None:
        super().states()
        m, d, state, blocks = self.m, self.d, self.d.state, self.d.blocks
        m.submodules.open_headers = opened = Ram(d.request.meaning.header.shape(), d.config.contexts)
        header, second = (
            Signal(opened.read_data.shape(), name="header", reset_less=True),
            Signal(name="second"),
        )
        with m.State("END_MESSAGE"):
            m.d.comb += opened.read_address.eq(d.qp)
            with m.If((state.open != Open.PLAIN) & ~before(state.cack_psn, state.due)):
                m.d.sync += state.open.eq(Open.PLAIN)
                with m.If(state.open == Open.WITH_HEADER_DATA):
                    m.next = "LOAD_HEADER"
            with m.Elif(self._opens):
                m.next = "OPEN_MESSAGE"
            with m.Else():
                self._resume()
        with m.State("OPEN_MESSAGE"):
            blocks.find_immediate(state.cack_psn)
            with m.If(blocks.done):
                blocks.remove()
                m.d.comb += opened.write(d.qp, blocks.value.body.kept)
                m.d.sync += [state.open.eq(Open.WITH_HEADER_DATA), state.due.eq(blocks.value.psn)]
                self._resume()

        def go_back() -> None:
            m.next = "END_MESSAGE"
            with m.If(self.of_request):
                m.next = "COMPLETED"

        with m.State("LOAD_HEADER"):
            m.d.sync += header.eq(opened.read_data)
            with m.If(self.of_request):
                m.d.sync += header.eq(d.request.meaning.header)
            m.next = "FIND_RESOURCE"
        with m.State("FIND_RESOURCE"):
            go_back()
            with m.If(d.resources.listens(header)):
                m.next = "COMPLETE"
        with m.State("COMPLETE"), m.If(d.resources.complete(header, second=second)):
            m.d.sync += second.eq(~second)
            with m.If(second):
                go_back()


class UetAdmission(Admission):
    """A context stores one error, and only for the PSN after its cumulative ACK, which stays a hole.

    So the store is never wanted by an earlier packet. The rest of that message is accepted, and not placed.
    """

    d: UetDatapath
    f: UetFindings
    advance: UetAdvance
    answers: UetAnswers

    @property
    def _places(self) -> Value:
        return self.d.request.meaning.places

    def sort(self) -> None:
        with self.m.If(self.f.unready):
            self.d.go("PREPARE")
        with self.m.Else():
            super().sort()

    def states(self) -> None:
        super().states()
        m, d, request, advance = self.m, self.d, self.d.request, self.advance
        with m.State("PREPARE"):
            clears = request.errand.matches(Errand.REQUEST, Errand.CLEAR) & before(
                d.state.cack_psn, request.word
            )
            m.next = "SORT_AGAIN"
            with m.If(request.errand.matches(Errand.REFUSE, Errand.DROP)):
                m.d.comb += [d.verdicts.i.valid.eq(self.packet.held), d.discard.eq(1)]
                m.next = "IDLE"
                with m.If(request.errand == Errand.REFUSE):
                    self.answers.nack(request.refusal)
            with m.Elif(request.opens):
                m.next = "START"
                with m.If(request.reused):
                    m.next = "RELEASE"
            with m.Elif(clears & ~self.packet.trimmed):  # No CRC vouches for what a trimmed packet says.
                m.d.sync += [d.state.held.eq(0), advance.clearing.eq(1)]
                m.d.sync += [d.messages.eq(0), d.place.eq(d.state.cack_psn + 2)]
                m.next = "PASS_HOLE"
        with m.State("PASS_HOLE"):
            advance.move(marked=False)
        with m.State("AGAIN"):
            # What has been entered since the request was taken may have used up the ledger's room.
            self.f.work_out(request, d.state, d.settings, self.room)
            m.d.sync += advance.clearing.eq(0)
            with m.If(d.ledger_has_room | ~self.room):
                m.next = "SORT_AGAIN"
        with m.State("SORT_AGAIN"):
            m.next = "JUDGE"
            with m.If(self._measure()):
                m.next = "LOOK"
        with m.State("COMPLETED"):
            m.d.sync += advance.of_request.eq(0)
            self._go_on()

    def _judge(self) -> None:
        m, d, f, packet, answers = self.m, self.d, self.f, self.packet, self.answers
        request, state, meaning = d.request, d.state, d.request.meaning
        condemned = (state.open == Open.FAILED) & ~before(state.due, packet.psn)
        m.d.comb += d.verdicts.i.valid.eq(packet.held)
        m.next = "IDLE"
        with m.If(request.errand == Errand.CLEAR):
            pass
        with m.Elif(request.errand == Errand.CLOSE):
            m.next = "RELEASE"
        with m.Elif(request.errand == Errand.PROBE):
            m.next = "AIM"
        with m.Elif(self._beyond):
            m.d.comb += d.count.rx_out_of_window.eq(1)
        with m.Elif(packet.trimmed):
            m.d.comb += d.count.rx_trimmed.eq(1)
            answers.nack(NackCode.TRIMMED + packet.last_hop)
        with m.Elif(self._old | self._seen | state.held & f.in_order):
            m.d.comb += d.count.rx_duplicates.eq(1)
            answers.repeat(stored=state.held & f.in_order)
        with m.Elif(request.errand == Errand.ACK_REQUEST):
            answers.nack(NackCode.NOT_RECEIVED)
        with m.Elif((meaning.code != ReturnCode.OK) & ~condemned):
            with m.If(f.in_order):
                m.d.comb += d.count.rx_refused.eq(1)
                d.change(held=1, code=meaning.code, name=request.name, open=Open.FAILED, due=meaning.last)
                d.change(rcvd_bytes=state.rcvd_bytes + f.size)
                answers.repeat(stored=Const(1))
            with m.Else():
                m.d.comb += d.count.rx_no_response_room.eq(1)
                answers.nack(NackCode.NO_ROOM_FOR_RESPONSE)
        with m.Elif(f.with_immediate & d.resources.starved):
            m.d.comb += d.count.rx_no_resource.eq(1)
            answers.nack(NackCode.NO_RESOURCE)
        self._accept_if_there_is_room(must_keep=meaning.kept & ~f.in_order)

    def _keep(self) -> None:
        m, blocks, meaning = self.m, self.d.blocks, self.d.request.meaning
        m.d.comb += [blocks.new_value.body.kept.eq(meaning.header), blocks.new_value.psn.eq(meaning.last)]
        with m.If(meaning.kept):
            blocks.find_immediate(self.packet.psn)
            with m.If(blocks.done):
                blocks.store()
                self._go_on()
        with m.Else():
            m.d.sync += self.advance.of_request.eq(1)
            m.next = "LOAD_HEADER"
