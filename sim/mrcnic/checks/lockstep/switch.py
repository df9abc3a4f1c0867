"""Holds one RTL switch, or one switch port, against the model."""

from collections import deque
from collections.abc import Callable
from functools import partial
from math import inf

from mrcnic.checks.lockstep.arn import ArnChecker
from mrcnic.checks.lockstep.history import explained
from mrcnic.checks.lockstep.inputs import Input
from mrcnic.checks.lockstep.link import LinkChecker
from mrcnic.checks.lockstep.mismatch import Mismatch
from mrcnic.checks.lockstep.scheduled import EdgeChecker
from mrcnic.checks.lockstep.taps import TapLayouts, unpacker
from mrcnic_hw.abi.switch import DETOUR, ROUTE, ROUTE_SETTLE_CYCLES, SETTLE_CYCLES, SwitchConfig
from mrcnic_model.switch import Pause, Queued, SwitchModel
from mrcnic_model.switch.arn import Heard
from mrcnic_model.wire import first_difference

_KEPT_INPUTS = 24


class SwitchChecker:
    """Takes a switch's taps and the frames at the ports, in the order of their cycles.

    Ports decide in parallel, on what they knew a moment ago. So a change of depth, of a queue, of a port's
    register or of carrier is seen `SETTLE_CYCLES` later, and a route a cycle after that. The other registers
    are read at several stages, so the check holds only if they are written while `idle` is high.

    Raises `Mismatch` at the first difference. It keeps only the frames that are inside the switch.
    """

    def __init__(self, name: str, config: SwitchConfig, tap_layouts: TapLayouts) -> None:
        self.name = name
        self.model = SwitchModel(config)
        self.events = 0
        """Inputs given to the model."""
        self._cycle = 0
        self._unpackers = {tap: unpacker(layout) for tap, layout in tap_layouts.items()}
        self._link = LinkChecker(self.model.ends, tap_layouts, self._mismatch)
        self._arn = ArnChecker(self.model, self._mismatch)
        self._edges = [
            EdgeChecker(
                edge, self._mismatch, partial(self._receive, port), partial(self._take_departed, port)
            )
            for port, edge in enumerate(self.model.edges)
        ]
        self._steps = {
            "admit": self._admit,
            "store": self._store,
            "depart": self._depart,
            "pause": self._pause,
            "notify": self._arn.notify,
        }
        self._recent: deque[Input] = deque(maxlen=_KEPT_INPUTS)
        self._ports = [f"port {port}" for port in range(config.ports)]
        self._receptions = [f"received on port {port}" for port in range(config.ports)]
        self._arrivals: dict[int, Input] = {}
        """Of each queued frame, by its `id`."""
        self._received: list[deque[Input]] = [deque() for _ in range(config.ports)]
        self._admitted: list[deque[Queued]] = [deque() for _ in range(config.ports)]
        self._departed: list[deque[tuple[bytes, Input | None]]] = [deque() for _ in range(config.ports)]
        self._settling: deque[tuple[int, Callable[[], None]]] = deque()
        self._route_writes: deque[tuple[int, Callable[[], None]]] = deque()

    def tap(self, cycle: int, name: str, value: int) -> None:
        self._cycle = cycle
        self._settle(cycle)
        if (step := self._steps.get(name)) is None:
            self._follow(cycle, name, value)
            return
        while value:  # Such a tap is a mask of ports. The lowest goes first.
            port = (value & -value).bit_length() - 1
            value &= value - 1
            self.events += 1
            step(port)
            self._recent.append(Input(cycle, self._ports[port], name))

    def _follow(self, cycle: int, name: str, value: int) -> None:
        if name in self._link.handlers:
            self.events += 1
            self._link.handlers[name](value)
            return
        fields = self._unpackers[name](value)
        if name.startswith("edge"):
            self._follow_edge(int(name.removeprefix("edge")), fields)
        elif name == "arn_visit":
            self._route_writes.append((cycle + ROUTE_SETTLE_CYCLES, self._arn.visit(**fields)))
        elif name == "arn_age":
            self.model.notifier.age()
        elif name == "registers":
            self.events += 1
            self._recent.append(Input(cycle, None, "register write", fields))
            self._write_register(fields["address"], fields["data"])
        elif name == "carrier":
            self.events += 1
            self._recent.append(Input(cycle, None, "carrier", fields))
            self._later(partial(setattr, self.model, "links_up", fields["ports"]))
            self._later(partial(self._arn.set_carrier, fields["ports"]))
        else:
            raise ValueError(f"the RTL has a tap named {name}, and the model nothing that follows it")

    def frame_in(self, cycle: int, port: int, frame: bytes) -> None:
        """A whole frame, at its first beat. It is a `BadFrame` if it ends with `tuser`."""
        self._cycle = cycle
        if not (frame := self._link.frame_in(port, frame)):
            return
        if port < len(self._edges):
            self._edges[port].arriving.append(frame)
        else:
            self._receive(port, frame)

    def _receive(self, port: int, frame: bytes) -> None:
        self._recent.append(arrival := Input(self._cycle, None, self._receptions[port], frame))
        self._received[port].append(arrival)

    def frame_out(self, cycle: int, port: int, frame: bytes) -> None:
        """A whole frame, at its last beat."""
        self._cycle = cycle
        if not (frame := self._link.frame_out(port, frame)):
            return
        expected = arrival = None
        if notice := self._arn.expected(port, frame):
            expected = notice
        elif port < len(self._edges):
            leaving = self._edges[port].leaving
            expected = leaving.popleft() if leaving else None
        elif self._departed[port]:
            expected, arrival = self._departed[port].popleft()
        if expected is None:
            raise self._mismatch(f"the frame out of port {port}", frame, None)
        if frame != expected:
            field, rtl, model = first_difference(frame, expected)
            raise self._mismatch(f"{field} of the frame out of port {port}", rtl, model, arrival)

    def finish(self) -> None:
        """The RTL is idle, so the model must be."""
        self._settle(self._cycle + SETTLE_CYCLES)
        self.model.advance(inf)
        self._arn.finish()
        for edge in self._edges:
            edge.finish()
        if pending := self._link.pending():
            raise self._mismatch("work left at the end", None, ", ".join(pending))
        for port, output in enumerate(self.model.outputs):
            for waiting, count in (
                ("to be admitted", len(self._received[port])),
                ("to be stored", len(self._admitted[port])),
                ("to depart", sum(len(queue.frames) for queue in output.queues)),
                ("to be sent as pauses", int(self.model.pause_due(port, inf))),
                ("to come out", len(self._departed[port])),
            ):
                if count:
                    raise self._mismatch(f"the number of frames yet {waiting} at port {port}", 0, count)

    def _follow_edge(self, port: int, fields: dict[str, int]) -> None:
        self.events += 1
        self._recent.append(Input(self._cycle, self._ports[port], "edge", fields))
        self._edges[port].tap(self._cycle, fields)
        if fields["crowding"]:
            account = self.model.class_outputs[port].accounts[self.model.config.classes - 1]
            self._later(partial(setattr, account, "crowded", bool(fields["crowded"])))

    def _take_departed(self, port: int) -> bytes | None:
        return self._departed[port].popleft()[0] if self._departed[port] else None

    def _write_register(self, address: int, value: int) -> None:
        if self.model.is_port_register(address):
            self._later(partial(self.model.write_register, address, value))
        elif address == ROUTE.offset or address in DETOUR.addresses:
            write = partial(self.model.write_register, address, value)
            self._route_writes.append((self._cycle + ROUTE_SETTLE_CYCLES, write))
        else:
            self.model.write_register(address, value)

    def _admit(self, port: int) -> None:
        if not self._received[port]:
            raise self._mismatch(f"a frame to admit at port {port}", "present", None)
        arrival = self._received[port].popleft()
        admitted = self.model.admit(port, arrival.message)
        if isinstance(admitted, Pause):
            self._later(partial(admitted.apply, self._cycle + SETTLE_CYCLES))
        elif isinstance(admitted, Heard):
            self.model.notifier.hear(admitted)
        elif admitted:
            self._admitted[port].append(admitted)
            self._arrivals[id(admitted)] = arrival
            self._later(admitted.charge)

    def _store(self, port: int) -> None:
        if not self._admitted[port]:
            raise self._mismatch(f"a frame to store at port {port}", "present", None)
        self._later(self._admitted[port].popleft().store)

    def _depart(self, port: int) -> None:
        if self.model.pause_due(port, self._cycle):
            raise self._mismatch(f"the next frame out of port {port}", "a queued frame", "a pause frame")
        queued = self.model.depart(port, self._cycle)
        if queued is None:
            raise self._mismatch(f"a frame to depart at port {port}", "present", None)
        arrival = self._arrivals.pop(id(queued))
        if not queued.bad:
            self._departed[port].append((queued.frame, arrival))
        self._later(queued.release)

    def _pause(self, port: int) -> None:
        if not self.model.pause_due(port, self._cycle):
            raise self._mismatch(f"a pause frame to begin at port {port}", "present", None)
        self._departed[port].append((self.model.pause(port, self._cycle), None))

    def _later(self, effect: Callable[[], None]) -> None:
        self._settling.append((self._cycle + SETTLE_CYCLES, effect))

    def _settle(self, cycle: int) -> None:
        settling = self._settling
        while settling and settling[0][0] <= cycle:
            settling.popleft()[1]()
        while self._route_writes and self._route_writes[0][0] <= cycle:
            self._route_writes.popleft()[1]()

    def _mismatch(self, field: str, rtl: object, model: object, cause: Input | None = None) -> Mismatch:
        return explained(Mismatch(self.name, self._cycle, field, rtl, model), cause, self._recent)
