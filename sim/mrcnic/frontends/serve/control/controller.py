"""One host's profiles and ports, and the QPs that use them."""

import errno
import struct
from typing import TypeVar

from mrcnic.frontends.serve.control.changes import HEAD, STATE, Head, State, one_of
from mrcnic.frontends.serve.control.congestion import Cc
from mrcnic.frontends.serve.control.connections import Connections
from mrcnic.frontends.serve.control.evs import MAX_ENTRIES, Evs, Health, Mode, Room
from mrcnic.frontends.serve.control.formats import Format
from mrcnic.frontends.serve.control.values import FORM_BITS, Form, Value
from mrcnic.frontends.serve.control.watching import Watch
from mrcnic.frontends.serve.errors import Malformed, Refusal
from mrcnic.frontends.serve.registers import Fields, SharedRegisters
from mrcnic.frontends.serve.routes import Routes
from mrcnic.scenario import Plan
from mrcnic_firmware.socket_protocol import Subject
from mrcnic_hw.abi.commands import CC_PROFILES, QP_CONTEXT, Op
from mrcnic_hw.abi.controllers import name_of, profile_register, slots_of
from mrcnic_hw.abi.rings import Event

MAX_PROFILES = 64
"""Of formats, and of EVs."""
_Profile = TypeVar("_Profile", Format, Evs, Cc)


class Controller:
    """Profile 0 of EVs and of congestion starts as the scenario's. Any other id is a profile in INIT."""

    def __init__(self, plan: Plan, routes: Routes, host: int) -> None:
        self._config, self._routes, self._host = plan.nic, routes, host
        self._room = Room(plan.nic.ports, plan.nic.evs_per_port)
        self._nscc = plan.nscc if "nscc" in slots_of(plan.nic) else None
        self._formats: dict[int, Format] = {}
        count = plan.qp.evs // plan.network.planes * plan.nic.ports
        self._evs = {0: Evs(State.ONLINE, count=count, min_active=plan.qp.min_active_evs or 0)}
        self._ccs = {0: Cc.of_scenario(routes.congestion)}
        self._cc_places = {0: 0}
        """For each of those, which of its controller's profiles in the NIC it is."""
        self._denied_ports: int | None = None
        self._bad: dict[int, set[Value]] = {}
        self._watches: set[Watch] = set()

    def take_over(self, registers: SharedRegisters) -> None:
        """The NIC has been set up afresh, and has no QP."""
        self._registers, self._connections = registers, Connections(self._routes, registers)
        registers.on_qp = self._on_qp
        for number in self._ccs:
            self._load_cc(number)
        if self._denied_ports is not None:
            self._deny_ports(self._denied_ports)

    def release(self) -> None:
        """The program has ended."""
        for row in list(self._connections.rows):
            self._close(row)

    # A program's requests

    def route(self, row: int, number: int, gid: bytes, seed: int, dscp: int) -> bytes:
        """Give a QP its paths by an EV profile, and return its context. Both ends must give the same seed."""
        if row >= self._config.qps or row in self._registers.qps or dscp >> QP_CONTEXT.fields["dscp"].bits:
            raise Malformed("its ROUTE is not for a QP in reset, or has no DSCP")
        self._close(row)
        peer, profile = self._routes.peer(self._host, gid, seed), _online(self._evs, number, "EV")
        return QP_CONTEXT.to_bytes(
            **self._connections.open(row, peer, dscp, number, profile, self._form(profile))
        )

    def congest(self, row: int, number: int) -> bytes:
        """Give a QP its congestion profile, and return the `cc`, `cc_profile` and `initial_cwnd` for it."""
        if row not in self._connections.rows:
            raise Malformed("its CONGEST came before the QP's ROUTE")
        settings = _online(self._ccs, number, "congestion").settings
        assert settings
        self._connections.rows[row].cc_profile = number
        slot = slots_of(self._config)[name_of(settings)]
        return struct.pack("=3I", slot, self._cc_places[number], settings.first_cwnd_bytes)

    # A controller's requests

    def limits(self) -> bytes:
        """`ev` of `mrc_ctl_device_attr`, and then `cc_max_profiles` and `phy_port_mask`."""
        ports, rows = self._room.ports, self._room.ports * self._config.ev_rows_per_port
        free = rows - sum(table.used for table in self._connections.hardware.ev_tables)
        counts = MAX_PROFILES, MAX_PROFILES, rows, free, ports * self._room.evs_per_port, 1
        forms = max(FORM_BITS.values()), sum(Form), sum(Mode), MAX_ENTRIES
        return struct.pack("=12I", *counts, *forms, CC_PROFILES if self._nscc else 0, (1 << ports) - 1 << 1)

    def access(self, subject: int, number: int, payload: bytes, *, modify: bool) -> bytes:
        """Answer with its attributes, after any change. A change that is refused leaves no trace."""
        if len(payload) < HEAD.size:
            raise Malformed("its request has no attributes")
        handlers = {
            Subject.PORT: self._port,
            Subject.FORMAT: self._format,
            Subject.EVS: self._ev_profile,
            Subject.CONGESTION: self._cc_profile,
        }
        handle = handlers[one_of(Subject, subject, "subject")]
        head, items = handle(number, Head(*HEAD.unpack_from(payload)), payload[HEAD.size :], modify)
        return HEAD.pack(*head) + items

    def watch(self) -> Watch:
        self._watches.add(watch := Watch(self._watches.discard))
        return watch

    def _port(self, number: int, head: Head, _: bytes, modify: bool) -> tuple[Head, bytes]:
        ports = self._room.ports
        if not 1 <= number <= ports or head.mask & ~STATE or (modify and head.mask and head.state > 1):
            raise Refusal(errno.EINVAL, f"the NIC has the ports 1 to {ports}, each disabled or enabled")
        denied, bit = self._connections.hardware.read("fabric")["denied_ports"], 1 << number - 1
        if modify and head.mask:
            if (denied := denied & ~bit if head.state else denied | bit).bit_count() == ports:
                raise Refusal(errno.EINVAL, "that would disable every port; enable another first")
            self._deny_ports(denied)
        return Head(state=not denied & bit), b""

    def _format(self, number: int, head: Head, items: bytes, modify: bool) -> tuple[Head, bytes]:
        format = self._formats.get(number, Format())
        if modify:
            users = (each for each in self._evs.values() if each.state is State.ONLINE)
            in_use = any(each.mode is not Mode.AUTO and each.format == number for each in users)
            format = format.changed(head, items, in_use=in_use)
            _keep(self._formats, number, format, MAX_PROFILES)
        return format.answer(head, changed=modify)

    def _ev_profile(self, number: int, head: Head, items: bytes, modify: bool) -> tuple[Head, bytes]:
        old, connections = self._evs.get(number, Evs()), self._connections
        used = [set(connections.values(each).values()) for each in connections.of(number)]
        new = old.changed(head, items, self._formats, self._room, used) if modify else old
        answer = new.answer(head, items, used, self._bad.get(number, ()), changed=modify)
        if modify:
            connections.follow(number, old, new, self._form(new))
            _keep(self._evs, number, new, MAX_PROFILES)
            self._announce(number)
        return answer

    def _cc_profile(self, number: int, head: Head, items: bytes, modify: bool) -> tuple[Head, bytes]:
        profile = self._ccs.get(number, Cc())
        if modify:
            in_use = any(each.cc_profile == number for each in self._connections.rows.values())
            profile = profile.changed(head, items, self._nscc, in_use=in_use)
            _keep(self._ccs, number, profile, CC_PROFILES)
            if profile.state is State.INIT:
                self._cc_places.pop(number, None)
            elif number not in self._cc_places:
                self._cc_places[number] = min({*range(CC_PROFILES)} - {*self._cc_places.values()})
            self._load_cc(number)
        return profile.answer(head)

    # The NIC

    def on_event(self, entry: Fields) -> None:
        """It uses no register, so it may be called as the NIC writes the entry."""
        connection = self._connections.rows.get(entry["qp"])
        if connection and entry["event"] in (Event.EV_BAD, Event.EV_GOOD):
            slot, shape = divmod(entry["immediate"], self._room.evs_per_port), connection.evs.profile
            if slot[0] in shape.ports and slot[1] < shape.evs_per_port:
                (connection.bad.add if entry["event"] == Event.EV_BAD else connection.bad.discard)(slot)
                self._announce(connection.ev_profile)

    def _announce(self, number: int) -> None:
        """An EV is bad while any QP of its profile holds it so."""
        connections, before = self._connections, self._bad.pop(number, set())
        bad = {connections.value(each, slot) for each in connections.of(number) for slot in each.bad}
        if bad:
            self._bad[number] = bad
        for value in sorted(bad ^ before):
            profile, health = (
                self._evs.get(number, Evs()),
                Health.ASSUMED_BAD if value in bad else Health.GOOD,
            )
            gone = profile.values and value not in profile.values
            if profile.event_mask & health and value not in profile.denied and not gone:
                for watch in self._watches:
                    watch.add(number, value, health)

    def _on_qp(self, row: int, context: Fields) -> None:
        if not context["enabled"]:
            self._close(row)
        elif context["send_side"] and (connection := self._connections.rows.get(row)):
            connection.evs.start_sending()

    def _close(self, row: int) -> None:
        if connection := self._connections.close(row):
            self._announce(connection.ev_profile)

    def _load_cc(self, number: int) -> None:
        if (profile := self._ccs.get(number, Cc())).state is State.ONLINE:
            assert profile.settings
            slot = slots_of(self._config)[name := name_of(profile.settings)]
            index = CC_PROFILES * slot + self._cc_places[number]
            self._registers.load(
                Op.SET_CC_PROFILE, index, profile_register(name, slot), profile.settings.fields()
            )

    def _deny_ports(self, mask: int) -> None:
        self._denied_ports, hardware = mask, self._connections.hardware
        hardware.write("fabric", **hardware.read("fabric") | {"denied_ports": mask})

    def _form(self, profile: Evs) -> Form:
        return self._formats.get(profile.format, Format()).form


def _online(profiles: dict[int, _Profile], number: int, kind: str) -> _Profile:
    if number not in profiles or profiles[number].state is not State.ONLINE:
        raise Refusal(errno.EINVAL, f"the {kind} profile {number} is not ONLINE")
    return profiles[number]


def _keep(profiles: dict[int, _Profile], number: int, profile: _Profile, most: int) -> None:
    if profile.state is State.INIT:
        profiles.pop(number, None)
    elif number in profiles or len(profiles) < most:
        profiles[number] = profile
    else:
        raise Refusal(errno.ENOMEM, f"the NIC has {most} such profiles already; return one to INIT")
