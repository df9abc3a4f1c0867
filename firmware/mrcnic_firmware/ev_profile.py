"""EV profiles, and the EVs of one QP (MRC 9.3, 10.2.2). An EV is named by a port and a number `k`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum
from itertools import product

from mrcnic_firmware.defaults import default_min_active_evs
from mrcnic_firmware.errors import DriverError
from mrcnic_firmware.evs import Ev, container
from mrcnic_firmware.hardware import Hardware, ports_of
from mrcnic_hw.abi.commands import EV, QP_CONTEXT, Encapsulation, Op
from mrcnic_hw.abi.options import SINGLE_PATH, QpOptions
from mrcnic_hw.abi.transports import TRANSPORTS
from mrcnic_hw.abi.units import mask_of, within

_ROW_BITS = (1 << EV.fields["k"].bits) - 1


class EvState(Enum):
    GOOD = "good"
    SKIP = "skip"
    ASSUMED_BAD = "assumed_bad"
    DENIED = "denied"

    @classmethod
    def of(cls, report: dict[str, int]) -> "EvState":
        """From the `ev_report` register."""
        flags = {"denied": cls.DENIED, "bad": cls.ASSUMED_BAD, "penalty": cls.SKIP}
        return next((state for name, state in flags.items() if report[name]), cls.GOOD)


class EvProfile:
    """The EVs that some QPs of one NIC share. Without `evs` it is automatic: the NIC makes up the entropies.

    Each port has `evs_per_port` EVs, a power of two, over which its given ones are repeated in order. By
    default that is as many as were given if no port then repeats any, and otherwise all that the NIC has.
    """

    def __init__(
        self,
        hardware: Hardware,
        evs: Sequence[Ev] | None,
        *,
        encapsulation: Encapsulation = Encapsulation.NONE,
        ports: Iterable[int] | None = None,
        evs_per_port: int | None = None,
        min_active_evs: int | None = None,
    ) -> None:
        self.hardware, self.encapsulation = hardware, encapsulation
        count, most = hardware.sizes["ports"], hardware.evs_per_port
        self.ports = ports_of(mask_of("ports", range(count) if ports is None else ports, count))
        if not self.ports:
            raise ValueError("ports must name at least one port")
        if evs is None and encapsulation is not Encapsulation.NONE:
            raise ValueError("evs must be given under SRv6")
        given = {} if evs is None else self._by_port(evs)
        self.ports = tuple(given) or self.ports
        counts = {len(own) for own in given.values()}
        if evs_per_port is None:
            exact = len(counts) == 1 and max(counts).bit_count() == 1
            evs_per_port = min(max(counts), most) if exact else most
        if within("evs_per_port", evs_per_port, 1, most).bit_count() != 1:
            raise ValueError(f"evs_per_port must be a power of two, not {evs_per_port}")
        if max(counts, default=0) > evs_per_port:
            raise ValueError(f"evs must be at most {evs_per_port} for each port, not {max(counts)}")
        self.evs_per_port = evs_per_port
        self.evs = self._repeated(given)
        """Empty if it is automatic."""
        highest = min(len(self.ports) * evs_per_port, (1 << QP_CONTEXT.fields["min_active_evs"].bits) - 1)
        if min_active_evs is None:
            min_active_evs = default_min_active_evs(len(self.ports) * evs_per_port)
        self.min_active_evs = within("min_active_evs", min_active_evs, 1, highest)
        self.denied: set[tuple[int, int]] = set()
        self.users: list[QpEvs] = []

    def deny(self, port: int, k: int) -> None:
        """Take an EV, and its repeats on that port, out of use in every QP of the profile."""
        chosen = self._with_repeats(port, k)
        if len(self.denied | chosen) == len(self.ports) * self.evs_per_port:
            raise DriverError(f"EV {k} of port {port} is the profile's last; allow another first")
        self.denied |= chosen
        for user in self.users:
            user.follow_denials(chosen)

    def allow(self, port: int, k: int) -> None:
        chosen = self._with_repeats(port, k)
        self.denied -= chosen
        for user in self.users:
            user.follow_denials(chosen)

    def modify(self, port: int, k: int, ev: Ev) -> None:
        """Give an explicit EV, and its repeats on that port, another path."""
        if not self.evs:
            raise DriverError("an automatic profile has no EV to modify; give the profile its evs")
        self._check(ev)
        self.evs |= dict.fromkeys(self._with_repeats(port, k), replace(ev, port=None))
        for user in self.users:
            user.load_paths()

    def reroute(self, evs: Sequence[Ev]) -> None:
        """Give every explicit EV its path anew, from a list such as the profile was made of."""
        if not self.evs:
            raise DriverError("an automatic profile has no EV to reroute; give the profile its evs")
        given = self._by_port(evs)
        if tuple(given) != self.ports or max(map(len, given.values())) > self.evs_per_port:
            raise ValueError(f"evs must be 1 to {self.evs_per_port} for each of the ports {list(self.ports)}")
        before, self.evs = self.evs, self._repeated(given)
        for user in self.users if self.evs != before else ():
            user.load_paths()

    def must_have(self, port: int, k: int) -> None:
        if port not in self.ports:
            raise ValueError(f"port must be one of {list(self.ports)}, not {port}")
        within("k", k, 0, self.evs_per_port - 1)

    def _with_repeats(self, port: int, k: int) -> set[tuple[int, int]]:
        self.must_have(port, k)
        return {(port, k)} | {at for at, ev in self.evs.items() if at[0] == port and ev == self.evs[port, k]}

    def _repeated(self, given: dict[int, list[Ev]]) -> dict[tuple[int, int], Ev]:
        return {(port, k): own[k % len(own)] for port, own in given.items() for k in range(self.evs_per_port)}

    def _by_port(self, evs: Sequence[Ev]) -> dict[int, list[Ev]]:
        if not evs:
            raise ValueError("evs must have at least one EV")
        given: dict[int, list[Ev]] = {}
        for ev in evs:
            self._check(ev)
            for port in self.ports if ev.port is None else [ev.port]:
                given.setdefault(port, []).append(replace(ev, port=None))
        return dict(sorted(given.items()))

    def _check(self, ev: Ev) -> None:
        if ev.port not in (None, *self.ports):
            raise ValueError(f"evs must be on the ports {list(self.ports)}, not on {ev.port}")
        plain = self.encapsulation is Encapsulation.NONE
        if ev.usids if plain else ev.entropy:
            raise ValueError("evs must have uSIDs only under SRv6, and an entropy only without it")
        if bool(ev.srh_usids) != (self.encapsulation is Encapsulation.SRH):
            raise ValueError("evs must have srh_usids with the encapsulation SRH, and with no other")


class QpEvs:
    """A QP's copy of its profile, with the health that it has found."""

    def __init__(self, profile: EvProfile, index: int, options: QpOptions) -> None:
        self.profile = profile
        self._hardware, self._index = profile.hardware, index
        self._srv6 = profile.encapsulation is not Encapsulation.NONE
        self._explicit = bool(profile.evs) and not self._srv6
        # Under SRv6 an entropy's low bits choose the uSIDs, so they must be the EV's number.
        self._base = options.entropy & ~_ROW_BITS if self._srv6 else options.entropy
        self._single = options.balancer == SINGLE_PATH
        self._sending = False
        self._name, self._sprays = options.transport.upper(), TRANSPORTS[options.transport].sprays
        self.one_path = self._one_path()
        """The port and entropy that the QP has if its transport does not spray."""
        if options.ip == 4 and (self._srv6 or any(ev.entropy >> 16 for ev in profile.evs.values())):
            raise ValueError("ip must be 6 for a profile with SRv6 or with entropies above 16 bits")

    def _one_path(self) -> tuple[int, int]:
        """QPs take the ports and any given EVs in turn. Without those, each has its own source port."""
        profile, hardware = self.profile, self._hardware
        ports = [port for port in profile.ports if port not in hardware.denied_ports] or list(profile.ports)
        turn, place = divmod(self._index, len(ports))
        if profile.evs:
            return ports[place], self.entropy(ports[place], turn % profile.evs_per_port)
        return ports[place], self._base & -hardware.sizes["qps"] | self._index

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
        self._hardware.load(Op.QUERY_EV, self._index, EV, port=port, k=k)
        return self._hardware.read("ev_report")

    def state(self, port: int, k: int) -> EvState:
        return EvState.of(self.query(port, k))

    def probe(self, port: int, k: int, probe_id: int = 0, *, control_class: bool = False) -> None:
        """Send an EV probe, whatever the EV's state. If it is answered, an `EvProbeAnswer` follows."""
        self._must_spray()
        if self not in self.profile.users:
            raise DriverError("a QP can probe only once it knows its peer")
        fields = {"port": port, "entropy": self.entropy(port, k), "control_class": control_class}
        self._hardware.load(
            Op.PROBE_EV, self._index, EV, id=within("probe_id", probe_id, 0, 0xFFFF), **fields
        )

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
        self.profile.users.append(self)
        self.load_paths()

    def start_sending(self) -> None:
        self._sending = True
        self.follow_denials(self.profile.denied)

    def stop(self) -> None:
        self._sending = False
        self.profile.users.remove(self)

    def load_paths(self) -> None:
        for fields in self.paths():
            self._hardware.load(Op.SET_EV, self._index, EV, **fields)

    def paths(self) -> Iterator[dict[str, int]]:
        """Its rows of `EV`. Under SRv6 all are filled, for a reply takes the one that its request names."""
        profile, hardware = self.profile, self._hardware
        if self._explicit:
            for (port, k), ev in profile.evs.items():
                yield {"port": port, "k": k, "entropy": ev.entropy}
        elif self._srv6:
            for port, k in product(range(hardware.sizes["ports"]), range(hardware.evs_per_port)):
                own_port = port if port in profile.ports else profile.ports[0]
                ev = profile.evs[own_port, k % profile.evs_per_port]
                in_srh = ev.usids if profile.encapsulation is Encapsulation.SRH_COPY else ev.srh_usids
                yield {"port": port, "k": k, "usids": container(ev.usids), "srh_usids": container(in_srh)}

    def follow_denials(self, evs: set[tuple[int, int]]) -> None:
        for port, k in sorted(evs) if self._sending and self._sprays else ():
            denied = (port, k) in self.profile.denied
            self._hardware.load(Op.DENY_EV, self._index, EV, port=port, k=k, denied=denied)
