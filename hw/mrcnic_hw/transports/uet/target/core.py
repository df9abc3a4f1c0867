"""A target's responder as one state owner."""

from amaranth.hdl import Module
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.uet import UET_CONTEXT, Open
from mrcnic_hw.engine import responding
from mrcnic_hw.engine.responder import core, tracking
from mrcnic_hw.lib.layout import Named, layout_of
from mrcnic_hw.messages import EntryKind, register_inputs
from mrcnic_hw.protocol import PSN_BITS
from mrcnic_hw.transports.uet.target import messages
from mrcnic_hw.transports.uet.target.answers import UetAnswers
from mrcnic_hw.transports.uet.target.messages import Errand
from mrcnic_hw.transports.uet.target.rules import UetAdmission, UetAdvance, UetDatapath, UetFindings

_STATE = {"open": Named(Open), "due": PSN_BITS, "held": 1, "code": 6, "name": 16}
"""While a response is `held`, its `code` and its message's `name`."""


class Target(core.Responder):
    """Decide whether each request is placed, and how it is answered. Its rows are the contexts.

    A row holds anything until its context first opens. Header data is kept under its packet's PSN.

    Members
    -------
    command, doorbell, ahead, verdicts, entries
        As in `engine.responding.members`.
    context : In
        The second argument of `SET_QP`.
    alone : In
        The contexts hold no request, so `resources` may change.
    requests : In
    resources : Out
    """

    def __init__(self, config: NicConfig) -> None:
        kept, common = tracking.Kept(messages.header_data(config), config.mpr), responding.members(config)
        super().__init__(
            config,
            "uet_target",
            rows=config.contexts,
            state=data.StructLayout(tracking.fields(config, kept) | _STATE),
            kept=kept,
            members={
                **register_inputs("uet"),
                **{
                    name: common[name]
                    for name in ("command", "doorbell", "ahead", "verdicts", "entries", "busy")
                },
                "context": In(layout_of(UET_CONTEXT)),
                "alone": In(1),
                "requests": In(stream.Signature(messages.judged(config))),
                "resources": Out(data.ArrayLayout(messages.Resource, config.resources)),
            },
            counted=("rx_duplicates", "rx_no_buffer", "rx_refused", "rx_no_response_room"),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        owner = self._owner
        d = UetDatapath(m, self._config, owner, self, self._table, self._kept)
        owner.offer_command(self.command, when=self.alone)
        doorbell = owner.offer("doorbell", self.doorbell, 0)
        room, findings = self._sample(m, d), UetFindings(m, d)
        coming = owner.coming["request"] if self._config.pipelined else self.requests.p
        with m.If(
            coming.errand.matches(Errand.REFUSE, Errand.DROP)
        ):  # It has no row to tell a controller of.
            m.d.sync += self.advising.arrivals.valid.eq(0)
        answers = UetAnswers(m, d, findings, self.advising.advice.penalty, self.replies)
        advance = UetAdvance(m, d, findings)
        with self._machine(m, UetAdmission(m, d, room, findings, advance, answers)):
            with m.State("COMMAND"):
                d.resources.obey()
                m.d.comb += owner.discard.eq(1)
            with m.State("STOPPED"):
                d.resources.report_stop()
            with m.State("DOORBELL"):
                d.resources.post(doorbell)
                m.d.comb += owner.discard.eq(1)
                m.next = "IDLE"
            with m.State("RELEASE"), m.If(d.blocks.release()):
                with m.If(d.request.opens):
                    m.next = "START"
                with m.Else():
                    answers.acknowledge_close()
            with m.State("START"):
                m.d.sync += [d.state.eq(0), d.state.cack_psn.eq(d.request.start), d.request.opens.eq(0)]
                m.d.sync += d.state.own.eq(d.state.own)  # That leaves it to `clear`.
                advance.clear(-1)
                with m.If(d.enter(EntryKind.RESET)):
                    m.next = "AGAIN"
        return m
