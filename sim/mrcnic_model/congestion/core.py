"""The owner of the congestion windows. The algorithm is a class of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from mrcnic_hw.abi.commands import CC_PROFILE, CC_PROFILES, Op
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.serial import STAMP_MASK
from mrcnic_model.lib.settings import Fields, reset_fields
from mrcnic_model.messages import Command, Signal


class CongestionControl(Protocol):
    """One QP's algorithm. `now` is in ticks and wraps at 16 bits."""

    cwnd: int

    def on_signal(self, signal: Signal, profile: Fields, now: int) -> int:
        """Change `cwnd`, and return the least number of ticks before the next packet."""


Algorithm = Callable[[int, Fields, int], CongestionControl]
"""Starts a QP's congestion control from its first window, its `CC_PROFILE` and `now`."""


@dataclass(slots=True)
class CongestionState:
    row: int
    context: Fields
    control: CongestionControl


class Congestion(Owner):
    """Answers every signal with the QP's window."""

    KIND = "congestion"

    def __init__(self, shared: Shared, algorithm: Algorithm) -> None:
        super().__init__(shared)
        self.qps: dict[int, CongestionState] = {}
        self.watch: Callable[[int, int], None] = lambda qp, cwnd: None
        """Is told of each window."""
        self._algorithm = algorithm
        self._profiles = [reset_fields(CC_PROFILE)] * CC_PROFILES
        self._windows = shared.queues["requester", "window"]

    def on_command(self, command: Command, sampled: Sampled) -> CongestionState | None:
        if command.op is Op.SET_CC_PROFILE:
            self._profiles[command.index] = command.argument
            return None
        context = command.argument
        profile = self._profiles[context.cc_profile]
        control = self._algorithm(context.initial_cwnd, profile, sampled.time & STAMP_MASK)
        self.qps[command.index] = CongestionState(command.index, context, control)
        self.watch(command.index, control.cwnd)
        return self.qps[command.index]

    def on_signal(self, signal: Signal, sampled: Sampled) -> CongestionState:
        state = self.qps[signal.qp]
        profile = self._profiles[state.context.cc_profile]
        pause = state.control.on_signal(signal, profile, sampled.time & STAMP_MASK) if profile.enabled else 0
        self._windows.append((signal.qp, state.control.cwnd, pause))
        self.watch(signal.qp, state.control.cwnd)
        return state
