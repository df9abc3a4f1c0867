"""Ultra Ethernet as the engine sees it."""

from functools import partial

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import connect
from amaranth.utils import exact_log2

from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.controllers import creditor, profile_register
from mrcnic_hw.abi.uet import UET_CONTEXT, WRITE_OVERHEAD_BYTES
from mrcnic_hw.assembly import Surroundings, receive_side, send_side
from mrcnic_hw.congestion.core import sets_profile
from mrcnic_hw.engine import responding
from mrcnic_hw.engine.multipath import Core, Multipath
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.junctions import Merge
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.messages import Messages
from mrcnic_hw.transports.uet.headers import UetFormat
from mrcnic_hw.transports.uet.initiator.core import Initiator
from mrcnic_hw.transports.uet.target.contexts import Contexts
from mrcnic_hw.transports.uet.target.core import Target
from mrcnic_hw.transports.uet.target.credits import Credits


class Uet(Multipath):
    """The multipath core behind an initiator's contexts, and a responder behind a target's."""

    headers, context = UetFormat(), UET_CONTEXT

    def __init__(self, config: NicConfig, core: Core) -> None:
        super().__init__(config, core)
        self.initiator = self.add("uet_initiator", Initiator(config), send_side(Op.TUNE_QP, Op.QUERY_QP))
        self.contexts = self.add("uet_contexts", Contexts(config))
        self.target = self.add("uet_target", Target(config), receive_side())
        self.responder = wiring.Signature(responding.members(config)).create()
        self.packets, self.events, self.replies = (
            self.initiator.addressed,
            self.initiator.events,
            self.target.replies,
        )
        self._creditor = creditor(config)
        if self._creditor:
            credits = Credits(config, profile_register(*self._creditor))
            self.credits = self.add("uet_credits", credits, partial(sets_profile, self._creditor[1]))
            self._replies = self.add("uet_replies", Merge("uet_replies", Messages(config).routed_reply, 2))
            self.replies = self._replies.o
        self._to_requester, self.heard = self.heard, self.initiator.replies

    def join(self, m: Module, around: Surroundings) -> None:
        initiator, contexts, target, responder = self.initiator, self.contexts, self.target, self.responder
        registers = around.registers
        self.core.congestion.advise(m, target.advising, "target")
        if self._creditor:
            self._join_credits(m, around, profile_register(*self._creditor).name)
        else:
            connect(m, contexts.judged, target.requests)
        m.d.comb += [
            *forward(self.sprayed, initiator.packets),
            *forward(self.failures, initiator.failed),
            *forward(initiator.failures, self.failed),
            *forward(initiator.heard, self._to_requester),
            *forward(responder.overflow, initiator.overflow),
            *forward(responder.requests, contexts.requests),
            *forward(responder.doorbell, target.doorbell),
            *forward(target.verdicts, responder.verdicts),
            *forward(target.entries, responder.entries),
            responder.ahead.eq(contexts.busy | target.ahead),
            *(block.uet.eq(registers.uet) for block in (initiator, contexts, target)),
            *(block.context.eq(registers.uet_context) for block in (initiator, target)),
            *(block.time.eq(around.time) for block in (initiator, contexts)),
            initiator.link_up.eq(around.link_up),
            initiator.enabled.eq(registers.control.enabled),
            contexts.resources.eq(target.resources),
            contexts.paused.eq(target.command.valid),
            target.alone.eq(~contexts.busy),
            target.penalty.eq(registers.flow_control.penalty),
            registers.uet_sizes.resources_log.eq(exact_log2(self.config.resources)),
            registers.uet_sizes.receive_blocks_log.eq(exact_log2(self.config.receive_blocks)),
            around.overhead.eq(WRITE_OVERHEAD_BYTES - Cat(0, 0, registers.uet.native)),
        ]

    def _join_credits(self, m: Module, around: Surroundings, profile: str) -> None:
        """A request that concerns them goes there first."""
        judged, credits, requests, told = self.contexts.judged, self.credits, self.target.requests, Signal()
        telling = (judged.p.asks_credit | judged.p.opens) & ~told
        m.d.sync += told.eq((told | credits.requests.ready) & ~judged.ready)
        m.d.comb += [
            *(sink.payload.eq(judged.payload) for sink in (credits.requests, requests)),
            credits.requests.valid.eq(judged.valid & telling),
            requests.valid.eq(judged.valid & ~telling),
            judged.ready.eq(requests.ready & requests.valid),
            credits.time.eq(around.time),
            credits.enabled.eq(around.registers.control.enabled),
            credits.profile.eq(getattr(around.registers, profile)),
        ]
        connect(m, self.target.replies, self._replies.i[0])
        connect(m, credits.replies, self._replies.i[1])

    def report(self, registers: wiring.PureInterface) -> list:
        return [
            copy_fields(registers.report, self.requester.report),
            registers.uet_report.eq(self.initiator.report),
        ]
