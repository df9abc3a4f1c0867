"""The NIC's congestion profiles."""

from collections import Counter

from mrcnic_firmware.errors import DriverError
from mrcnic_firmware.hardware import Hardware
from mrcnic_hw.abi.commands import CC_PROFILE, CC_PROFILES, Op
from mrcnic_hw.abi.nscc import Congestion


class Profiles:
    """The NIC's few profile slots. QPs with equal settings share one."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._loaded: list[Congestion | None] = [None] * CC_PROFILES
        self._users: Counter[int] = Counter()

    def take(self, congestion: Congestion) -> int:
        if congestion not in self._loaded:
            unused = next((slot for slot in range(CC_PROFILES) if not self._users[slot]), None)
            if unused is None:
                raise DriverError(f"the QPs of a NIC can use {CC_PROFILES} congestion profiles, and no more")
            self._hardware.load(Op.SET_CC_PROFILE, unused, CC_PROFILE, **congestion.fields())
            self._loaded[unused] = congestion
        slot = self._loaded.index(congestion)
        self._users[slot] += 1
        return slot

    def release(self, slot: int) -> None:
        self._users[slot] -= 1
