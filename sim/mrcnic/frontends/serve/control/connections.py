"""A program's QPs, as users of profiles: what is loaded into the NIC for each."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

from mrcnic.frontends.serve.control.evs import Evs, Mode
from mrcnic.frontends.serve.control.values import Form, Value, as_evs, as_value
from mrcnic.frontends.serve.errors import Refusal
from mrcnic.frontends.serve.registers import Fields, SharedRegisters
from mrcnic.frontends.serve.routes import Peer, Routes
from mrcnic_firmware import DriverError, Ev
from mrcnic_firmware.ev_profile import EvProfile
from mrcnic_firmware.hardware import Hardware
from mrcnic_firmware.qp_evs import QpEvs
from mrcnic_hw.abi.commands import QP_CONTEXT
from mrcnic_hw.abi.nic import NIC_REGISTERS

Slot = tuple[int, int]
"""A port and a `k`."""

_DSCP = NIC_REGISTERS["dscp"].unpack(NIC_REGISTERS["dscp"].pack())
_DATA_DSCPS = ("no_trim", "trimmable", "retransmit")
_MOST_ACTIVE = (1 << QP_CONTEXT.fields["min_active_evs"].bits) - 1


@dataclass
class Connection:
    evs: QpEvs
    ev_profile: int
    dscp: int
    cc_profile: int | None = None
    bad: set[Slot] = field(default_factory=set)


class Connections:
    """By their rows. It lasts until the NIC is set up afresh."""

    def __init__(self, routes: Routes, registers: SharedRegisters) -> None:
        self._routes, self._registers = routes, registers
        self.rows: dict[int, Connection] = {}
        self._shared_dscp = 0

    @cached_property
    def hardware(self) -> Hardware:
        return self._registers.own_hardware()

    def of(self, ev_profile: int) -> list[Connection]:
        return [each for each in self.rows.values() if each.ev_profile == ev_profile]

    def open(self, row: int, peer: Peer, dscp: int, number: int, profile: Evs, form: Form) -> Fields:
        """Load the paths of the QP in `row`, and return its context."""
        self._check_class(dscp)
        with _refusals(errno.EINVAL):
            shape = self._shape(peer, profile, form)
            evs = QpEvs(shape, row, replace(self._routes.options, entropy=peer.entropy))
            evs.start_receiving()
        self.rows[row] = connection = Connection(evs, number, dscp)
        self._deny(connection, profile)
        if not self.hardware.sizes["pfc"]:
            self._share_class(dscp)
        return self._routes.context(dscp * self.hardware.sizes["pfc"]) | evs.context() | peer.context

    def close(self, row: int) -> Connection | None:
        if connection := self.rows.pop(row, None):
            connection.evs.stop()
        if not self.rows:
            self._share_class(0)
        return connection

    def follow(self, number: int, old: Evs, new: Evs, form: Form) -> None:
        """Carry a profile's change to its running QPs, or to none of them."""
        users = self.of(number)
        if users and new.values != old.values:
            try:
                self._reroute(users, new, form)
            except Refusal:
                with suppress(Refusal):
                    self._reroute(users, old, form)
                raise
        for connection in users:
            self._deny(connection, new)

    def values(self, connection: Connection) -> dict[Slot, Value]:
        shape = connection.evs.profile
        return {
            slot: self.value(connection, slot) for slot in product(shape.ports, range(shape.evs_per_port))
        }

    def value(self, connection: Connection, slot: Slot) -> Value:
        shape = connection.evs.profile
        ev = shape.evs.get(slot) or Ev(entropy=connection.evs.entropy(*slot))
        return as_value(ev, slot[0], shape.encapsulation, self._routes.locator)

    def _shape(self, peer: Peer, profile: Evs, form: Form) -> EvProfile:
        if profile.mode is Mode.AUTO:
            per_port = profile.count // self.hardware.sizes["ports"]
            evs, encapsulation = self._routes.paths(peer, per_port)
            shape = EvProfile(self.hardware, evs, encapsulation=encapsulation, evs_per_port=per_port)
        else:
            evs, encapsulation = as_evs(profile.values, form, self._routes.locator)
            self._routes.must_carry(encapsulation)
            shape = EvProfile(self.hardware, evs, encapsulation=encapsulation)
        if profile.min_active:  # The NIC counts an EV once for each time that it is repeated.
            count, slots = len(profile.values) or profile.count, len(shape.ports) * shape.evs_per_port
            shape.min_active_evs = min(-(-profile.min_active * slots // count), slots, _MOST_ACTIVE)
        return shape

    def _reroute(self, users: list[Connection], profile: Evs, form: Form) -> None:
        evs, encapsulation = as_evs(profile.values, form, self._routes.locator)
        if self._routes.options.ip == 4 and any(ev.entropy >> 16 for ev in evs):
            raise Refusal(errno.EINVAL, "under IPv4 an entropy has 16 bits")
        for shape in (each.evs.profile for each in users):
            if encapsulation is not shape.encapsulation:
                raise Refusal(errno.EBUSY, "a running QP cannot change its use of the SRH")
            with _refusals(errno.EBUSY):
                shape.reroute(evs)

    def _deny(self, connection: Connection, profile: Evs) -> None:
        shape = connection.evs.profile
        if profile.denied or shape.denied:
            denied = {slot for slot, value in self.values(connection).items() if value in profile.denied}
            changed, shape.denied = denied ^ shape.denied, denied
            connection.evs.follow_denials(changed)

    def _check_class(self, dscp: int) -> None:
        if dscp in (_DSCP["trimmed"], _DSCP["trimmed_last_hop"]):
            raise Refusal(errno.EINVAL, f"the DSCP {dscp} of its traffic class marks a packet as trimmed")
        if not self.hardware.sizes["pfc"] and any(each.dscp != dscp for each in self.rows.values()):
            raise Refusal(errno.EOPNOTSUPP, "QPs of several traffic classes need nic.config.pfc = 1")

    def _share_class(self, dscp: int) -> None:
        """A NIC without PFC keeps no class for each QP, but has one for them all."""
        if dscp != self._shared_dscp:
            self._shared_dscp = dscp
            self.hardware.write("dscp", **dict.fromkeys(_DATA_DSCPS if dscp else (), dscp))


@contextmanager
def _refusals(code: int) -> Iterator[None]:
    """What the driver does not take gets that errno, and what it has no room for gets ENOMEM."""
    try:
        yield
    except ValueError as error:
        raise Refusal(code, str(error)) from None
    except DriverError as error:
        raise Refusal(errno.ENOMEM, str(error)) from None
