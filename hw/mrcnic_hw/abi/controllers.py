"""The congestion controllers that are known, and which of them a NIC has where."""

from functools import cache

from mrcnic_hw.abi.blocks import CONTROLLER_BLOCKS, Block
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.congestion import BUILT_IN, ControllerSettings, SignalKind
from mrcnic_hw.abi.dcqcn import Dcqcn
from mrcnic_hw.abi.nscc import Congestion
from mrcnic_hw.abi.rccc import Credits
from mrcnic_hw.abi.records import WORD_BYTES, Access, Register
from mrcnic_hw.abi.telemetry import Telemetry
from mrcnic_hw.abi.transports import TRANSPORTS

CONTROLLERS: dict[str, type[ControllerSettings]] = {
    "nscc": Congestion,
    "dcqcn": Dcqcn,
    "rccc": Credits,
    "telemetry": Telemetry,
}
"""The settings of each. Its name is a value of `nic.cc`, a scenario's table, and an entry of `resolved`."""
SLOTS = range(len(CONTROLLER_BLOCKS))
PROFILE_BITS = 8 * (CONTROLLER_BLOCKS.step * 3 // 4 - WORD_BYTES)


def slots_of(config: NicConfig, controls: str | None = None) -> dict[str, int]:
    """The slot of each controller that is built, or of those that control that. The first is the default.

    One is left out if no transport would enforce its answers. Those built in keep their slots in any NIC.
    """
    if unknown := [name for name in config.controllers if name not in CONTROLLERS]:
        raise ValueError(f"controllers has {unknown[0]!r}, which is not known; load its plug-in")
    order = list(dict.fromkeys([*BUILT_IN, *config.controllers]))
    enforced = [controls] if controls else [TRANSPORTS[name].enforces for name in config.transports]
    built = [name for name in order if name in config.controllers and CONTROLLERS[name].controls in enforced]
    own = [name for name in built if SignalKind.CREDIT in CONTROLLERS[name].asks_for]
    built = [name for name in built if name not in own]
    if config.in_band is not None:
        if own and config.mrc and not any(CONTROLLERS[name].controls == "window" for name in built):
            raise ValueError(f"controllers must have another of a window than {own[0]}, which MRC cannot use")
        built += own
    if lacking := {*enforced} - {CONTROLLERS[name].controls for name in built}:
        raise ValueError(f"controllers must have one of a {min(lacking)}, which a transport enforces")
    return {name: order.index(name) for name in built}


def serving(config: NicConfig, controls: str) -> list[str]:
    """For each value of a QP's `cc`, its controller: the default, unless the slot has one that suits it."""
    names = {slot: name for name, slot in slots_of(config, controls).items()}
    return [names.get(slot, next(iter(names.values()))) for slot in SLOTS]


def asking(config: NicConfig, controls: str, kind: SignalKind) -> list[int]:
    """The values of `cc` whose controllers ask for that signal."""
    return [cc for cc, name in enumerate(serving(config, controls)) if kind in CONTROLLERS[name].asks_for]


def creditor(config: NicConfig) -> tuple[str, int] | None:
    """The name and slot of the controller whose profiles say how targets grant credit, if there is one."""
    built = () if config.in_band is None else slots_of(config).items()
    return next((each for each in built if SignalKind.CREDIT in CONTROLLERS[each[0]].asks_for), None)


def credited(config: NicConfig) -> list[int]:
    """The values of `cc` with which a QP in band asks for credit."""
    return asking(config, "window", SignalKind.CREDIT) if creditor(config) else []


def tagging(config: NicConfig) -> list[int]:
    """The values of `cc` with which an MRC QP's writes get a CSIG tag. With none, a NIC knows of no tag."""
    readers = [name for name in config.controllers if name in CONTROLLERS and CONTROLLERS[name].reads_tags]
    names = serving(config, "window") if config.mrc and readers else []
    return [cc for cc, name in enumerate(names) if name in readers]


def name_of(settings: ControllerSettings) -> str:
    names = {declared: name for name, declared in CONTROLLERS.items()}
    if not (known := [names[each] for each in type(settings).__mro__ if each in names]):
        raise ValueError(f"congestion is a {type(settings).__name__}, whose plug-in has not been loaded")
    return known[0]


def block_of(name: str, slot: int) -> Block:
    return _block(name, CONTROLLERS[name], slot)  # type: ignore[arg-type]


def profile_register(name: str, slot: int) -> Register:
    return block_of(name, slot).registers[-1]


@cache
def _block(name: str, settings: type[ControllerSettings], slot: int) -> Block:
    offset, register = CONTROLLER_BLOCKS[slot], "cc_profile" if name == "nscc" else f"{name}_profile"
    doc = f"The argument of `SET_CC_PROFILE` for `{name}`. Set a profile before the QPs that use it."
    profile = Register(register, offset + WORD_BYTES, Access.WRITE, doc, *settings.register_fields())
    return Block(name, offset, profile)


CC_PROFILE = profile_register("nscc", 0)
