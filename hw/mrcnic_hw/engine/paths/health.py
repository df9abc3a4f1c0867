"""What feedback and software do to an EV's state (MRC 9.3.1, 9.3.2.1)."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream

from mrcnic_hw.abi.commands import EV, QP_CONTEXT, Balancer, Op
from mrcnic_hw.abi.rings import Event
from mrcnic_hw.engine.paths.datapath import Datapath
from mrcnic_hw.engine.paths.state import PENALTY_BITS, REUSED_EVS
from mrcnic_hw.lib.bits import ones_below, saturate
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.serial import before, distance
from mrcnic_hw.messages import EV_NUMBER_BITS, PathNews, argument

MARK_PENALTY = 1
TRIM_PENALTY = 4
LOSS_PENALTY = 15


class HealthKeeper:
    """An arrival takes two cycles, good news three, a path probe's answer four and bad news five.

    An event adds one.
    """

    def __init__(self, m: Module, d: Datapath, events: stream.Interface) -> None:
        self.m, self.d, self._events = m, d, events
        self._active_evs = Signal(range(d.config.evs + 1), name="active_evs", reset_less=True)
        self._joins, self._leaves = Signal(name="joins"), Signal(name="leaves")
        self._retired = Signal(name="retired")
        self._recycling = d.settings.balancer == Balancer.RECYCLE
        self._trusted = d.held_health.doubt == 0
        m.d.sync += self._active_evs.eq(sum(d.state.active))
        m.d.comb += [events.p.qp.eq(d.qp), events.p.data.eq(d.ev)]
        m.d.comb += events.p.event.eq(Mux(self._retired, Event.EV_BAD, Event.EV_GOOD))

    def count_active(self) -> None:
        """Call after the state machine."""
        m, d = self.m, self.d
        for port, active in enumerate(d.state.active):
            with m.If((self._joins | self._leaves) & (d.port == port)):
                m.d.sync += active.eq(active + Mux(self._joins, 1, -1))

    def _look_then(self, name: str) -> None:
        """Two states that fetch the health of the EV in hand, and then go on to `name`."""
        with self.m.State(f"READ_FOR_{name}"):
            self.m.next = f"HOLD_FOR_{name}"
        with self.m.State(f"HOLD_FOR_{name}"):
            self.m.next = name

    def command_states(self, command: data.View, report: data.View) -> None:
        m, d, state, old = self.m, self.d, self.d.state, self.d.held_health
        context, named = argument(command, QP_CONTEXT), argument(command, EV)

        with m.State("COMMAND"):
            m.d.sync += d.ev.eq(Cat(named.k[: d.k_bits], named.port))
            m.next = "READ_FOR_OBEY"
            with m.If(command.op == Op.SET_QP):
                mask = ones_below(context.evs_log, d.k_bits)
                m.d.sync += [state.eq(0), state.lfsr.eq(context.seed), state.next_psn.eq(context.send_psn)]
                m.d.sync += [state.peer_ports.eq(-1), d.ev.eq(0)]
                for port in range(d.config.ports):
                    m.d.sync += state.key[port].eq(context.seed & mask)
                    m.d.sync += state.active[port].eq(Mux(context.ports[port], mask + 1, 0))
                m.next = "FORGIVE"
        with m.State("FORGIVE"):
            m.d.comb += [d.healths.write_data.eq(0), d.healths.write_enable.eq(1)]
            m.d.sync += d.ev.eq(d.ev + 1)
            with m.If(d.ev.all()):
                m.next = "IDLE"

        self._look_then("OBEY")
        with m.State("OBEY"):
            with m.Switch(command.op):
                with m.Case(Op.SET_EV):
                    m.d.comb += d.entropies.write_enable.eq(1)
                with m.Case(Op.DENY_EV), m.If(d.is_own):
                    d.write_health(denied=named.denied)
                    m.d.comb += self._joins.eq(self._trusted & old.denied & ~named.denied)
                    m.d.comb += self._leaves.eq(self._trusted & ~old.denied & named.denied)
                with m.Case(Op.QUERY_EV):
                    m.d.sync += [*copy_fields(report, old), report.peer_ports.eq(state.peer_ports)]
                    m.d.sync += report.active_evs.eq(self._active_evs)
            m.next = "IDLE"

    def feedback_states(self, feedback: data.View) -> None:
        m, d, state, news = self.m, self.d, self.d.state, feedback.news
        answered = news.matches(PathNews.ANSWERED, PathNews.ANSWERED_MARKED)

        with m.State("FEEDBACK"):
            number = feedback.psn[:EV_NUMBER_BITS]
            # A marked EV is not recycled, and that is penalty enough.
            unheeded = (news == PathNews.MARKED) & self._recycling
            m.d.comb += d.used.read_address.eq(d.place(feedback))
            m.d.sync += d.ev.eq(number)
            m.next = "IDLE"
            with m.If(answered & (number < d.config.evs)):
                m.next = "READ_FOR_JUDGE"
            with m.Elif(~answered & ~unheeded & before(feedback.psn, state.next_psn)):
                m.next = "FIND_EV"
        with m.State("FIND_EV"):
            m.d.sync += d.ev.eq(d.used.read_data)
            m.next = "READ_FOR_JUDGE"
            with m.If(news == PathNews.GOOD):
                self._recycle()
                m.next = "PRAISE"
            with m.Elif((news == PathNews.MARKED_AGAIN) & self._recycling):
                # Every path is congested, and changing them would only unsettle the spray.
                self._recycle()
                m.next = "IDLE"
        with m.State("PRAISE"):
            m.d.sync += [state.proven.eq(d.ev), state.has_proven.eq(1)]
            m.next = "IDLE"

        self._look_then("JUDGE")
        with m.State("JUDGE"):
            m.next = "IDLE"
            with m.If(answered):
                with m.If(d.is_own):
                    self._revive(news == PathNews.ANSWERED_MARKED)
            with m.Elif(news.matches(PathNews.LOST, PathNews.CONDEMNED)):
                self._doubt(news == PathNews.CONDEMNED)
            with m.Else():
                charge = Mux(news == PathNews.TRIMMED, TRIM_PENALTY, MARK_PENALTY)
                d.write_health(penalty=saturate(d.held_health.penalty + charge, PENALTY_BITS))
        with m.State("SUSPECT"):
            # Its probe has just left. If it has the most doubt, two went unanswered before that one.
            m.next = "IDLE"
            with m.If(d.held_health.doubt.all()):
                self._retire()
            with m.Else():
                d.write_health(doubt=d.held_health.doubt + 1)
        with m.State("ANNOUNCE"):
            m.d.comb += self._events.valid.eq(1)
            with m.If(self._events.ready):
                m.next = "IDLE"

    def arrival_states(self, arrived: data.View) -> None:
        m, d = self.m, self.d
        with m.State("ARRIVED"):
            m.d.comb += d.used.read_address.eq(d.place(arrived))
            current = d.settings.enabled & (arrived.epoch == d.settings.epoch)
            m.next = "IDLE"
            with m.If(current & before(arrived.psn, d.state.next_psn[: len(arrived.psn)])):
                m.next = "RECYCLE"
        with m.State("RECYCLE"):
            self._recycle()
            m.next = "IDLE"

    def _recycle(self) -> None:
        """Queue the EV that `used` has just given, unless another is written."""
        m, d, state = self.m, self.d, self.d.state
        with m.If(self._recycling & ~distance(state.recycle_tail, state.recycle_head)[-1]):
            m.d.comb += d.recycled.write_enable.eq(1)
            m.d.sync += state.recycle_tail.eq(state.recycle_tail + 1)
            m.d.sync += state.remembered.eq(state.remembered + (state.remembered != REUSED_EVS))

    def _doubt(self, condemned: Value) -> None:
        m, d, old = self.m, self.d, self.d.held_health
        above_minimum = (d.settings.path_probe_ticks != 0) & (self._active_evs > d.settings.min_active_evs)
        leaves = self._trusted & ~old.denied & above_minimum
        d.write_health(penalty=LOSS_PENALTY)
        # The queued EVs were good before the loss, and may share its cause.
        m.d.sync += d.state.recycle_head.eq(d.state.recycle_tail)
        with m.If(leaves):
            d.write_health(doubt=1)
            m.d.comb += self._leaves.eq(1)
            m.d.sync += d.state.doubted_evs.eq(d.state.doubted_evs + 1)
        with m.Elif(self._trusted):
            # It cannot be spared, so at least it must not be a favourite.
            m.d.sync += [d.state.remembered.eq(0), d.state.reused.eq(0)]
            m.d.sync += d.state.has_proven.eq(d.state.has_proven & (d.state.proven != d.ev))
        with m.If(condemned & (leaves | ~self._trusted) & ~old.bad):
            self._retire()

    def _retire(self) -> None:
        m, d = self.m, self.d
        d.write_health(bad=1, doubt=-1)
        m.d.comb += d.count.evs_retired.eq(1)
        m.d.sync += self._retired.eq(1)
        m.next = "ANNOUNCE"

    def _revive(self, marked: Value) -> None:
        m, d, state, old = self.m, self.d, self.d.state, self.d.held_health
        m.d.sync += state.peer_ports.eq(state.peer_ports | 1 << d.port)
        m.d.sync += [state.proven.eq(d.ev), state.has_proven.eq(1)]
        with m.If(~marked):
            self._recycle()
            m.d.comb += d.recycled.write_data.eq(d.ev)
        with m.If(~self._trusted):
            d.write_health(penalty=marked, bad=0, doubt=0)
            m.d.comb += self._joins.eq(~old.denied)
            m.d.sync += state.doubted_evs.eq(state.doubted_evs - 1)
        with m.If(old.bad):
            m.d.comb += d.count.evs_revived.eq(1)
            m.d.sync += self._retired.eq(0)
            m.next = "ANNOUNCE"
