"""Transports that spray their packets, and the one reliability core and choice of paths that they share."""

from collections.abc import Callable
from typing import Any

from amaranth.hdl import Module, Value
from amaranth.lib import stream
from amaranth.lib.wiring import connect

from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.transports import TRANSPORTS
from mrcnic_hw.assembly import Assembly, Surroundings, send_side
from mrcnic_hw.engine.paths.core import Paths
from mrcnic_hw.engine.requester.core import Requester
from mrcnic_hw.engine.transport import Transport, join_requester
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.junctions import Merge, steer
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.messages import Messages

_EV_COMMANDS = (Op.SET_EV, Op.SET_ROUTE, Op.DENY_EV, Op.QUERY_EV)


class Core(Assembly):
    """The requester, the paths and the controllers of a window, for each of the `users`."""

    def __init__(self, config: NicConfig, controllers: Callable[[Assembly, str], Any]) -> None:
        super().__init__(config)
        self.users: list[Multipath] = []
        messages, count = Messages(config), sum(TRANSPORTS[name].sprays for name in config.transports)
        self.requester = self.add("requester", Requester(config), send_side(Op.FAIL_QP, Op.QUERY_QP))
        self.paths = self.add("paths", Paths(config), send_side(*_EV_COMMANDS))
        self.congestion = controllers(self, "window")
        self.heard = self.add("merged_heard", Merge("merged_heard", messages.received_reply, count))
        self.failed = self.add("merged_failed", Merge("merged_failed", messages.qp, count))
        self.events = self.paths.events

    def join(self, m: Module, around: Surroundings) -> None:
        requester, paths = self.requester, self.paths
        join_requester(m, around, requester, self.congestion)
        connect(m, self.heard.o, requester.replies)
        connect(m, self.failed.o, requester.failed)
        connect(m, requester.packets, paths.packets)
        connect(m, requester.feedback, paths.feedback)
        connect(m, requester.arrived, paths.arrived)
        connect(m, paths.reach, requester.reach)
        m.d.comb += [
            requester.up.eq(around.usable),
            requester.overfilled.eq(paths.overfilled),
            paths.time.eq(around.time),
            paths.up.eq(around.usable),
            paths.room.eq(around.room),
            *copy_fields(around.registers.ev_report, paths.report),
        ]
        if self.config.in_band is not None:
            m.d.comb += requester.overhead.eq(around.overhead)
        self._part(m, paths.routed, [user.sprayed for user in self.users])
        self._part(m, requester.failures, [user.failures for user in self.users])

    def _part(self, m: Module, source: stream.Interface, sinks: list[stream.Interface]) -> None:
        """Of two users, the second is in band."""
        key = source.p.in_band if len(sinks) > 1 else Value.cast(0)
        for part, sink in zip(steer(m, source, key, range(len(sinks))), sinks, strict=True):
            m.d.comb += forward(part, sink)


class Multipath(Transport):
    """A subclass adds its headers and a responder, and joins the four streams that are its share of the core.

    Attributes
    ----------
    sprayed, failures
        From the core: its packets, each with a path; and its QPs that the requester has failed.
    heard, failed
        To the requester: its replies, and its QPs that are to fail.
    """

    core: Core

    def __init__(self, config: NicConfig, core: Core) -> None:
        super().__init__(config)
        self.core, self.requester, self.unsent = core, core.requester, core.requester.read_errors
        self.heard, self.failed = core.heard.i[len(core.users)], core.failed.i[len(core.users)]
        self.sprayed = stream.Signature(Messages(config).routed_packet).create()
        self.failures = stream.Signature(Messages(config).qp).create()
        core.users.append(self)
