"""Writes the completion rings, events among them, and raises the interrupt."""

from dataclasses import dataclass

from mrcnic_hw.abi.commands import CQ_CONTEXT
from mrcnic_hw.abi.rings import CQE, Event, Status
from mrcnic_model.lib.layout import Layout
from mrcnic_model.lib.memory import Access
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.serial import MSN_MASK
from mrcnic_model.lib.settings import Fields, reset_fields
from mrcnic_model.messages import Command, Completion, Notice

_CQE = Layout(CQE, "qp", "index", "length", "immediate", "status", "receive", "event", "phase")


@dataclass(slots=True)
class CqState:
    row: int
    context: Fields
    produced: int = 0
    consumed: int = 0
    armed: bool = False
    broken: bool = False


class Completions(Owner):
    KIND = "completions"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._cqs: dict[int, CqState] = {}
        self._last_write: Access | None = None

    def on_command(self, command: Command, _: Sampled) -> CqState:
        state = self._cqs[command.index] = CqState(command.index, command.argument)
        return state

    def on_doorbell(self, message: tuple[int, int, int], _: Sampled) -> CqState:
        cq, consumed, arm = message
        state = self._state(cq)
        state.consumed = consumed
        if arm and state.produced != consumed:
            self._raise_interrupt()
        elif arm:
            state.armed = True
        return state

    def on_send(self, completion: Completion, sampled: Sampled) -> CqState:
        state = self._state(completion.cq)
        if not self._write(state, completion, Event.NONE):
            if sampled.room:
                self._shared.serving[completion.qp].doors["overflow"].append(completion.qp)
            if not state.broken:
                state.broken = True
                self._shared.queues[self.name, "overflow"].append(Notice(Event.CQ_OVERFLOW, 0, state.row))
        return state

    def on_receive(self, entry: Completion | Notice, sampled: Sampled) -> CqState | None:
        return self._on_event(entry) if isinstance(entry, Notice) else self.on_send(entry, sampled)

    def _on_event(self, notice: Notice) -> CqState | None:
        events = self._registers.events
        if not events.enabled:
            return None
        state = self._state(events.cq % self._config.cqs)
        self._write(
            state, Completion(state.row, notice.qp, 0, Status.OK, immediate=notice.data), notice.event
        )
        return state

    def on_overflow(self, notice: Notice, _: Sampled) -> CqState | None:
        return self._on_event(notice)

    def on_endpoint(self, notice: Notice, _: Sampled) -> CqState | None:
        return self._on_event(notice)

    def on_paths(self, notice: Notice, _: Sampled) -> CqState | None:
        return self._on_event(notice)

    def _write(self, state: CqState, entry: Completion, event: Event) -> bool:
        """Add an entry, or count it as dropped and return False."""
        entries = 1 << state.context.size_log
        if state.broken or state.produced - state.consumed & MSN_MASK >= entries:
            self._counters["cq_overflows"] += 1
            return False
        phase, place = 1 - state.produced // entries % 2, state.produced % entries
        cqe = _CQE.pack(
            [entry.qp, entry.index, entry.length, entry.immediate, entry.status, entry.receive, event, phase]
        )
        address = state.context.address + place * len(cqe)
        self._last_write = self._shared.access(None, entry.qp, address, len(cqe), cqe)
        state.produced = state.produced + 1 & MSN_MASK
        if state.armed:
            state.armed = False
            self._raise_interrupt()
        return True

    def _raise_interrupt(self) -> None:
        if self._last_write is None or self._last_write.answered:
            self._shared.interrupt = True
        else:
            self._last_write.then = self._interrupt_after

    def _interrupt_after(self, _: Access) -> None:
        self._shared.interrupt = True

    def _state(self, cq: int) -> CqState:
        if (state := self._cqs.get(cq)) is None:
            state = self._cqs[cq] = CqState(cq, reset_fields(CQ_CONTEXT))
        return state
