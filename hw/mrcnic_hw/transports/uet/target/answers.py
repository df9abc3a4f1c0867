"""A target's ACKs and NACKs."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value, ValueLike
from amaranth.lib import stream
from amaranth.utils import exact_log2

from mrcnic_hw.abi.config import MPR_UNIT
from mrcnic_hw.abi.uet import SACK_ALIGNMENT, Asks, ResponseOpcode, ReturnCode
from mrcnic_hw.engine.responder.answers import Answers
from mrcnic_hw.engine.responder.datapath import Datapath
from mrcnic_hw.engine.responder.findings import Findings
from mrcnic_hw.in_band import WIRE_PSN_BITS
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.messages import EntryKind
from mrcnic_hw.protocol import SACK_BITMAP_BITS, Operation
from mrcnic_hw.transports.uet.target.messages import RECENT_BITS, Errand


class UetAnswers(Answers):
    """An ACK says that data is placed, so it waits in the ledger. Aligning its SACK takes a cycle."""

    depth = SACK_BITMAP_BITS - SACK_ALIGNMENT
    covered = depth + 1
    gathered = "ALIGN"

    def __init__(
        self, m: Module, d: Datapath, findings: Findings, penalty: Value, nacks: stream.Interface
    ) -> None:
        out = stream.Signature(nacks.payload.shape()).create(path=("answer",))
        super().__init__(m, d, findings, out)
        self._stored, self._nacks = Signal(name="stored"), nacks
        self._base = Signal(16, name="sack_base", reset_less=True)
        request, state, reply = d.request, d.state, out.p.reply
        band, sack, is_request = reply.band, reply.body.sack, request.errand == Errand.REQUEST
        low = state.cack_psn[: WIRE_PSN_BITS - RECENT_BITS]
        nearest = request.recent + distance(state.cack_psn[len(low) :], request.recent).as_signed()
        m.d.comb += [
            reply.timestamp.eq(-self.packet.arrived),
            reply.add_time.eq(1),
            sack.pr.eq(request.errand == Errand.PROBE),
            sack.mpr.eq(d.mpr),
            sack.rcv_cwnd_pen.eq(Mux(d.settings.flow_control, penalty, 0)),
            sack.sack_offset.eq(self._base),
            sack.bitmap.eq(self._bits),
            band.present.eq(1),
            band.address.eq(request.peer),
            band.psn.eq(Cat(self.packet.psn, request.psn_high)),
            band.cack_psn.eq(Cat(low, nearest)),
            *(band[name].eq(request[name]) for name in ("spdcid", "dpdcid", "of_no_context")),
            band.marked.eq(self.packet.marked),
            band.responds.eq(is_request | self._stored),
            band.response.job.eq(Mux(is_request, request.job, 0)),
            band.response.generation.eq(Mux(is_request, request.generation, 0)),
        ]
        with m.If(self._stored):
            m.d.comb += [band.asks.eq(Asks.CLEAR), band.response.opcode.eq(ResponseOpcode.RESPONSE)]
            m.d.comb += [band.response.code.eq(state.code), band.response.message_id.eq(state.name)]
        with m.Else():
            m.d.comb += [band.response.code.eq(ReturnCode.OK), band.response.message_id.eq(request.name)]
            m.d.comb += band.length.eq(request.meaning.header.length)
        m.d.comb += nacks.payload.eq(out.payload)
        with m.If(self._nacking):
            m.d.comb += [reply.operation.eq(Operation.NACK), reply.body.nack.reason.eq(self._reason)]
            m.d.comb += [band.responds.eq(0), nacks.valid.eq(out.valid), out.ready.eq(nacks.ready)]
        with m.Elif(out.valid):
            m.d.comb += [d.entries.i.p.body.routed.eq(out.payload), out.ready.eq(d.enter(EntryKind.ANSWER))]

    @property
    def _probe_id(self) -> Value:
        return self.d.request.name

    def repeat(self, *, stored: ValueLike = 0) -> None:
        super().repeat()
        self.m.d.sync += self._stored.eq(stored)

    def _after_reply(self) -> None:
        self.m.d.sync += self._stored.eq(0)

    def states(self) -> None:
        super().states()
        m, d, state, reply = self.m, self.d, self.d.state, self.out.p.reply
        with m.State("AIM"):
            wanted = distance(d.request.word, state.cack_psn)
            m.d.sync += state.unsacked.eq(Mux(wanted <= d.mpr.shift_left(exact_log2(MPR_UNIT)), wanted, 0))
            m.next = "PLAN_SACK"
        with m.State("ALIGN"):
            excess = (state.cack_psn + self._offset)[: exact_log2(SACK_ALIGNMENT)]
            m.d.sync += self._bits.eq((self._bits | (self._offset == 0)) << excess)
            m.d.sync += self._base.eq(self._offset - excess)
            m.next = "REPLY"
        with m.State("CLOSED"):
            m.d.comb += [reply.operation.eq(Operation.ACK), reply.body.sack.ack_psn_offset.eq(0)]
            m.d.comb += [
                reply.band.cack_psn.eq(Cat(self.packet.psn, d.request.psn_high)),
                self.out.valid.eq(1),
            ]
            with m.If(self.out.ready):
                m.next = "IDLE"

    def acknowledge_close(self) -> None:
        self.m.d.sync += self._nacking.eq(0)
        self.m.next = "CLOSED"
