"""A controller's batch of EV probes."""

import errno
import struct
from collections import deque

from mrcnic.frontends.serve.control.changes import one_of, records
from mrcnic.frontends.serve.control.values import FORM_BITS, Form, Value, as_evs, check_value
from mrcnic.frontends.serve.errors import Refusal
from mrcnic.frontends.serve.fabric import ServedFabric
from mrcnic.frontends.serve.host import KEPT_EVENTS, ServedHost
from mrcnic.frontends.serve.registers import View
from mrcnic_firmware.events import EvProbeAnswer, decode_event
from mrcnic_firmware.evs import container
from mrcnic_firmware.socket_protocol import MAX_PROBES, MAX_WAIT_NS, REPLY
from mrcnic_hw.abi.commands import EV, QP_CONTEXT, Encapsulation
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.rings import CQE, Event

PROBE = struct.Struct("=16s16sI32sB3x")
"""The source's and the peer's GID, the form, and the EV."""
ANSWER = struct.Struct("=II")
"""The probe's place in the batch, and its round trip in ns."""


class Batch:
    """It sends a probe in each slice, so that none waits for a spare QP. The timeout runs from the last."""

    def __init__(
        self, fabric: ServedFabric, host: ServedHost, payload: bytes, dscp: int, timeout_ns: int
    ) -> None:
        self._fabric, self._host, self._timeout_ns = fabric, host, min(timeout_ns, MAX_WAIT_NS)
        points = NIC_REGISTERS["dscp"].read(lambda address: host.registers.read(View(), address))
        if dscp not in (0, points["trimmable"], points["control"]):
            classes = f"{points['trimmable']} of data or {points['control']} of control"
            raise Refusal(errno.ENOTSUP, f"a probe has the DSCP {classes}, not {dscp}")
        if len(payload) > MAX_PROBES * PROBE.size:
            raise Refusal(errno.EINVAL, f"a batch has at most {MAX_PROBES} probes")
        self._control_class = dscp == points["control"]
        self._unsent = deque(enumerate([self._view(*row) for row in records(PROBE, payload)]))
        self._awaited: dict[int, int] = {}
        self._answers = b""
        self._deadline_ns = fabric.now_ns
        self._events = host.listeners[self] = deque[bytes](maxlen=KEPT_EVENTS)
        self.is_done = False

    def resume(self) -> bytes:
        """The reply, once there is one."""
        fabric = self._fabric
        while self._events:
            entry = CQE.from_bytes(self._events.popleft())
            event = decode_event(Event(entry["event"]), 0, entry["immediate"], 1)
            if isinstance(event, EvProbeAnswer) and event.probe_id in self._awaited:
                self._answers += ANSWER.pack(self._awaited.pop(event.probe_id), event.round_trip_ns)
        if self._unsent:
            place, view = self._unsent.popleft()
            fabric.at_rest = False
            try:
                self._awaited[self._host.probe(view)] = place
            except Refusal:
                raise Refusal(
                    errno.EAGAIN, "a probe needs a spare QP and, under SRv6, a spare EV row"
                ) from None
            self._deadline_ns = fabric.now_ns + self._timeout_ns
        elif not self._awaited or fabric.now_ns >= self._deadline_ns:
            self.is_done = True
            return REPLY.pack(0, len(self._answers), 0) + self._answers
        elif fabric.at_rest:
            fabric.let_pass(round(self._deadline_ns - fabric.now_ns) + 1)
        return b""

    def close(self) -> None:
        del self._host.listeners[self]

    def _view(self, source: bytes, gid: bytes, form_number: int, val: bytes, port: int) -> View:
        """The arguments of one probe's commands."""
        routes, number = self._fabric.routes, self._host.number
        form, value = one_of(Form, form_number, "ev_fmt_mode"), Value(val, port)
        if source != routes.gid(number):
            raise Refusal(errno.EINVAL, "a probe's sgid is not this host's")
        peer = routes.peer(number, gid, 0)
        check_value(value, form, FORM_BITS[form], routes.ports)
        [ev], encapsulation = as_evs([value], form, routes.locator)
        routes.must_carry(encapsulation)
        in_srh = ev.usids if encapsulation is Encapsulation.SRH_COPY else ev.srh_usids
        path = {"entropy": peer.entropy if ev.usids else ev.entropy, "usids": container(ev.usids)}
        context = QP_CONTEXT.writes(**routes.context() | peer.context | {"encapsulation": encapsulation})
        probe = EV.writes(
            port=port - 1, control_class=self._control_class, srh_usids=container(in_srh), **path
        )
        return View(dict([*context, *probe]))
