"""The owner of each QP's congestion state."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.commands import CC_PROFILE, CC_PROFILES, QP_CONTEXT, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.congestion.nscc import Nscc, State
from mrcnic_hw.lib.layout import layout_of, subset
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.messages import TIME_BITS, Command, Messages, argument
from mrcnic_hw.protocol import TIMESTAMP_BITS


class Congestion(wiring.Component):
    """Answer each of the requester's signals with the QP's new window.

    A signal takes 6 to 14 cycles, or 4 if the profile is not enabled. Dividing adds 32 once per
    `adjust_units` while the window can grow, 35 to a decrease and 34 to a pause. A new least RTT adds 4, a
    penalty 5 and restoring the window 3. It runs beside the requester, which goes on sending meanwhile.
    A profile is written by a command and read by a later input.

    Members
    -------
    command, signals : In
    windows : Out
        A register. The next signal waits at its end until the last window has been taken.
    """

    def __init__(self, config: NicConfig) -> None:
        messages = Messages(config)
        self._owner = Owner(
            "congestion",
            SOURCES["congestion"],
            rows=config.qps,
            state=State,
            settings=data.StructLayout(subset(QP_CONTEXT, "cc_profile")),
            sampled={"time": TIME_BITS},
        )
        self.taps = self._owner.taps
        super().__init__(
            {
                "time": In(TIME_BITS),
                "command": In(stream.Signature(Command)),
                "signals": In(stream.Signature(messages.signal)),
                "windows": Out(stream.Signature(messages.window)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        owner, state = self._owner, self._owner.state
        command = owner.offer_command(self.command)
        signal = owner.offer("signal", self.signals, self.signals.p.qp)
        owner.elaborate_into(m)
        context = argument(command, QP_CONTEXT)
        owner.install(m, context.cc_profile, when=command.op == Op.SET_QP)

        now = Signal(TIMESTAMP_BITS, reset_less=True)
        m.d.comb += [owner.tap.data.time.eq(self.time), self.busy.eq(owner.busy)]
        with m.If(owner.taking):
            m.d.sync += now.eq(self.time)
        with m.If(self.windows.ready):
            m.d.sync += self.windows.valid.eq(0)

        m.submodules.profiles = profiles = Ram(layout_of(CC_PROFILE), CC_PROFILES)
        profile = profiles.read_data
        nscc = Nscc(m, state, profile, signal, now)

        with m.FSM() as machine:
            with m.State("IDLE"):
                owner.dispatch(m)
            with m.State("COMMAND"):
                m.next = "START"
                with m.If(command.op == Op.SET_CC_PROFILE):
                    m.d.comb += [profiles.write_enable.eq(1), owner.discard.eq(1)]
                    m.next = "IDLE"
            with m.State("START"):
                m.d.sync += [
                    state.eq(0),
                    state.cwnd.eq(context.initial_cwnd),
                    state.max_cwnd.eq(profile.max_cwnd),
                    state.base_rtt.eq(profile.base_rtt),
                    state.target.eq(profile.target_delay),
                    state.measured.eq(~profile.learn_rtt),
                    state.adjusted.eq(now),
                    state.decreased.eq(now),
                ]
                m.next = "IDLE"
            nscc.states(done="ANSWER")
            with m.State("ANSWER"), m.If(~self.windows.valid):
                m.d.sync += [self.windows.valid.eq(1), self.windows.p.qp.eq(owner.row)]
                m.d.sync += [self.windows.p.cwnd.eq(state.cwnd), self.windows.p.pause.eq(nscc.pause)]
                m.next = "IDLE"

        commanded = machine.ongoing("COMMAND")
        m.d.comb += [
            profiles.read_enable.eq(commanded | machine.ongoing("SIGNAL")),
            profiles.read_address.eq(Mux(commanded, context.cc_profile, owner.settings.cc_profile)),
            profiles.write_address.eq(command.index),
            profiles.write_data.eq(argument(command, CC_PROFILE)),
        ]
        return m
