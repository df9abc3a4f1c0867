"""The NIC's congestion controllers and their profiles."""

from collections import Counter
from dataclasses import replace
from typing import Any

from mrcnic_firmware.errors import DriverError
from mrcnic_firmware.hardware import Hardware
from mrcnic_hw.abi.commands import CC_PROFILES, Op
from mrcnic_hw.abi.congestion import ControllerSettings
from mrcnic_hw.abi.controllers import CONTROLLERS, name_of, profile_register
from mrcnic_hw.abi.dcqcn import Dcqcn
from mrcnic_hw.abi.fabric import Path
from mrcnic_hw.abi.options import QpOptions


class Profiles:
    """Each controller has few. QPs with equal settings share one.

    The defaults follow from one `path` for the whole NIC, so that its QPs share them whatever their PMTU.
    """

    def __init__(self, hardware: Hardware, path: Path, dcqcn: Dcqcn | None) -> None:
        self._hardware, self._path = hardware, path
        self._loaded: dict[int, ControllerSettings] = {}
        self._users: Counter[int] = Counter()
        self._defaults: dict[str, ControllerSettings] = {"dcqcn": dcqcn or Dcqcn()}

    def derived(self, name: str, /, **given: Any) -> Any:
        self._slot(name)
        return CONTROLLERS[name].derived(self._path, **given)

    def choose(self, options: QpOptions) -> ControllerSettings:
        """The profile that a QP names, or else the default of the first controller that suits it."""
        settings, transport = options.congestion, options.transport
        if settings is None:
            suited = (
                name for name in self._hardware.controllers if not CONTROLLERS[name].objection(transport)
            )
            if (name := next(suited, None)) is None:
                raise DriverError(f"this NIC's controller for {transport} is a plug-in; load it first")
            settings = self._defaults[name] = self._defaults.get(name) or self.derived(name)
        if objection := settings.objection(transport):
            raise ValueError(f"congestion cannot be a profile of {name_of(settings)}: {objection}")
        return settings if options.dcqcn or settings.controls != "rate" else replace(settings, enabled=False)

    def take(self, settings: ControllerSettings) -> int:
        """The index of `SET_CC_PROFILE` that has loaded it."""
        slot = self._slot(name := name_of(settings))
        own = range(CC_PROFILES * slot, CC_PROFILES * (slot + 1))
        index = next((index for index in own if self._loaded.get(index) == settings), None)
        if index is None:
            if (index := next((index for index in own if not self._users[index]), None)) is None:
                raise DriverError(f"the QPs of a NIC can use {CC_PROFILES} congestion profiles of {name}")
            self._hardware.load(Op.SET_CC_PROFILE, index, profile_register(name, slot), **settings.fields())
            self._loaded[index] = settings
        self._users[index] += 1
        return index

    def release(self, index: int) -> None:
        self._users[index] -= 1

    def _slot(self, name: str) -> int:
        if name not in (slots := self._hardware.controllers):
            raise DriverError(
                f"this NIC has no controller {name} like this driver's, only {', '.join(slots) or 'others'};"
                " build it with the plug-in, and load that before the NIC is opened"
            )
        return slots[name]
