"""Queue pairs, and their state machine."""

from contextlib import ExitStack
from enum import Enum
from ipaddress import IPv4Address, IPv6Address

from mrcnic_firmware.completions import CompletionQueue, WorkQueue
from mrcnic_firmware.congestion import Profiles
from mrcnic_firmware.errors import DriverError, QueueFull
from mrcnic_firmware.ev_profile import EvProfile
from mrcnic_firmware.events import EventQueue
from mrcnic_firmware.hardware import Hardware, ring_entries, wait_for
from mrcnic_firmware.options import QpAttributes, mpr_units, own_context, peer_context
from mrcnic_firmware.qp_evs import QpEvs
from mrcnic_firmware.send_ring import SendRing, Write
from mrcnic_firmware.takeover import stop_qp
from mrcnic_hw.abi.commands import CC_PROFILES, QP_CONTEXT, QP_TUNING, Op, QpState
from mrcnic_hw.abi.config import MIN_PMTU, MPR_UNIT
from mrcnic_hw.abi.options import QpOptions
from mrcnic_hw.abi.transports import TRANSPORTS

_EPOCHS = 1 << QP_CONTEXT.fields["epoch"].bits


class State(Enum):
    """Those of verbs. Work may be posted in `ERROR` too, and is flushed."""

    RESET = "reset"
    INIT = "init"
    """Receives may be posted."""
    RTR = "rtr"
    """Ready to receive."""
    RTS = "rts"
    """Ready to send."""
    ERROR = "error"


class QueuePair:
    """One end of a connection. Give its `attributes` to the peer, and `connect` with the peer's."""

    ring = SendRing

    def __init__(
        self,
        hardware: Hardware,
        events: EventQueue,
        profiles: Profiles,
        *,
        mac: int,
        ip: IPv4Address | IPv6Address,
        send_cq: CompletionQueue,
        receive_cq: CompletionQueue,
        ev_profile: EvProfile,
        options: QpOptions,
    ) -> None:
        context = own_context(options, hardware.sizes)
        self._transport = TRANSPORTS[options.transport]
        # A bad value is refused even if it is another transport's.
        fields = {each.context: options.fields(each.context) for each in TRANSPORTS.values() if each.context}
        self._own_fields = fields.get(self._transport.context, {})
        send_entries = ring_entries("send_entries", options.send_entries)
        receive_entries = ring_entries("receive_entries", options.receive_entries)
        self._hardware, self._events, self._options = hardware, events, options
        self._mac, self._ip = mac, ip
        self.send_cq, self._receive_cq = send_cq, receive_cq
        self._exists = True

        with ExitStack() as resources:
            self.number = hardware.qp_numbers.take()
            resources.callback(lambda: hardware.qp_numbers.release(self.number))
            self.index = self.number % hardware.sizes["qps"]
            self.evs = QpEvs(ev_profile, self.index, options)
            assert options.congestion
            profile = profiles.take(options.congestion)
            resources.callback(profiles.release, profile)
            self._sends = self.ring(hardware, self.number, send_entries)
            resources.callback(hardware.heap.free, self._sends.block)
            self._receives = WorkQueue(self.number, receive_entries, receive=True)
            for cq, queue in self._rings:
                cq.attach(queue)
                resources.callback(cq.detach, queue)
            self._resources = resources.pop_all()

        self._context = context | {
            "enabled": 1,
            "cc": profile // CC_PROFILES,
            "cc_profile": profile % CC_PROFILES,
            "sq_address": self._sends.block.start,
            "sq_log": send_entries.bit_length() - 1,
            "send_cq": send_cq.index,
            "receive_cq": receive_cq.index,
        }
        self._begin_use()

    @property
    def attributes(self) -> QpAttributes:
        """They change with each `reset`, which gives the QP a new number."""
        chosen = ("psn", "msn", "rqmsn", "dynamic_mpr", "trim_nacks", "service_time", "transport")
        return QpAttributes(
            number=self.number,
            mac=self._mac,
            ip=self._ip,
            pmtu=MIN_PMTU << self._context["pmtu_log"],
            mpr=MPR_UNIT * self._context["receive_mpr"],
            immediates=self._context["immediates"],
            telemetry=bool(self._options.congestion and self._options.congestion.reads_tags),
            **{name: getattr(self._options, name) for name in chosen},
        )

    @property
    def state(self) -> State:
        """A failure shows once its event has been written, or one of its completions polled."""
        self._must_exist()
        self._events.collect()
        return self._known_state

    def initialize(self) -> None:
        self._must_be("initialize", State.RESET)
        self._state = State.INIT

    def ready_to_receive(self, peer: QpAttributes) -> None:
        """The PMTU is the smaller of the two ends'."""
        self._must_be("become ready to receive", State.INIT)
        self._open(peer, send_side=False)

    def ready_to_send(self) -> None:
        self._must_be("become ready to send", State.RTR)
        self._load(receive_side=False, send_side=True)
        # A responder that failed just before this had no requester to tell.
        if self.query()["receive_state"] == QpState.ERROR:
            self.fail()

    def connect(self, peer: QpAttributes) -> None:
        """The short way to `RTS`."""
        self._must_be("connect", State.RESET, State.INIT)
        self._open(peer, send_side=True)

    def fail(self) -> None:
        """Enter `ERROR`. Work that is pending, or posted later, completes as `FLUSHED`."""
        self._must_be("fail", State.INIT, State.RTR, State.RTS, State.ERROR)
        self._state = State.ERROR
        if self.peer:
            self._hardware.write("command", op=Op.FAIL_QP, index=self.index)
        else:
            self._receive_cq.flush(self._receives)

    def reset(self) -> None:
        """From any state, even under traffic. The flushed completions can still be polled."""
        if self.state is not State.RESET:
            self._end_use()
            self.number = self._hardware.qp_numbers.following(self.number)
            self._begin_use()

    def destroy(self) -> None:
        """As `reset`, and give the QP's resources back."""
        if self._exists:
            self._end_use()
        self._exists = False
        self._resources.close()

    def tune(self, *, mpr: int | None = None, flow_control: bool | None = None) -> None:
        """Change what the responder advertises. The MPR is at most that of `attributes`."""
        self._must_be("be tuned", State.RTR, State.RTS)
        if not self._transport.sprays:
            name = self._options.transport.upper()
            raise DriverError(f"QP {self.number} speaks {name}, which has nothing to tune")
        if mpr is not None:
            if not self._agreed["dynamic_mpr"]:
                raise DriverError(f"the MPR of QP {self.number} is fixed; both ends must offer dynamic_mpr")
            self._tuning["mpr"] = mpr_units(mpr, self.attributes.mpr)
        if flow_control is not None:
            self._tuning["flow_control"] = flow_control
        self._hardware.load(Op.TUNE_QP, self.index, QP_TUNING, **self._tuning)

    @property
    def send_room(self) -> int:
        """How many writes can be posted now."""
        return self._sends.room

    @property
    def immediate_room(self) -> int:
        """How many of those can be WriteIMMs. An MRC peer fails the connection on more than it can keep."""
        if not self.peer or not self._transport.sprays:
            return self.send_room
        return self.peer.immediates - self._sends.immediates

    @property
    def receive_room(self) -> int:
        return self._receives.room

    def post(self, *writes: Write) -> None:
        """Post all of the writes with one doorbell, or none of them."""
        self._must_be("send", State.RTS, State.ERROR)
        self._check_room("send", self._sends, len(writes))
        immediates = len([write for write in writes if write.immediate is not None])
        if immediates and self.peer and not self.peer.immediates and self._transport.sprays:
            raise DriverError(f"the peer of QP {self.number} keeps no immediates; post plain Writes")
        if immediates > self.immediate_room:
            raise QueueFull(
                f"the peer of QP {self.number} has room for {self.immediate_room} more immediates, "
                f"not {immediates}; wait for a signaled WriteIMM to complete"
            )
        if not writes:
            return
        self._sends.store(writes)
        if self._sending:
            self._ring_doorbell("send_doorbell", self._sends)
        else:
            self.send_cq.flush(self._sends)

    def post_receives(self, *wr_ids: int) -> None:
        """Make room for one immediate each. A WriteIMM that finds none fails MRC, and waits in RC."""
        self._must_be("post receives", State.INIT, State.RTR, State.RTS, State.ERROR)
        self._check_room("receive", self._receives, len(wr_ids))
        self._receives.extend([(wr_id, True, False) for wr_id in wr_ids])
        if self.peer and wr_ids:
            self._ring_doorbell("receive_doorbell", self._receives)
        elif not self.peer and self._state is State.ERROR:
            self._receive_cq.flush(self._receives)

    def query(self) -> dict[str, int]:
        """The fields of the `report` register, with `inflight` signed and the states as `QpState`.

        An RC QP has `rate_mbps` too, which is 0 while DCQCN sets no limit.
        """
        self._must_exist()
        report = self._hardware.query_qp(self.index)
        report["inflight"] -= report["inflight"] >> 31 << 32
        if self._transport.enforces == "rate":
            report["rate_mbps"] = self._hardware.read("roce_report")["rate"]
        return report | {name: QpState(report[name]) for name in ("send_state", "receive_state")}

    @property
    def _rings(self) -> list[tuple[CompletionQueue, WorkQueue]]:
        return [(self.send_cq, self._sends), (self._receive_cq, self._receives)]

    @property
    def _known_state(self) -> State:
        reported = self.peer and self.index in self._events.failed
        return State.ERROR if reported or self._sends.failed or self._receives.failed else self._state

    def _begin_use(self) -> None:
        self._state = State.RESET
        self.peer: QpAttributes | None = None
        self._sending = False
        self._sends.restart(self.number, self._context["send_msn"])
        self._receives.restart(self.number)
        self._tuning = {"mpr": self._context["receive_mpr"], "flow_control": self._context["flow_control"]}

    def _open(self, peer: QpAttributes, *, send_side: bool) -> None:
        self._receives.oldest_index = peer.rqmsn
        self._agreed = peer_context(self.attributes, peer, self._hardware.sizes) | {
            "local_qpn": self.number,
            "trimmable": self._options.trimmable and peer.trim_nacks,
            "epoch": self.number // self._hardware.sizes["qps"] % _EPOCHS,
            "receives_posted": self._receives.next_index,
        }
        QP_CONTEXT.pack(**self._agreed)
        self.evs.start_receiving()
        self.peer = peer
        self._events.watch(self.index, self.number)
        self._load(receive_side=True, send_side=send_side)

    def _load(self, *, receive_side: bool, send_side: bool) -> None:
        context = self._context | self.evs.context() | self._agreed
        sides = {"receive_side": receive_side, "send_side": send_side}
        if not self._transport.sprays:
            self._own_fields["port"], context["entropy"] = self.evs.one_path
        if self._transport.context:
            self._hardware.stage(self._hardware.registers[self._transport.context], **self._own_fields)
        self._hardware.load(Op.SET_QP, self.index, QP_CONTEXT, **context, **sides)
        self._state, self._sending = State.RTS if send_side else State.RTR, send_side
        if send_side:
            self.evs.start_sending()

    def _end_use(self) -> None:
        if self.peer:
            self._drain()
            self._hardware.load(Op.SET_QP, self.index, QP_CONTEXT)
            self._events.forget(self.index)
            self.evs.stop()
        for cq, queue in self._rings:
            cq.flush(queue)

    def _drain(self) -> None:
        self._events.collect()
        stop_qp(self._hardware, self._events, self.index, reported=self.index not in self._events.doubtful)
        self.send_cq.collect()
        # An unsignaled write that succeeded leaves no trace, so one more write marks the end of the ring.
        if self._sends.pending and self._sends.room:
            self._sends.store([Write()], reported=False)
            self._ring_doorbell("send_doorbell", self._sends)

        def remaining() -> int:
            report = self._hardware.query_qp(self.index)
            self._events.collect()
            for cq, _ in self._rings:
                cq.collect()
            pending = sum(len(queue.pending) for cq, queue in self._rings if not cq.overflowed)
            return pending + report["fetching"] + report["listed"]

        wait_for(f"the flush of QP {self.number}", remaining)

    def _ring_doorbell(self, name: str, queue: WorkQueue) -> None:
        self._hardware.write(name, queue=self.index, index=queue.next_index)

    def _check_room(self, kind: str, queue: WorkQueue, count: int) -> None:
        if count > queue.room:
            raise QueueFull(
                f"the {kind} ring of QP {self.number} has room for {queue.room} of its {queue.entries} "
                f"entries, not {count}; poll its CQ first"
            )

    def _must_exist(self) -> None:
        if not self._exists:
            raise DriverError(f"QP {self.number} has been destroyed")

    def _must_be(self, action: str, *states: State) -> None:
        self._must_exist()
        if (state := self._known_state) not in states:
            wanted = " or ".join(state.name for state in states)
            raise DriverError(f"QP {self.number} is in {state.name}, and must be in {wanted} to {action}")
