"""The EVs of one QP (MRC 9.3)."""

from mrcnic_firmware.errors import DriverError
from mrcnic_firmware.ev_profile import EvProfile, EvState
from mrcnic_hw.abi.commands import EV, Encapsulation, Op
from mrcnic_hw.abi.options import SINGLE_PATH, QpOptions
from mrcnic_hw.abi.transports import TRANSPORTS
from mrcnic_hw.abi.units import within

_ROW_BITS = (1 << EV.fields["k"].bits) - 1


class QpEvs:
    """A QP's use of its profile, with the health that it has found."""

    def __init__(self, profile: EvProfile, index: int, options: QpOptions) -> None:
        self.profile = profile
        self._hardware, self.index = profile.hardware, index
        self._srv6 = profile.encapsulation is not Encapsulation.NONE
        self._explicit = bool(profile.evs) and not self._srv6
        # Under SRv6 an entropy's low bits choose the uSIDs, so they must be the EV's number.
        self._base = options.entropy & ~_ROW_BITS if self._srv6 else options.entropy
        self._single = options.balancer == SINGLE_PATH
        self._sending = False
        self._name, self._sprays = options.transport.upper(), TRANSPORTS[options.transport].sprays
        self.one_path = self._one_path()
        """The port and entropy that the QP has if its transport does not spray."""
        self._connects = TRANSPORTS[options.transport].connects
        if self._srv6 and not self._connects:
            raise ValueError(
                f"ev_profile must not use SRv6: a {self._name} target has no route for its replies"
            )
        self.check_ip(options.ip)

    def check_ip(self, version: int) -> None:
        if version == 4 and (self._srv6 or any(ev.entropy >> 16 for ev in self.profile.evs.values())):
            raise ValueError("ip must be 6 for a profile with SRv6 or with entropies above 16 bits")

    def _one_path(self) -> tuple[int, int]:
        """QPs take the ports and any given EVs in turn. Without those, each has its own source port."""
        profile, hardware = self.profile, self._hardware
        ports = [port for port in profile.ports if port not in hardware.denied_ports] or list(profile.ports)
        turn, place = divmod(self.index, len(ports))
        if profile.evs:
            return ports[place], self.entropy(ports[place], turn % profile.evs_per_port)
        return ports[place], self._base & -hardware.sizes["qps"] | self.index

    def _must_spray(self) -> None:
        if not self._sprays:
            raise DriverError(f"an {self._name} QP has one path, and neither probes it nor keeps its state")

    def entropy(self, port: int, k: int) -> int:
        self.profile.must_have(port, k)
        if self._explicit:
            return self.profile.evs[port, k].entropy
        return self._base ^ port * self._hardware.evs_per_port + k

    def query(self, port: int, k: int) -> dict[str, int]:
        """The fields of the `ev_report` register."""
        self._must_spray()
        self.profile.must_have(port, k)
        if not self._sending:
            raise DriverError("a QP's EVs have a state only once it is ready to send")
        self._hardware.load(Op.QUERY_EV, self.index, EV, port=port, k=k)
        return self._hardware.read("ev_report")

    def state(self, port: int, k: int) -> EvState:
        return EvState.of(self.query(port, k))

    def probe(self, port: int, k: int, probe_id: int = 0, *, control_class: bool = False) -> None:
        """Send an EV probe, whatever the EV's state. If it is answered, an `EvProbeAnswer` follows."""
        self._must_spray()
        if not self._connects:
            raise DriverError(f"{self._name} has no EV probes; its QPs probe their paths by themselves")
        if self not in self.profile.users:
            raise DriverError("a QP can probe only once it knows its peer")
        fields = {"port": port, "entropy": self.entropy(port, k), "control_class": control_class}
        self._hardware.load(Op.PROBE_EV, self.index, EV, id=within("probe_id", probe_id, 0, 0xFFFF), **fields)

    def context(self) -> dict[str, int]:
        """Its fields of `QP_CONTEXT`."""
        profile = self.profile
        return {
            "encapsulation": profile.encapsulation,
            "explicit_evs": self._explicit,
            "entropy": self.entropy(profile.ports[0], 0) if self._explicit else self._base,
            "ports": sum(1 << port for port in profile.ports[: 1 if self._single else None]),
            "evs_log": 0 if self._single else profile.evs_per_port.bit_length() - 1,
            "min_active_evs": profile.min_active_evs,
        }

    def start_receiving(self) -> None:
        self.profile.add_user(self)

    def start_sending(self) -> None:
        self._sending = True
        self.follow_denials(self.profile.denied)

    def stop(self) -> None:
        self._sending = False
        self.profile.remove_user(self)

    def follow_denials(self, evs: set[tuple[int, int]]) -> None:
        for port, k in sorted(evs) if self._sending and self._sprays else ():
            denied = (port, k) in self.profile.denied
            self._hardware.load(Op.DENY_EV, self.index, EV, port=port, k=k, denied=denied)
