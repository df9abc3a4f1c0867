"""The lock step on an exported switch, or on the exported ports of somebody else's."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mrcnic.checks.lockstep.switch import SwitchChecker
from mrcnic.checks.pins import events
from mrcnic.errors import InputError
from mrcnic.testbench.bench import Bench
from mrcnic.testbench.design import Design, core_of, tap_ports
from mrcnic.testbench.ports import Port, level
from mrcnic.testbench.rules import StreamRules
from mrcnic.testbench.signals import Signals
from mrcnic.testbench.trace import Place, Record, Trace, Watcher
from mrcnic_hw.abi.classes import CLASS_SETTINGS, SET_CLASS
from mrcnic_hw.abi.records import Register
from mrcnic_hw.abi.switch import ROUTE, SwitchConfig, link_blocks, port_register, shared_registers

_SETTING_CYCLES = 2
"""From a write's record in a switch until its ports see the value. They see a route a cycle sooner."""
_WRITE = {"address": (32, 32, False), "data": (0, 32, False)}

Writes = list[tuple[int, int]]


class _Written(NamedTuple):
    cycle: int
    writes: Writes


class _Idle(NamedTuple):
    cycle: int


def settings_of(config: SwitchConfig, number: int) -> dict[str, Register]:
    """The register that each of a port's inputs carries."""
    classes = range(config.classes if config.classes > 1 else 0)
    return {
        **{f"settings_{register.name}": register for register in shared_registers(config)},
        "settings_port": port_register(number),
        **{f"settings_classes{index}": CLASS_SETTINGS for index in classes},
    }


class SwitchChecks:
    """The lock step and the stream rules. `cores` is one switch, or the ports that are joined into one.

    It drives nothing. Make it before the first setting is changed. A port must have its `number` by then.
    """

    def __init__(self, bench: Bench, *cores: Any, design: Design = None, lock_step: bool = True) -> None:
        found = [core_of(bench, core, design, "switch", "switch-port") for core in cores or [None]]
        parts, description = [core for core, _ in found], found[0][1]
        assert isinstance(description.config, SwitchConfig)
        self.config, whole = description.config, description.kind == "switch"
        if any(other != description for _, other in found) or (whole and len(parts) > 1):
            raise InputError("cores must be one switch, or ports from one export")
        self._idles = [core["idle"] for core in parts]
        bench.at_rest[parts[0].name] = self._is_idle
        streams = (
            [(parts[0], str(port)) for port in range(self.config.ports)]
            if whole
            else [(core, "") for core in parts]
        )
        for core, suffix in streams:
            bench.add(StreamRules(Port.of_bus(core, f"m_axis{suffix}")))
        if not lock_step:
            return
        taps, layouts = [tap_ports(core, description) for core in parts], description.taps
        if not whole and link_blocks(self.config):
            raise InputError(
                "the lock step follows link options only in a whole switch; give lock_step=False"
            )
        if not whole:
            mask = {"ports": (0, self.config.ports, False)}
            layouts = dict.fromkeys((*layouts, "carrier"), mask) | {"registers": _WRITE}
        self._checker = SwitchChecker(parts[0].name, self.config, layouts)
        self.model = self._checker.model
        self._trace = trace = Trace(bench)
        trace.watchers.append(self._watch(streams, taps, whole=whole))
        trace.listeners.append(self._step)
        bench.last_checks.append(self._checker.finish)

    @property
    def events(self) -> int:
        """The model's inputs so far."""
        return self._checker.events

    def _is_idle(self) -> bool:
        return all(map(level, self._idles))

    def _watch(self, streams: list[tuple[Signals, str]], taps: list[list[Port]], *, whole: bool) -> Watcher:
        """The ports' numbers are read only in the first cycle, when whatever drives them has settled."""
        trace = self._trace
        numbers = [int(suffix) if whole else level(core["number"]) for core, suffix in streams]
        if len({*numbers} & {*range(self.config.ports)}) < len(numbers):
            raise InputError(
                f"the ports' numbers are {numbers}; they must differ, and be below {self.config.ports}"
            )
        watchers = [self._idleness()]
        for number, (core, suffix) in zip(numbers, streams, strict=True):
            watchers.append(trace.frames_in(Port.of_bus(core, f"s_axis{suffix}"), number))
            watchers.append(trace.frames_out(Port.of_bus(core, f"m_axis{suffix}"), number))
        if whole:
            watchers.append(trace.taps(taps[0]))
        else:
            cores = dict(zip(numbers, (core for core, _ in streams), strict=True))
            watchers += [self._settings(cores), self._port_taps(numbers, taps, streams[0][0]["link_up"])]
        for _ in zip(*watchers, strict=True):
            yield

    def _idleness(self) -> Watcher:
        while True:
            if self._is_idle():
                self._trace.add(_Idle(self._trace.cycle))
            yield

    def _port_taps(self, numbers: Sequence[int], taps: list[list[Port]], link_up: Any) -> Watcher:
        """The records that a whole switch makes of them."""
        trace, carriers = self._trace, (1 << self.config.ports) - 1
        while True:
            for namesakes in zip(*taps, strict=True):
                if mask := sum(
                    tap.is_valid() << number for number, tap in zip(numbers, namesakes, strict=True)
                ):
                    trace.add(Record(trace.cycle, namesakes[0].name, mask))
            if carriers != (carriers := level(link_up)):
                trace.add(Record(trace.cycle, "carrier", carriers))
            yield

    def _settings(self, cores: dict[int, Signals]) -> Watcher:
        """The register writes that would have made the ports' inputs what they are, and when."""
        trace, first = self._trace, next(iter(cores.values()))
        route_valid, route = first["settings_route_valid"], first["settings_route_payload"]
        pins = [
            _changes(core[name], register, number, name)
            for number, core in cores.items()
            for name, register in settings_of(self.config, number).items()
            if core is first or register not in shared_registers(self.config)
        ]
        places: deque[Place] = deque(trace.reserve() for _ in range(_SETTING_CYCLES))
        routes: Writes = []
        while True:
            places.append(trace.reserve())
            changed = [write for pin in pins for write in next(pin)]
            places.popleft().event = _Written(trace.cycle - _SETTING_CYCLES, routes + changed)
            routes = [(ROUTE.offset, level(route))] if level(route_valid) else []
            yield

    def _step(self, event: Any) -> None:
        match event:
            case Record():
                self._checker.tap(*event)
            case events.FrameIn():
                self._checker.frame_in(*event)
            case events.FrameOut():
                self._checker.frame_out(*event)
            case _Written(cycle, writes):
                for address, value in writes:
                    self._checker.tap(cycle, "registers", address << 32 | value)
            case _Idle():
                self._checker.finish()


def _changes(pin: Any, register: Register, port: int, name: str) -> Iterator[Writes]:
    value = register.pack()
    while True:
        before, value = value, level(pin)
        writes: Writes = []
        if value != before:
            writes = register.writes(**register.unpack(value))
            if register is CLASS_SETTINGS:
                writes += SET_CLASS.writes(port=port, number=int(name.removeprefix("settings_classes")))
        yield writes
