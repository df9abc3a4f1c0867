"""DCTCP (RFC 8257) as a plug-in: its settings, its RTL and its model.

    mrcnic run --plugin dctcp.py --set nic.cc=dctcp --set workload.kind=incast --check
    mrcnic verilog nic --plugin dctcp.py --out export

A sender keeps alpha, the share of its bytes that switches mark, and answers a mark by cutting its window by
half that share. So a queue that is a little too long costs a little, where TCP would lose half.

The base classes keep the window within its bounds and pace one that is below a packet. Amounts of data are
in units of 256 bytes, as MRC reports them.
"""

from typing import ClassVar

from amaranth.hdl import Module, Mux

from mrcnic.congestion import (
    UNIT_LOG,
    Plugin,
    Signal,
    SignalKind,
    WindowController,
    WindowModel,
    WindowSettings,
    floor_at_zero,
    minimum,
    setting,
)

ALPHA_LOG = 12
ONE = 1 << ALPHA_LOG
"""Alpha when every byte is marked."""
TO_HALF_IN_BYTES = ALPHA_LOG + 1 - UNIT_LOG
"""The shift that turns units x alpha into half as much, in bytes."""
DROPS = (SignalKind.TRIM, SignalKind.LAST_HOP_TRIM, SignalKind.LOSS)


class DctcpSettings(WindowSettings):
    """Each is a key of a scenario's `[dctcp]`, an option of the driver and a field of a register."""

    g_log: int = setting("Alpha's gain g is 2^-g_log.", bits=3, default=4)
    initial_alpha: float = setting("Alpha at the start.", bits=13, step=1 / ONE, default=1, highest=1)
    slow_start: bool = setting(
        "Double the window each round trip, until a mark or drop.", bits=1, default=True
    )


class DctcpModel(WindowModel):
    """One QP. `--check` compares these fields with the RTL's after every signal."""

    def start(self) -> None:
        self.alpha = self.settings.initial_alpha
        self.slow_start = self.settings.slow_start
        self.acked = self.marked = 0  # In this window of data,
        self.span = 0  # which ends once this much has been acknowledged.
        self.stale = 0  # What was sent before the last cut, and so calls for no other.

    def react(self, signal: Signal) -> None:
        self.stale = max(self.stale - signal.units, 0)
        if signal.kind is SignalKind.SACK:
            self.observe(signal)
            self.adjust(signal)
        elif signal.kind in DROPS:
            if self.paced:
                self.shrink(signal)
            elif not self.stale:
                self.back_off(signal, ONE)

    def observe(self, signal: Signal) -> None:
        # A marked packet draws a SACK at once, so any others that it covers had no mark.
        self.acked += signal.units
        if signal.marked:
            self.marked += min(signal.units, (self.settings.packet_bytes >> UNIT_LOG) + 1)
        if self.acked > self.span:
            self.alpha += ONE * self.marked // self.acked - self.alpha >> self.settings.g_log
            self.span = self.cwnd >> UNIT_LOG
            if not (self.marked or self.slow_start or self.paced):
                self.cwnd += self.settings.packet_bytes
            self.acked = self.marked = 0

    def adjust(self, signal: Signal) -> None:
        if self.paced:
            self.follow_delay(signal)
        elif signal.marked and not self.stale:
            self.back_off(signal, self.alpha)
        elif self.slow_start:
            self.cwnd += signal.units << UNIT_LOG

    def back_off(self, signal: Signal, share: int) -> None:
        self.cwnd -= (self.cwnd >> UNIT_LOG) * share >> TO_HALF_IN_BYTES
        self.stale, self.slow_start = signal.inflight_units, False


class Dctcp(WindowController):
    """The same rule for every QP of a NIC, as states of a machine. Each takes one cycle."""

    STATE: ClassVar = {"alpha": 13, "slow_start": 1, "acked": 17, "marked": 17, "span": 16, "stale": 16}
    DIVIDER_BITS = 31, 17

    def start(self, m: Module) -> None:
        m.d.sync += self.state.alpha.eq(self.settings.initial_alpha)
        m.d.sync += self.state.slow_start.eq(self.settings.slow_start)

    def react(self, m: Module) -> None:
        state, signal = self.state, self.signal
        m.d.sync += state.stale.eq(floor_at_zero(state.stale - signal.units))
        with m.If(signal.kind == SignalKind.SACK):
            one_packet = minimum(signal.units, self.settings.packet_bytes[UNIT_LOG:] + 1)
            m.d.sync += state.acked.eq(state.acked + signal.units)
            m.d.sync += state.marked.eq(state.marked + Mux(signal.marked, one_packet, 0))
            m.next = "OBSERVE"
        with m.Elif(signal.kind.matches(*DROPS)):
            m.next = "DROP"

    def states(self, m: Module) -> None:
        state, settings, signal = self.state, self.settings, self.signal
        cwnd_units = state.cwnd[UNIT_LOG:]

        with m.State("OBSERVE"):
            m.next = "ADJUST"
            with m.If(state.acked > state.span):
                self.divide(m, state.marked << ALPHA_LOG, state.acked)
                m.next = "END_OF_WINDOW"
        with m.State("END_OF_WINDOW"), m.If(~self.divider.busy):
            share = self.divider.quotient[: len(state.alpha)]
            m.d.sync += state.alpha.eq(state.alpha + (share - state.alpha >> settings.g_log))
            m.d.sync += [state.span.eq(cwnd_units), state.acked.eq(0), state.marked.eq(0)]
            with m.If(~(state.marked.any() | state.slow_start | self.paced)):
                self.grow(m, settings.packet_bytes)
            m.next = "ADJUST"

        with m.State("ADJUST"):
            m.next = "FINISH"
            with m.If(self.paced):
                self.follow_delay(m)
            with m.Elif(signal.marked & (state.stale == 0)):
                self.multiply(m, cwnd_units, state.alpha)
                m.next = "BACK_OFF"
            with m.Elif(state.slow_start):
                self.grow(m, signal.units << UNIT_LOG)
        with m.State("DROP"):
            m.next = "FINISH"
            with m.If(self.paced):
                self.shrink(m)
            with m.Elif(state.stale == 0):
                self.multiply(m, cwnd_units, ONE)
                m.next = "BACK_OFF"

        with m.State("BACK_OFF"):
            m.d.sync += [state.stale.eq(signal.inflight_units), state.slow_start.eq(0)]
            m.next = "CUT"
        with m.State("CUT"):
            self.cut(m, self.product >> TO_HALF_IN_BYTES)
            m.next = "FINISH"


DCTCP = Plugin(name="dctcp", settings=DctcpSettings, model=DctcpModel, rtl=Dctcp)
