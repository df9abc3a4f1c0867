"""A transport's congestion controllers: one owner for each, which keeps its QPs and profiles."""

from collections.abc import Callable

from mrcnic_hw.abi.commands import CC_PROFILES, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.controllers import CONTROLLERS, profile_register, serving, slots_of
from mrcnic_hw.abi.trace import controller_sources
from mrcnic_model.assembly import Assembly, Concern, send_side
from mrcnic_model.lib.junctions import Merge
from mrcnic_model.lib.owner import Owner, Queue, Sampled, Shared
from mrcnic_model.lib.settings import Fields, reset_fields
from mrcnic_model.lib.timers import Timers
from mrcnic_model.messages import Answer, Command, Signal

from .controller import Controller, Receiver
from .dcqcn import Dcqcn
from .nscc import Nscc
from .rccc import Rccc
from .telemetry import Telemetry

CLASSES: dict[str, type[Controller]] = {"nscc": Nscc, "dcqcn": Dcqcn, "rccc": Rccc, "telemetry": Telemetry}


def add_controllers(transport: Assembly, shared: Shared, controls: str, answers: Queue) -> None:
    """Give a transport each of the NIC's controllers that `controls` what it enforces."""
    slots = slots_of(shared.config, controls)
    merge = Merge(shared, f"merged_{controls}s", answers, len(slots))
    for (name, slot), queue in zip(reversed(slots.items()), merge.queues, strict=True):
        owner = Congestion(shared, name, slot, queue)
        transport.add(owner, owner.takes)
    transport.add(merge)


def profiles_of(slot: int) -> Concern:
    return {Op.SET_CC_PROFILE: lambda command: command.index // CC_PROFILES == slot}


def receivers(config: NicConfig) -> list[Receiver]:
    """The receiver's side for each value of a QP's `cc`."""
    made = {name: CLASSES[name].RECEIVER(config) for name in slots_of(config, "window")}
    return [made[name] for name in serving(config, "window")]


class _States(dict[int, Controller]):
    """A QP that is not enabled keeps only what its state starts from, until a signal reaches it."""

    def __init__(self, start: Callable[[int, Fields, Fields, int], Controller]) -> None:
        self._start = start
        self._starts: dict[int, tuple[Fields, Fields, int]] = {}

    def __missing__(self, qp: int) -> Controller:
        state = self[qp] = self._start(qp, *self._starts[qp])
        return state

    def load(self, qp: int, context: Fields, profile: Fields, time: int) -> Controller:
        self._starts[qp] = context, profile, time
        state = self.__missing__(qp)
        return state if context.enabled else self.pop(qp)


class Congestion(Owner):
    KIND = "cc_"

    def __init__(self, shared: Shared, name: str, slot: int, answers: Queue) -> None:
        self.declared, self.rule = CONTROLLERS[name], CLASSES[name]
        super().__init__(shared, name, controller_sources(SignalKind.TIMER in self.declared.asks_for))
        self.qps = _States(self._start)
        self.watch: Callable[[Answer], None] = lambda answer: None
        """Is told of each QP's start, and of each answer."""
        self.takes = send_side() | profiles_of(slot)
        self._answers = answers
        self._profiles = [reset_fields(profile_register(name, slot))] * CC_PROFILES
        self._timers = Timers(self.qps, Controller.ticks_until_woken, self._wake)
        if "timer" in self.sources:
            shared.timers.append(self._timers)

    def on_command(self, command: Command, sampled: Sampled) -> Controller | None:
        if command.op is Op.SET_CC_PROFILE:
            self._profiles[command.index % CC_PROFILES] = command.argument
            return None
        qp, context = command.index, command.argument
        state = self.qps.load(qp, context, self._profiles[context.cc_profile], sampled.time)
        self.watch(Answer(qp, context.initial_cwnd))
        return state

    def _start(self, qp: int, context: Fields, profile: Fields, time: int) -> Controller:
        state = self.rule(qp, context, profile, time)
        state.may_wake = "timer" in self.inputs
        return state

    def on_signal(self, signal: Signal, sampled: Sampled) -> Controller:
        state = self.qps[signal.qp]
        if answer := state.take(signal, self._profiles[state.context.cc_profile], sampled.time):
            self._answers.append(answer)
            self.watch(answer)
        if state.waking:
            self._timers.rearmed.add(signal.qp)
        return state

    def on_timer(self, qp: int, sampled: Sampled) -> Controller:
        state = self.qps[qp]
        if state.ticks_until_woken(sampled.time) == 0:
            state.waking = False
            self.on_signal(Signal(qp, SignalKind.TIMER), sampled)
        return state

    def _wake(self, qp: int, time: int) -> None:
        self.on_timer(qp, Sampled(time))
