"""Congestion profiles. What `mrc_ctl_cc_nscc_cfg` does not name stays as the scenario has it."""

import errno
import struct
from dataclasses import dataclass, replace
from math import inf

from mrcnic.frontends.serve.control.changes import MODE, Head, State, one_of, records
from mrcnic.frontends.serve.errors import Malformed, Refusal
from mrcnic_firmware.socket_protocol import Algorithm
from mrcnic_hw.abi.congestion import ControllerSettings
from mrcnic_hw.abi.nscc import Congestion

_CONFIG = 8
_NEVER = 0xFFFF_FFFF
_NSCC = struct.Struct("=B3x3I5fIB3x2I")
_NSCC_NAMES = (
    "disable_qa",
    "adjust_bytes",
    "adjust_period_ns",
    "base_rtt_ns",
    "eta_bytes",
    "fi_bytes",
    "fi_scale",
    "gamma",
    "max_md_jump",
    "max_cwnd_bytes",
    "qa_gate",
    "qa_threshold_ns",
    "target_ns",
)
_FLOATS = _NSCC_NAMES[4:9]


@dataclass(frozen=True)
class Cc:
    state: State = State.INIT
    algorithm: Algorithm = Algorithm.NONE
    settings: ControllerSettings | None = None

    @classmethod
    def of_scenario(cls, settings: ControllerSettings) -> "Cc":
        nscc = Algorithm.NSCC if settings.enabled else Algorithm.NONE
        return cls(State.ONLINE, nscc if type(settings) is Congestion else Algorithm.PLUGIN, settings)

    def changed(self, head: Head, items: bytes, scenario: Congestion | None, *, in_use: bool) -> "Cc":
        """`scenario` has its settings of NSCC, if the NIC has that."""
        head.must_be_within(MODE | _CONFIG)
        state, algorithm, settings = head.next_state(self.state, in_use=in_use), self.algorithm, self.settings
        if state is State.INIT:
            return Cc()
        if head.mask & MODE:
            if state is self.state is State.ONLINE:
                raise Refusal(errno.EINVAL, "the algorithm cannot change while the profile is ONLINE")
            algorithm = one_of(Algorithm, head.mode, "algorithm")
            settings = settings if algorithm is self.algorithm else None
        if head.mask & (MODE | _CONFIG):
            if algorithm is Algorithm.PLUGIN or scenario is None:
                raise Refusal(errno.EINVAL, "only an algorithm that the device lists can be configured")
            if head.mask & _CONFIG:
                settings = _settings(replace(scenario, enabled=algorithm is Algorithm.NSCC), items)
            elif algorithm is Algorithm.NONE:
                settings = settings or replace(scenario, enabled=False)
        if state is State.ONLINE and not settings:
            raise Refusal(errno.EINVAL, "to be ONLINE a profile of NSCC needs its cc_config")
        return Cc(state, algorithm, settings)

    def answer(self, head: Head) -> tuple[Head, bytes]:
        head.must_be_within(MODE | _CONFIG)
        config = b""
        if head.mask & _CONFIG and type(self.settings) is Congestion:
            own = {name: min(getattr(self.settings, name), _NEVER) for name in _NSCC_NAMES}
            config = _NSCC.pack(*(value if name in _FLOATS else round(value) for name, value in own.items()))
        return Head(state=self.state, mode=self.algorithm), config


def _settings(base: Congestion, config: bytes) -> Congestion:
    if len(rows := list(records(_NSCC, config))) != 1:
        raise Malformed("its request has no one cc_config")
    given = dict(zip(_NSCC_NAMES, rows[0], strict=True))
    given["disable_qa"] = bool(given["disable_qa"])
    if given["qa_threshold_ns"] == _NEVER:
        given["qa_threshold_ns"] = inf
    for name in ("min_cwnd_bytes", "initial_cwnd_bytes"):
        if (window := getattr(base, name)) is not None:
            given[name] = min(window, given["max_cwnd_bytes"])
    try:
        return replace(base, **given)
    except ValueError as error:
        raise Refusal(errno.EINVAL, str(error)) from None
