"""What passes between the ports of a switch, and between a port and the registers."""

from collections.abc import Iterable, Sequence
from operator import add

from amaranth.hdl import Module, Mux, Shape, Signal, Value, ValueLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.classes import CLASS_SETTINGS
from mrcnic_hw.abi.switch import (
    CELL_BYTES,
    ROUTE,
    SETTLE_CYCLES,
    SwitchConfig,
    cells,
    port_register,
    shared_registers,
)
from mrcnic_hw.lib.bits import tree
from mrcnic_hw.lib.layout import layout_of, subset
from mrcnic_hw.lib.registers import member_of
from mrcnic_hw.link.csig import Tag

PORT_REGISTER = port_register(0)


def each(targets: Iterable[ValueLike], values: Iterable[ValueLike]) -> list:
    """Statements that assign one value for each port."""
    return [Value.cast(target).eq(value) for target, value in zip(targets, values, strict=True)]


def pick(index: Value, values: Sequence[ValueLike]) -> Value:
    """`values[index]`, by as few of the low bits of `index` as it takes."""
    if len(values) == 1:
        return Value.cast(values[0])
    bit = (len(values) - 1).bit_length() - 1
    return Mux(index[bit], pick(index, values[1 << bit :]), pick(index, values[: 1 << bit]))


def total(terms: Sequence[Value]) -> Value:
    return tree(add, terms)


def settled(m: Module, setting: Value, name: str) -> Signal:
    """A class's setting a cycle later, which is when decisions are to see it."""
    copy = Signal(len(setting), name=name)
    m.d.sync += copy.eq(setting)
    return copy


def port_number(config: SwitchConfig) -> Shape:
    return Shape.cast(range(config.ports))


def frame_cells(config: SwitchConfig) -> Shape:
    return Shape.cast(range(cells(config.max_frame_bytes) + 1))


def queue_number(config: SwitchConfig) -> Shape:
    """An output's queues are its classes in order, and then the control queue."""
    return Shape.cast(range(config.classes + 1))


def capacities_cells(config: SwitchConfig) -> tuple[int, ...]:
    """The largest limit of each queue."""
    return (*config.data_queue_cells, config.control_queue_cells)


def fullest_cells(config: SwitchConfig, queue: int) -> int:
    """The most that the limits allow in a queue. Those of a lossless class are the inputs'."""
    return capacities_cells(config)[queue] * (config.ports if queue in config.lossless else 1)


def deepest_cells(config: SwitchConfig, queue: int) -> int:
    """The most that it holds: inputs that cannot yet see each other's frames may pass a limit."""
    return fullest_cells(config, queue) + SETTLE_CYCLES * config.ports * cells(config.max_frame_bytes)


def ring_rows(config: SwitchConfig) -> list[int]:
    """The rows of each queue's ring, one after another in the RAM that an output keeps for an input.

    One input may fill a whole queue. Besides that its ring holds the frame that is leaving, which is no
    longer charged, and the beats of frames admitted too recently to be seen in the depth.
    """
    spare_cells = cells(config.max_frame_bytes) + SETTLE_CYCLES - 1
    return [(size + spare_cells) * (CELL_BYTES // config.data_bytes) for size in capacities_cells(config)]


def ram_rows(config: SwitchConfig) -> int:
    return sum(ring_rows(config))


class ByteIndex(data.StructLayout):
    """The offset of a byte in a frame."""

    def __init__(self, config: SwitchConfig) -> None:
        beats = config.max_frame_bytes // config.data_bytes
        super().__init__({"lane": range(config.data_bytes), "beat": range(beats)})


class Descriptor(data.StructLayout):
    """A stored frame: where it ends, the cells that it was charged, and whether its MAC found it bad."""

    def __init__(self, config: SwitchConfig) -> None:
        tag = {"csig": Tag} if config.csig else {}
        super().__init__({"end": ByteIndex(config), "charge": frame_cells(config), "bad": 1, **tag})


class Target(data.StructLayout):
    """One queue of one output, or none. A queue knows its own by a single comparison."""

    def __init__(self, config: SwitchConfig) -> None:
        super().__init__({"queue": queue_number(config), "port": port_number(config), "valid": 1})


class Offer(wiring.Signature):
    """What an input shows to every output. Nothing can refuse it: room was checked on admission.

    Members
    -------
    admitted, charge
        A frame has been admitted to that queue, and is to be counted in its depth.
    written, row, data
        One beat, for the RAM that the output keeps for this input.
    stored, descriptor
        The frame has ended, and all that is kept of it is written.
    """

    def __init__(self, config: SwitchConfig) -> None:
        super().__init__(
            {
                "admitted": Out(Target(config)),
                "charge": Out(frame_cells(config)),
                "written": Out(Target(config)),
                "row": Out(range(ram_rows(config))),
                "data": Out(config.data_bits),
                "stored": Out(Target(config)),
                "descriptor": Out(Descriptor(config)),
            }
        )


class Room(data.StructLayout):
    """What an output shows to every input: the cells left below its limits, and what to do without them.

    Those of class 0 stand first, and those of the others in `classes`.
    """

    def __init__(self, config: SwitchConfig) -> None:
        first, *others = (range(size + 1) for size in config.data_queue_cells)
        policy = subset(PORT_REGISTER, "dither_mask", "trim")
        members = {"data_cells": first, "control_cells": range(config.control_queue_cells + 1), **policy}
        members["last_hop"] = 1
        if others:
            of_a_class = data.StructLayout({"data_cells": others[0], **policy})
            members["classes"] = data.ArrayLayout(of_a_class, len(others))
        super().__init__(members)


def class_rooms(config: SwitchConfig, room: data.View) -> list[data.View]:
    """For each class, its `data_cells`, `dither_mask` and `trim`."""
    return [room, *(room.classes if config.classes > 1 else ())]


class Release(data.StructLayout):
    """The frame that departed from an output a cycle ago. Without one the charge is 0."""

    def __init__(self, config: SwitchConfig) -> None:
        super().__init__(
            {"source": port_number(config), "queue": queue_number(config), "charge": frame_cells(config)}
        )


class Load(data.StructLayout):
    """What an output shows for adaptive routing: the depth of all its queues.

    It is a cycle ahead of `Room`, as the port is chosen a cycle before admission.
    """

    def __init__(self, config: SwitchConfig) -> None:
        most = sum(deepest_cells(config, queue) for queue in range(config.classes + 1))
        super().__init__({"cells": range(most + 1)})


def shown(config: SwitchConfig) -> dict[str, data.Layout]:
    """All that an output shows to every input. An input has each as an array, with the name in the plural."""
    layouts: dict[str, data.Layout] = {"room": Room(config)}
    if config.adaptive:
        layouts["load"] = Load(config)
    if config.lossless:
        layouts["release"] = Release(config)
    return layouts


def shown_members(config: SwitchConfig) -> dict[str, wiring.Member]:
    return {name: Out(layout) for name, layout in shown(config).items()}


def seen_members(config: SwitchConfig) -> dict[str, wiring.Member]:
    return {f"{name}s": In(layout).array(config.ports) for name, layout in shown(config).items()}


def link_up_member(config: SwitchConfig) -> wiring.Member:
    """Each port's carrier. Left unconnected, all have it."""
    return In(config.ports, init=(1 << config.ports) - 1)


class Settings(wiring.Signature):
    """The registers as one port sees them: the shared ones, its own `port` and `classes`, and new routes."""

    def __init__(self, config: SwitchConfig) -> None:
        registers = {register.name: register for register in shared_registers(config)}
        registers["port"] = PORT_REGISTER
        members = {name: member_of(register) for name, register in registers.items()}
        if config.classes > 1:
            members["classes"] = member_of(CLASS_SETTINGS).array(config.classes)
        super().__init__({"route": Out(stream.Signature(layout_of(ROUTE), always_ready=True)), **members})


def queue_settings(config: SwitchConfig, settings: wiring.PureInterface) -> list[data.View]:
    """For each class, the record with its limit, dither, trimming and ECN thresholds."""
    return [settings.port, *(settings.classes[1:] if config.classes > 1 else ())]
