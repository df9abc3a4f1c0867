"""The pages of registers and settings, from the declarations in `mrcnic_hw.abi`."""

from collections.abc import Iterable, Iterator
from dataclasses import MISSING
from enum import IntEnum

from mrcnic_hw.abi import board, commands, rings
from mrcnic_hw.abi.blocks import CONTROLLER_BLOCKS, OPTIONS, RegisterMap
from mrcnic_hw.abi.cbfc import MAX_CHANNELS, Cbfc, Channel, channel_name
from mrcnic_hw.abi.controllers import CONTROLLERS
from mrcnic_hw.abi.csig import SWITCH_CSIG_BLOCK
from mrcnic_hw.abi.llr import Llr
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.options import NicOptions, QpOptions
from mrcnic_hw.abi.pfc import Pfc
from mrcnic_hw.abi.records import QUEUE_STRIDE_LOG, VERSION, Doorbell, Record, Register
from mrcnic_hw.abi.settings import Setting, Settings
from mrcnic_hw.abi.switch import (
    EVERY_OPTION,
    SWITCH_COUNTERS,
    SwitchConfig,
    link_blocks,
    option_blocks,
    port_register,
    register_summary,
)
from mrcnic_hw.abi.telemetry import Telemetry
from mrcnic_hw.abi.uet import UET_WQE, UetOptions
from mrcnic_hw.abi.window import WindowSettings
from mrcnic_hw.export.docstrings import attribute_docs, table

_INTRODUCTION = f"""\
# Registers and descriptors

Generated from `mrcnic_hw.abi` by `python -m mrcnic.manual`.

A NIC and a switch have 32-bit registers on AXI4-Lite. A register of more than 32 bits takes
consecutive words, lowest first, and a record in memory is little-endian. Bits that are not listed are written
as 0, and an empty reset value is 0. The write to an *action* is answered when the hardware has taken it.
[The architecture](../design/architecture.md) and [the switch](../design/switch.md) say what the fields do.

## Versions

These are version {VERSION}. Each device's `identity` begins with that and its `magic`, and a NIC's and a \
switch's goes on with a `layout`, which
changes whenever a field is added or moved. A driver must check all three before it writes anything, as the \
Python and C drivers do.

## A NIC's addresses

The address has {QUEUE_STRIDE_LOG} bits more than the larger of a QP's and a CQ's index: 18 for `ecp5` \
and 20 for `100g`. A switch's has 12.

| From | Holds |
| --- | --- |
| 0x000 | The registers and commands that every NIC has |
| 0x400 | A block of {CONTROLLER_BLOCKS.step} bytes for each of \
{len(CONTROLLER_BLOCKS)} congestion controllers |
| 0x800 | The counters that every NIC has |
| 0x1000 | A block of 256 bytes for each transport and option: \
{", ".join(f"`{name}` at {at:#x}" for name, at in OPTIONS.items())} |
| 0x2000 + 0x4000 x n | A page of 4 KiB with the doorbells of QP n, and nothing else |
| 0x3000 + 0x4000 x n | A page with the doorbell of CQ n |

The first word of a block reads 0 if the NIC lacks it, which is how a driver finds what a NIC has. The last \
quarter holds its counters.
A process that is given the pages of its own queues can ring no other's and give no command."""

_LIKE_THE_FIRST = [channel_name(number) for number in range(1, MAX_CHANNELS)]
_ONE_OF_EACH = SwitchConfig(rules=1, extractors=1, arn=1, edge_ports=1, classes=2, lossless_classes=1)
"""Every option of a switch, with one of all that repeats."""

_COMMANDS = f"""\
Write a command's argument, then `command`. An argument keeps its value, so only the words that
differ need writing. Times are in ticks of {commands.TICK_NS} ns, and a field that ends in `_units` counts \
{commands.UNIT_BYTES} bytes.
An argument's reset value is what the driver writes when it is given none."""

_SETTINGS = """\
# Settings

Generated from `mrcnic_hw.abi` by `python -m mrcnic.manual`.

Each row is an option of the [Python driver](api.md#mrcnic_firmware), most are a field of a \
[register](registers.md), and some are a
key of a [scenario](scenarios.md). That page defines [the symbols](scenarios.md#keys) C, R0, L, M, s and a. \
A default that exceeds its field is cut to fit.
Where a second default follows "alone", it is that of an object which a program makes itself.

To add a setting, declare it in its class in `hw/mrcnic_hw/abi`, read its field in the RTL and the model, \
and print these two pages again.
`Setting` in `abi/settings.py` has the arguments. The C header, the C library and `resolved` follow too.

    patience_ns: float | None = setting("How long to wait.", bits=12, step=TICK_NS, \
derive=lambda path, own: 2 * path.rtt_ns, shown="2 R0")"""


def _records(records: Iterable[Record]) -> Iterator[str]:
    for record in records:
        place = f"At {record.offset:#05x}, {record.access.value}, " if isinstance(record, Register) else ""
        if isinstance(record, Doorbell):
            place = place.replace(",", " + 0x4000 x the queue,", 1)
        yield f"### `{record.name}`"
        yield f"{place}{record.size_bytes} bytes. {record.doc}"
        rows = []
        for name, field in record.fields.items():
            low = record.offsets[name]
            bits = low if field.bits == 1 else f"{low + field.bits - 1}:{low}"
            reset = {"magic": hex(field.reset), "layout": "", "id": ""}.get(name, int(field.reset) or "")
            rows.append((bits, f"`{name}`", reset, field.doc))
        yield table(("Bits", "Field", "Reset", "Meaning"), rows)


def _values(*enumerations: type[IntEnum]) -> Iterator[str]:
    for enumeration in enumerations:
        yield f"### `{enumeration.__name__}`"
        if enumeration.__doc__:
            yield enumeration.__doc__
        docs = attribute_docs(enumeration)
        rows = ((member.value, f"`{member.name}`", docs.get(member.name, "")) for member in enumeration)
        yield table(("Value", "Name", "Meaning"), rows)


def _counters(device: str, registers: RegisterMap) -> Iterator[str]:
    yield f"## {device} counters"
    yield "Each is read only, counts from reset, and wraps at 32 bits."
    yield _counter_table(registers)


def _counter_table(registers: RegisterMap) -> str:
    rows = (
        (f"{registers.counter_address(name):#05x}", f"`{name}`", doc)
        for name, doc in registers.counters.items()
    )
    return table(("Address", "Counter", "Meaning"), rows)


def _paragraphs() -> Iterator[str]:
    yield _INTRODUCTION
    yield "## NIC registers"
    in_blocks = [register for block in NIC_REGISTERS.blocks.values() for register in block.registers]
    yield from _records(each for each in NIC_REGISTERS if each not in (*commands.ARGUMENTS, *in_blocks))
    yield from _counters("NIC", NIC_REGISTERS)

    for name, block in NIC_REGISTERS.blocks.items():
        yield f"## The block `{name}`"
        yield from _records(each for each in block.registers if each.name not in _LIKE_THE_FIRST)

    yield "## Commands"
    yield _COMMANDS
    yield from _records(each for each in commands.ARGUMENTS if each not in in_blocks)
    yield from _values(commands.Op, commands.QpState, commands.Encapsulation, commands.Balancer)

    yield "## Rings"
    yield (
        f"A ring has a power-of-two number of entries, from {rings.MIN_RING_ENTRIES} to "
        f"{rings.MAX_RING_ENTRIES}, and is aligned to {rings.RING_ALIGNMENT} bytes. Indices count\n"
        f"modulo 2^{rings.INDEX_BITS}, and entry `index % size` holds `index`. A send ring's index is the "
        "message's MSN, a receive\nring's is its RQMSN, and a completion ring's starts at 0."
    )
    yield from _records((rings.SEND_WQE, UET_WQE, rings.RECEIVE_WQE, rings.CQE))
    yield from _values(rings.WorkOpcode, rings.Status, rings.Event)

    switch, stride = register_summary(EVERY_OPTION), port_register(1).offset - port_register(0).offset
    yield "## Switch registers"
    yield f"Output `n` has a register like `port0`, {stride} x `n` bytes further on."
    yield from _records(switch)
    yield from _counters("Switch", switch)
    yield f"Those after `{list(SWITCH_COUNTERS)[-1]}` are there only with [classes](../design/switch.md#pfc)."

    for block in link_blocks(SwitchConfig(llr_bytes=1 << 16, cbfc=1, classes=2, lossless_classes=1)):
        yield f"## The switch's block `{block.name}`"
        place = f"from {block.offset:#x}, with its counters from {block.counter_base:#x}"
        yield f"It is like [a NIC's](#the-block-{block.name}), but {place}."
        yield from _records(each for each in block.registers if each.name not in NIC_REGISTERS.registers)

    for block in (*option_blocks(_ONE_OF_EACH), SWITCH_CSIG_BLOCK):
        yield f"## The switch's block `{block.name}`"
        yield from _records(block.registers)
        yield _counter_table(RegisterMap(block.name, (), {}, [block]))

    yield "## Board registers"
    yield "A board has these beside its core's. Only its [serial link](board-link.md) reaches them."
    yield from _records(board.BOARD_REGISTERS)
    yield from _values(board.BoardModel, board.Core)
    yield from _counters("Board", board.BOARD_REGISTERS)


def register_reference() -> str:
    return "\n\n".join(_paragraphs()) + "\n"


def _default(setting: Setting) -> str:
    value = setting.default
    if value is None or value is MISSING:
        return setting.shown or "none"
    typed = f'`"{value}"`' if isinstance(value, str) else f"`{str(value).lower()}`"
    return f"{setting.shown or 'derived'}; alone {typed}" if setting.derive or setting.shown else typed


def _settings(home: str, settings: type[Settings]) -> Iterator[str]:
    keys = {each.name: f"`{key}`" for key, each in settings.scenario_keys(home).items()}
    yield f"## `{settings.__name__}`"
    yield settings.__doc__ or ""
    rows = []
    base = next((each for each in CONTROLLERS.values() if each in settings.__bases__), Settings)
    if settings is Telemetry:  # NSCC's table has those of every window.
        base = WindowSettings
    for name, each in settings.declared.items():
        if name in getattr(base, "declared", ()):
            continue
        field = f"`{each.field or name}`" if each.bits else ""
        rows.append((f"`{name}`", keys.get(name, ""), _default(each), each.legal, field, each.doc))
    yield table(("Option", "Scenario key", "Default", "Range", "Field", "Meaning"), rows)


def settings_reference() -> str:
    classes = [("nic", QpOptions), ("nic", NicOptions), ("pfc", Pfc), ("uet", UetOptions), ("llr", Llr)]
    classes += [("cbfc", Cbfc), ("cbfc", Channel), *CONTROLLERS.items()]
    return "\n\n".join([_SETTINGS, *(part for each in classes for part in _settings(*each))]) + "\n"
