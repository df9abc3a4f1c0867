"""The owner of the congestion windows. The algorithm is a class of its own."""

from collections.abc import Callable

from mrcnic_hw.abi.commands import CC_PROFILE, CC_PROFILES, Op
from mrcnic_model.congestion.window import WindowController
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.settings import Fields, reset_fields
from mrcnic_model.messages import Command, Signal

Algorithm = Callable[[int, Fields, Fields, int], WindowController]


class Congestion(Owner):
    """Answers every signal with the QP's window."""

    KIND = "congestion"

    def __init__(self, shared: Shared, algorithm: Algorithm) -> None:
        super().__init__(shared)
        self.qps: dict[int, WindowController] = {}
        self.watch: Callable[[int, int], None] = lambda qp, cwnd: None
        """Is told of each window."""
        self._algorithm = algorithm
        self._profiles = [reset_fields(CC_PROFILE)] * CC_PROFILES
        self._windows = shared.queues["requester", "window"]

    def on_command(self, command: Command, sampled: Sampled) -> WindowController | None:
        if command.op is Op.SET_CC_PROFILE:
            self._profiles[command.index] = command.argument
            return None
        context = command.argument
        profile = self._profiles[context.cc_profile]
        state = self.qps[command.index] = self._algorithm(command.index, context, profile, sampled.time)
        self.watch(command.index, state.cwnd)
        return state

    def on_signal(self, signal: Signal, sampled: Sampled) -> WindowController:
        state = self.qps[signal.qp]
        self._windows.append(state.take(signal, self._profiles[state.context.cc_profile], sampled.time))
        self.watch(signal.qp, state.cwnd)
        return state
