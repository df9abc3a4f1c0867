"""Holds one RTL NIC against the golden model."""

from collections import deque
from collections.abc import Callable, Sized
from functools import partial

from mrcnic_hw.abi.config import NicConfig
from mrcnic_model.lib.owner import NotPending
from mrcnic_model.lib.pool import Pool
from mrcnic_model.nic import Nic
from mrcnic_model.wire import first_difference

from .history import explained
from .inputs import Input
from .link import LinkChecker
from .mismatch import Mismatch
from .nic_memory import ExpectedBursts
from .nic_states import STATE, ExpectedStates, ev_state, expected_states
from .owner_tap import OwnerTap
from .taps import TapLayout, TapLayouts, unpacker

_POOL = "_pool"
_KEPT_INPUTS = 256


class NicChecker:
    """Gives the model the inputs that the RTL took, in its order, and raises `Mismatch` where they differ.

    Within a cycle, call it first with the inputs (`frame_in`, `memory_read`, `memory_write`), then with the
    taps, an owner's `_state` tap before its own, and then with `frame_out`. A `master` is a lane, or None for
    the ring bus. Only what is in flight and the last inputs are kept, however long the run.
    """

    def __init__(self, name: str, config: NicConfig, tap_layouts: TapLayouts) -> None:
        self.name = name
        self.events = 0
        """Inputs given to the model's owners and registers."""
        self._model = Nic(config)
        self._accesses = self._model.accesses
        self._cycle = 0
        self._states = expected_states(tap_layouts)
        self._healths: deque[tuple[tuple[int, int, str], Input]] = deque()
        self._recent: deque[Input] = deque(maxlen=_KEPT_INPUTS)
        self._built: deque[tuple[object, Input]] = deque(maxlen=_KEPT_INPUTS // 4)
        """A lane's newest frame, after each of its last inputs."""
        self._arrivals = [f"received on port {port}" for port in range(config.ports)]
        self._lane_ports, self._beat_bytes = config.lane_ports, config.data_bytes
        masters = (None, *range(len(config.lanes)))
        buses = {master: "ring" if master is None else f"lane{master}" for master in masters}
        bursts = partial(ExpectedBursts, config=config, mismatch=self.mismatch)
        self._reads = {master: bursts(f"{bus} read") for master, bus in buses.items()}
        self._writes = {master: bursts(f"{bus} write") for master, bus in buses.items()}
        self.pools = {
            name: each
            for name, owner in self._model.owners.items()
            if isinstance(each := getattr(owner, "pool", None), Pool)
        }
        self._free = {name: pool.blocks for name, pool in self.pools.items() if name + _POOL in tap_layouts}
        """What the RTL last showed of each pool. It may lag behind the model until it has come to rest."""
        self._link = LinkChecker(self._model.ends, tap_layouts, self.mismatch)
        self.owner_taps = {
            name: OwnerTap(owner, tap_layouts[name], self._states.get(name + STATE))
            for name, owner in self._model.owners.items()
            if name in tap_layouts
        }
        self._handlers = {
            tap: self._handler(tap, layout)
            for tap, layout in tap_layouts.items()
            if tap not in self.owner_taps and not tap.endswith(STATE)
        }

    def tap(self, cycle: int, name: str, value: int) -> None:
        self._cycle = cycle
        if tap := self.owner_taps.get(name):
            self._step(name, tap, value)
        elif states := self._states.get(name):
            if not states.take(value):
                raise self._wrong_state(name, states, value)
        elif not name.endswith(STATE):
            self._handlers[name](value)

    def frame_in(self, cycle: int, port: int, frame: bytes) -> None:
        """A whole frame, at its first beat. It is a `BadFrame` if it ends with `tuser`."""
        self._cycle = cycle
        self._recent.append(Input(cycle, None, self._arrivals[port], frame))
        if inner := self._link.frame_in(port, frame):
            self._model.receive(port, inner)

    def frame_out(self, cycle: int, port: int, frame: bytes) -> None:
        """A whole frame, at its last beat."""
        self._cycle = cycle
        if not (frame := self._link.frame_out(port, frame)):
            return
        frames = self._model.outlets[port].frames
        if not frames:
            raise self.mismatch(f"frame on port {port}", bytes(frame), None)
        qp, built, cut = frames.popleft()
        expected = built
        if cut:
            beats = max(len(frame) // self._beat_bytes, 1) * self._beat_bytes
            expected = expected[:beats] + frame[-1:]
        if frame != expected:
            field, rtl, model = first_difference(bytes(frame), expected)
            cause = next((cause for each, cause in self._built if each is built), None)
            raise self.mismatch(f"{field} of the frame on port {port}", rtl, model, qp, cause)

    def pass_in(self, cycle: int, port: int, frame: bytes) -> None:
        """A whole frame from the host on the pass-through port, by its last beat."""
        self._cycle = cycle
        self._recent.append(Input(cycle, None, f"given to pass through port {port}", bytes(frame)))
        self._model.pass_ins[port].offer(bytes(frame))

    def pass_out(self, cycle: int, port: int, frame: bytes) -> None:
        """A whole frame for the host, at its last beat. Those that it never takes may stay in the queue."""
        self._cycle = cycle
        frames = self._model.pass_outs[port].frames
        expected = frames.popleft() if frames else None
        if frame != expected:
            raise self.mismatch(f"frame passed through from port {port}", bytes(frame), expected)

    def memory_read(self, cycle: int, master: int | None, address: int, data: bytes, error: bool) -> None:
        """A whole burst of full beats, as the first is offered."""
        self._cycle = cycle
        if self._accesses:
            self._sort_accesses(None)
        self._reads[master].read(address, data, error)

    def memory_write(self, cycle: int, master: int | None, address: int, data: bytes, error: bool) -> None:
        """The strobed bytes of one burst, as its response is offered."""
        self._cycle = cycle
        if self._accesses:
            self._sort_accesses(None)
        self._writes[master].write(address, data, error)

    def finish(self) -> None:
        """The RTL has come to rest, so the model must have nothing left to do or to see."""
        self._sort_accesses(None)
        awaited: dict[str, Sized] = {
            **{tap: states.rows for tap, states in self._states.items()},
            **{bus.name: bus.accesses for bus in (*self._reads.values(), *self._writes.values())},
            **{f"frame from {lane.name}": lane.frames for lane in self._model.transmitters},
            **{f"frame from {port.name}": port.owed for port in self._model.outlets},
            "health": self._healths,
        }
        pending = [f"{len(queue)} x {what}" for what, queue in awaited.items() if queue]
        if pending := pending + self._model.pending() + self._link.pending() + self._blocks_not_back():
            raise self.mismatch("work left at the end", None, ", ".join(pending))
        for name, free in self._free.items():
            if free != self.pools[name].free:
                raise self.mismatch(f"the free blocks of {name} at the end", free, self.pools[name].free)

    def mismatch(
        self, field: str, rtl: object, model: object, qp: int | None = None, cause: Input | None = None
    ) -> Mismatch:
        return explained(Mismatch(self.name, self._cycle, field, rtl, model, qp), cause, self._recent)

    def _blocks_not_back(self) -> list[str]:
        """A NIC that is not enabled runs no timer, so it may rest with work in flight."""
        return [
            f"{count} x block of {name} for QP {qp}"
            for name, pool in (self.pools.items() if self._model.enabled else ())
            for qp, count in pool.held.items()
            if not self._model.owners[name].may_hold(qp)
        ]

    def _sort_accesses(self, cause: Input | None) -> None:
        while self._accesses:
            access = self._accesses.popleft()
            master = None if access.master is None else access.master // self._lane_ports
            (self._reads if access.data is None else self._writes)[master].accesses.append((access, cause))

    def _handler(self, tap: str, layout: TapLayout) -> Callable[[int], None]:
        if tap.endswith(_POOL):
            return partial(self._free.__setitem__, tap.removesuffix(_POOL))
        if tap in self._link.handlers:
            return self._link.handlers[tap]
        if tap == "registers":
            return partial(self._write_register, unpacker(layout))
        if tap == "health":
            return partial(self._compare_health, unpacker(layout))
        raise ValueError(f"the RTL has a tap named {tap}, and the model no such owner")

    def _step(self, name: str, tap: OwnerTap, value: int) -> None:
        """The RTL reports that this owner took an input."""
        self.events += 1
        report = tap.reports.get(value) or tap.read(value)
        source, sampled, queue = report.source, report.sampled, report.queue
        if report.is_own_message and queue is not None:
            queue.append(report.qp)
        taken = Input(self._cycle, name, source, queue[0] if queue else None, sampled)
        self._recent.append(taken)
        try:
            state = tap.owner.step(source, sampled)
        except NotPending as reason:
            raise self.mismatch(f"the {source} input of {name}", "taken", str(reason), None, taken) from None
        if tap.watch is not None:
            tap.watch(source, sampled, state)
        if state is not None and tap.states is not None:
            tap.states.expect(state, taken)
        if self._accesses:
            self._sort_accesses(taken)
        if tap.frames:
            self._built.append((tap.frames[-1][1], taken))
        while tap.healths:
            qp, ev, health = tap.healths.popleft()
            self._healths.append(((qp, ev, ev_state(**health._asdict())), taken))

    def _write_register(self, unpack: Callable[[int], dict[str, int]], value: int) -> None:
        self.events += 1
        write = unpack(value)
        self._recent.append(Input(self._cycle, None, "register write", write))
        self._model.write_register(write["address"], write["data"])

    def _wrong_state(self, tap: str, states: ExpectedStates, value: int) -> Mismatch:
        if not states.rows:
            return self.mismatch(tap, "shown", None)
        owner = tap.removesuffix(STATE)
        cause, row, field, rtl, model = states.difference(value)
        of_cq, qp = (f" of CQ {row}", None) if owner == "completions" else ("", row)
        return self.mismatch(f"{owner}.{field}{of_cq}", rtl, model, qp, cause)

    def _compare_health(self, unpack: Callable[[int], dict[str, int]], value: int) -> None:
        shown = unpack(value)
        rtl = shown["qp"], shown["ev"], ev_state(**shown)
        model, cause = self._healths.popleft() if self._healths else (None, None)
        if rtl != model:
            raise self.mismatch("the QP, number and state of an EV", rtl, model, rtl[0], cause)
