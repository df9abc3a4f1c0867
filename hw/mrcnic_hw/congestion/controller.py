"""What every congestion controller is built on. docs/congestion.md says how to write one."""

from collections.abc import Mapping
from typing import ClassVar

from amaranth.hdl import Module, Mux, ShapeLike, Signal, ValueLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.commands import CC_PROFILE, CC_PROFILES, QP_CONTEXT, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.lib.divider import Divider
from mrcnic_hw.lib.layout import layout_of, subset
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.messages import TIME_BITS, Command, Messages, argument

FACTOR_BITS = 18
"""The width of the one multiplier, which is that of a DSP block."""


def register(shape: ShapeLike, name: str) -> Signal:
    """A value that one state of a machine leaves for a later one."""
    return Signal(shape, name=name, reset_less=True)


class Controller(wiring.Component):
    """Own each QP's `STATE`, and run a subclass's rule on it, for one signal at a time.

    The rule is a part of this block's state machine. It finds the QP's row in `state`, its profile in
    `settings`, the input in `signal` and the time in `now`. It runs beside the requester, which goes on
    sending meanwhile. A profile is written by a command and read by a later input.

    Members
    -------
    command, signals : In
    answers : Out
        A register. The next signal waits at its end until the last answer has been taken.
    """

    STATE: ClassVar[Mapping[str, ShapeLike]] = {}
    """The fields of a QP's row, beside those of the base classes. All start at 0."""
    DIVIDER_BITS: ClassVar[tuple[int, int]]
    """The widths of a dividend and a divisor."""

    def __init__(self, config: NicConfig) -> None:
        messages = Messages(config)
        tables = [vars(each).get("STATE", {}) for each in reversed(type(self).__mro__)]
        self._owner = Owner(
            "congestion",
            SOURCES["congestion"],
            rows=config.qps,
            state=data.StructLayout({name: shape for table in tables for name, shape in table.items()}),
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
        self._profiles = Ram(layout_of(CC_PROFILE), CC_PROFILES)
        self._factors = register(FACTOR_BITS, "multiplicand"), register(FACTOR_BITS, "multiplier")
        self._context = argument(self._owner.offer_command(self.command), QP_CONTEXT)
        self.signal = self._owner.offer("signal", self.signals, self.signals.p.qp)
        self.state, self.settings = self._owner.state, self._profiles.read_data
        self.now, self.product = register(TIME_BITS, "now"), register(2 * FACTOR_BITS, "product")
        self.divider = Divider(*self.DIVIDER_BITS)

    def start(self, m: Module) -> None:
        """Give a new QP's fields the values that are not 0."""

    def react(self, m: Module) -> None:
        """The body of the rule's first state. Unless it sets `m.next`, the rule ends there."""
        raise NotImplementedError(f"{type(self).__name__} needs a method react(self, m)")

    def states(self, m: Module) -> None:
        """The rule's further states. It ends by going to `FINISH`."""

    def multiply(self, m: Module, a: ValueLike, b: ValueLike) -> None:
        """`product` shows it two states later."""
        m.d.sync += [self._factors[0].eq(a), self._factors[1].eq(b)]

    def divide(self, m: Module, dividend: ValueLike, divisor: ValueLike, *, when: ValueLike = 1) -> None:
        """A later state waits while `divider.busy`, and then has `divider.quotient`."""
        divider = self.divider
        m.d.comb += [divider.start.eq(when), divider.dividend.eq(dividend), divider.divisor.eq(divisor)]

    def _start(self, m: Module) -> None:
        """As `start`, for the fields of a base class."""

    def _shared_steps(self, m: Module) -> None:
        """What a base class does in every cycle, unless a state says otherwise."""

    def _signal_states(self, m: Module) -> None:
        """From `SIGNAL`, in which `settings` is read, to `ANSWER` or `IDLE`."""
        raise NotImplementedError

    def _answer(self, answer: data.View) -> list:
        raise NotImplementedError

    def elaborate(self, platform: object) -> Module:
        m = Module()
        owner, profiles, command, answers = self._owner, self._profiles, self.command.p, self.windows
        owner.elaborate_into(m)
        owner.install(m, self._context.cc_profile, when=command.op == Op.SET_QP)
        m.submodules.profiles, m.submodules.divider = profiles, self.divider
        m.d.comb += [owner.tap.data.time.eq(self.time), self.busy.eq(owner.busy | answers.valid)]
        m.d.sync += self.product.eq(self._factors[0] * self._factors[1])
        with m.If(owner.taking):
            m.d.sync += self.now.eq(self.time)
        with m.If(answers.ready):
            m.d.sync += answers.valid.eq(0)
        self._shared_steps(m)

        with m.FSM() as machine:
            with m.State("IDLE"):
                owner.dispatch(m)
            with m.State("COMMAND"):
                m.next = "START"
                with m.If(command.op == Op.SET_CC_PROFILE):
                    m.d.comb += [profiles.write_enable.eq(1), owner.discard.eq(1)]
                    m.next = "IDLE"
            with m.State("START"):
                m.d.sync += self.state.eq(0)
                self._start(m)
                self.start(m)
                m.next = "IDLE"
            self._signal_states(m)
            with m.State("ANSWER"), m.If(~answers.valid):
                m.d.sync += [answers.valid.eq(1), answers.p.qp.eq(owner.row), *self._answer(answers.p)]
                m.next = "IDLE"

        commanded = machine.ongoing("COMMAND")
        m.d.comb += [
            profiles.read_enable.eq(commanded | machine.ongoing("SIGNAL")),
            profiles.read_address.eq(Mux(commanded, self._context.cc_profile, owner.settings.cc_profile)),
            profiles.write_address.eq(command.index),
            profiles.write_data.eq(argument(command, CC_PROFILE)),
        ]
        return m
