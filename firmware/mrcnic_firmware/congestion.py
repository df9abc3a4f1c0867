"""NSCC's settings in physical units, and their fixed-point form."""

import math
from collections import Counter
from dataclasses import dataclass

from mrcnic_firmware.errors import DriverError
from mrcnic_firmware.hardware import Hardware
from mrcnic_hw.abi.commands import CC_PROFILE, CC_PROFILES, TICK_NS, UNIT_BYTES, Op
from mrcnic_hw.abi.records import Field


def fixed_point(name: str, value: float, step: float, field: Field, lowest: int = 0) -> int:
    """The setting `name` as the nearest number of steps, if `field` can hold that."""
    highest = (1 << field.bits) - 1
    if not (math.isfinite(value) and value >= 0 and lowest <= round(value / step) <= highest):
        raise ValueError(f"{name} must be {lowest * step:.9g} to {highest * step:.9g}, not {value:.9g}")
    return round(value / step)


@dataclass(frozen=True, kw_only=True)
class Congestion:
    """A congestion profile. Bytes are counted as on the window: a packet's UDP length + 40.

    A QP's window stays at `max_cwnd_bytes` unless the profile is `enabled`.
    """

    max_cwnd_bytes: int
    enabled: bool = False
    initial_cwnd_bytes: int | None = None
    """The first window of an enabled profile. By default the largest."""
    min_cwnd_bytes: int = UNIT_BYTES
    base_rtt_ns: float = 0
    target_ns: float = 0
    cwnd_bytes_per_ns: float = 0
    """Once a round trip R below `base_rtt_ns` is seen, the window's cap is this x R + `headroom_bytes`."""
    headroom_bytes: int = 0
    alpha_bytes_per_ns: float = 0
    fi_bytes: float = 0
    eta_bytes: float = 0
    fi_scale: float = 0
    gamma: float = 0.8
    max_md_jump: float = 0.5
    """The smallest factor by which one decrease multiplies the window."""
    adjust_bytes: int = 0
    adjust_period_ns: float = 0
    qa_gate: int = 3
    qa_threshold_ns: float = math.inf
    disable_qa: bool = False
    near_zero_ns: float = 1000
    packet_bytes: int = 0
    """A window below this is paced. With 0 none is, and the smallest is 256 bytes."""
    learn_rtt: bool = False
    """The first sample replaces `base_rtt_ns` even if it is longer, and the target follows it upwards."""

    def __post_init__(self) -> None:
        self.fields()
        if self.min_cwnd_bytes > self.max_cwnd_bytes:
            raise ValueError(
                f"min_cwnd_bytes must not exceed max_cwnd_bytes ({self.max_cwnd_bytes}), "
                f"not {self.min_cwnd_bytes}"
            )
        if not self.min_cwnd_bytes <= self.first_cwnd_bytes <= self.max_cwnd_bytes:
            raise ValueError(
                f"initial_cwnd_bytes must be {self.min_cwnd_bytes} to {self.max_cwnd_bytes}, "
                f"not {self.initial_cwnd_bytes}"
            )

    @property
    def first_cwnd_bytes(self) -> int:
        if self.enabled and self.initial_cwnd_bytes is not None:
            return self.initial_cwnd_bytes
        return self.max_cwnd_bytes

    def fields(self) -> dict[str, int]:
        """The fields of `CC_PROFILE`."""

        def steps(field: str, name: str, step: float = 1, lowest: int = 0) -> dict[str, int]:
            return {field: fixed_point(name, getattr(self, name), step, CC_PROFILE.fields[field], lowest)}

        return {
            "enabled": self.enabled,
            "disable_qa": self.disable_qa,
            "learn_rtt": self.learn_rtt,
            "gamma": min(round(256 * self._fraction("gamma")), 255),
            "max_cut": min(round(256 * (1 - self._fraction("max_md_jump"))), 255),
            **steps("qa_gate", "qa_gate"),
            **({} if self.qa_threshold_ns == math.inf else steps("qa_threshold", "qa_threshold_ns", TICK_NS)),
            **steps("base_rtt", "base_rtt_ns", TICK_NS),
            **steps("target_delay", "target_ns", TICK_NS),
            **steps("near_zero", "near_zero_ns", TICK_NS),
            **steps("adjust_period", "adjust_period_ns", TICK_NS),
            **steps("adjust_units", "adjust_bytes", UNIT_BYTES),
            **steps("min_cwnd", "min_cwnd_bytes", lowest=1 if self.packet_bytes else UNIT_BYTES),
            **steps("packet_bytes", "packet_bytes", lowest=UNIT_BYTES if self.packet_bytes else 0),
            **steps("max_cwnd", "max_cwnd_bytes", lowest=UNIT_BYTES),
            **steps("cwnd_per_tick", "cwnd_bytes_per_ns", 1 / TICK_NS),
            **steps("headroom_units", "headroom_bytes", UNIT_BYTES),
            **steps("alpha", "alpha_bytes_per_ns", 1 / (16 * TICK_NS)),
            **steps("fi", "fi_bytes"),
            **steps("eta", "eta_bytes"),
            **steps("fi_scale", "fi_scale", 1 / 256),
        }

    def _fraction(self, name: str) -> float:
        value: float = getattr(self, name)
        if not 0 <= value <= 1:
            raise ValueError(f"{name} must be 0 to 1, not {value}")
        return value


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
