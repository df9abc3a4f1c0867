"""Accepts the requests of contexts that peers have opened, places their payload and answers them."""

from mrcnic_hw.abi.config import MPR_UNIT
from mrcnic_hw.abi.rings import Event, Status
from mrcnic_hw.abi.uet import Asks, Control, NackCode, NextHeader, Open, PdsType, ResponseOpcode, ReturnCode
from mrcnic_model.congestion.controller import Advice, Arrived
from mrcnic_model.congestion.core import receivers
from mrcnic_model.engine.responder import Blocks
from mrcnic_model.lib.owner import Owner, Queue, Sampled, Shared
from mrcnic_model.lib.serial import MSN_MASK, PSN_MASK, before, signed
from mrcnic_model.lib.wqes import NOMINAL_HEADER_BYTES
from mrcnic_model.messages import Addressed, Command, Completion, Notice, Placed, Reset
from mrcnic_model.wire.uet import Headers

from .contexts import RECENT_SHIFT, Found
from .headers import WORD_MASK, is_standard, nack
from .resources import Resources
from .target_state import Message, TargetState


def _size(found: Found) -> int:
    return found.arrival.packet.transport_bytes + NOMINAL_HEADER_BYTES


def _whole_psn(psn: int, recent: int) -> int:
    """The 32 bits, with these low 24, that are nearest to `recent`."""
    top = recent + signed((psn >> RECENT_SHIFT) - recent, PSN_MASK >> RECENT_SHIFT)
    return top << RECENT_SHIFT | psn % (1 << RECENT_SHIFT)


class Target(Owner):
    KIND = "uet_target"

    def __init__(self, shared: Shared, resources: Resources, entries: Queue, replies: Queue) -> None:
        super().__init__(shared)
        self.rows: dict[int, TargetState] = {}
        self.pool = Blocks(shared)
        self._resources, self._ledger, self._replies = resources, entries, replies
        self._receivers, self._advice = receivers(shared.config), Advice()

    def may_hold(self, qp: int) -> bool:
        return not self.rows[qp].closed and self.rows[qp].span > 0

    def on_command(self, command: Command, _: Sampled) -> None:
        if any(each.qp == command.index for each in self._resources.listening.values()):
            self._ledger.append(Notice(Event.QP_FAILED, command.index, 0))
        self._resources.load(command.index, command.argument)

    def on_doorbell(self, message: tuple[int, int], _: Sampled) -> None:
        for resource in self._resources.listening.values():
            if resource.qp == message[0]:
                resource.posted = message[1]

    def on_request(self, found: Found, sampled: Sampled) -> TargetState | None:
        arrival, request, row = found.arrival, found.arrival.packet.headers, found.row
        if row is None or found.control == Control.CREDIT_REQUEST:
            if found.refusal:
                self._nack(found, found.refusal)
            return None
        if found.first is not None:
            self.pool.hold(row, 0)
            self.rows[row] = TargetState(row, found.first)
            self._ledger.append(Reset(row, in_band=True))
        state, settings = self.rows[row], self._registers.uet
        crowding = self._registers.flow_control.penalty if arrival.crowded else 0
        arrived = Arrived(row, _size(found), arrival.marked, arrival.trim_reason != 0, crowding)
        self._advice = self._receivers[settings.cc].advise(arrived)
        if state.held and not arrival.trim_reason and found.control in (None, Control.CLEAR):
            self._clear(
                state, request.ctl_payload if found.control else request.psn + request.clear_psn_offset
            )
        if found.control == Control.CLOSE:
            self.pool.hold(row, 0)
            state.closed = True
            self._ledger.append(self._reply(found, Headers(pds_type=PdsType.ACK, cack_psn=request.psn)))
        elif found.control == Control.PROBE:
            wanted = request.ctl_payload - state.cack_psn & PSN_MASK
            state.unsacked = wanted if wanted <= MPR_UNIT * settings.mpr else 0
            self._ack(state, found, p=1, probe_opaque=request.probe_opaque)
        elif found.control != Control.CLEAR:
            self._take(state, found, sampled)
        return state

    def _clear(self, state: TargetState, clear_psn: int) -> None:
        if not before(clear_psn, state.cack_psn + 1, PSN_MASK):
            state.held = False
            state.advance()
            self._settle(state)

    def _take(self, state: TargetState, found: Found, sampled: Sampled) -> None:
        psn, window = found.arrival.packet.headers.psn & PSN_MASK, MPR_UNIT * self._registers.uet.mpr
        offset = psn - state.cack_psn & PSN_MASK
        if state.is_beyond(offset, window):
            self._counters["rx_out_of_window"] += 1
        elif found.arrival.trim_reason:
            self._counters["rx_trimmed"] += 1
            self._nack(found, found.arrival.trim_reason)
        elif state.held and offset == 1:
            self._counters["rx_duplicates"] += 1
            self._respond(state, found, stored=True)
        elif state.has(offset, window):
            self._counters["rx_duplicates"] += 1
            self._respond(state, found)
        elif found.control == Control.ACK_REQUEST:
            self._nack(found, NackCode.NOT_RECEIVED)
        elif found.verdict.code == ReturnCode.OK or state.has_failed(psn):
            self._accept(state, found, offset, sampled)
        elif offset == 1:
            self._refuse(state, found)
        else:
            self._counters["rx_no_response_room"] += 1
            self._nack(found, NackCode.NO_ROOM_FOR_RESPONSE)

    def _refuse(self, state: TargetState, found: Found) -> None:
        request = found.arrival.packet.headers
        state.held, state.code, state.message_id = True, found.verdict.code, request.message_id
        state.open, state.due = Open.FAILED, found.verdict.last
        state.count(_size(found))
        self._counters["rx_refused"] += 1
        self._respond(state, found, stored=True)

    def _accept(self, state: TargetState, found: Found, offset: int, sampled: Sampled) -> None:
        arrival, request, (_, last, number, place) = (
            found.arrival,
            found.arrival.packet.headers,
            found.verdict,
        )
        resource, message = None if number is None else self._resources.listening.get(number), None
        if number is not None and resource and request.som and request.hd:
            if signed(resource.posted - resource.completed, MSN_MASK) <= 0:
                self._nack(found, self.pool.no_resource())
                return
            message = Message(
                number, resource.life, last, request.request_length, request.initiator, request.header_data
            )
        keeps = bool(message) and not request.eom and offset != 1
        if reason := self.pool.shortage(state, arrival, sampled, offset, keeps=keeps):
            self._nack(found, reason)
            return
        if resource and arrival.length and arrival.bus_address is not None:
            address, payload = arrival.bus_address + place, arrival.packet.payload
            write = self._shared.access(arrival.port, resource.qp, address, len(payload), payload)
            self._ledger.append(Placed(write, state.row))
        if message and request.eom:
            self._complete(state, message)
        elif message:
            state.kept[request.psn & PSN_MASK] = message
        if state.accept(offset, _size(found), arrival.length) and (state.open or state.kept):
            self._settle(state)
        self.pool.follow(state)
        if state.draws_sack(
            offset, request.ar, arrival.marked or request.retx, self._registers.uet.sack_bytes
        ):
            self._respond(state, found)

    def _settle(self, state: TargetState) -> None:
        for message in state.settle():
            self._complete(state, message)
        self.pool.follow(state)

    def _complete(self, state: TargetState, message: Message) -> None:
        """A CQE has room for half of it."""
        resource = self._resources.listening.get(message.resource)
        if resource and resource.life == message.life:
            cq, data = resource.context.receive_cq % self._config.cqs, message.header_data
            for halves in ((message.length, data & WORD_MASK), (message.initiator, data >> 32)):
                self._ledger.append(
                    Completion(cq, resource.qp, resource.completed, Status.OK, True, *halves, state.row)
                )
            resource.completed = resource.completed + 1 & MSN_MASK

    # Replies

    def _respond(self, state: TargetState, found: Found, *, stored: bool = False) -> None:
        request = found.arrival.packet.headers
        more = {"ack_psn_offset": state.cause(request.psn & PSN_MASK)}
        if stored or found.control is None:
            more |= {"next_hdr": NextHeader.RESPONSE, "return_code": ReturnCode.OK}
        if is_standard(request):
            more |= {name: getattr(request, name) for name in ("message_id", "ri_generation", "job_id")}
            more["modified_length"] = 0 if stored else request.request_length
        if stored:
            more |= {"opcode": ResponseOpcode.RESPONSE, "req": Asks.CLEAR}
            more |= {"return_code": state.code, "message_id": state.message_id}
        self._ack(state, found, **more)

    def _ack(self, state: TargetState, found: Found, **more: int) -> None:
        settings, (offset, bitmap) = self._registers.uet, state.aligned_report()
        headers = Headers(
            pds_type=PdsType.ACK_CC,
            cack_psn=_whole_psn(state.cack_psn, found.recent),
            mpr=settings.mpr,
            sack_psn_offset=offset,
            sack_bitmap=bitmap,
            rcv_cwnd_pend=self._advice.penalty * settings.flow_control,
            rcvd_bytes=state.rcvd_units,
            ooo_count=state.ooo_count,
            **more,
        )
        self._ledger.append(self._reply(found, headers))

    def _nack(self, found: Found, code: int) -> None:
        request = found.arrival.packet.headers
        unordered = request.pds_type == PdsType.RUDI_REQUEST
        self._replies.append(self._reply(found, nack(code, request.pkt_id or request.psn, nt=unordered)))

    def _reply(self, found: Found, headers: Headers) -> Addressed:
        headers.m, headers.retx = found.arrival.marked, found.arrival.packet.headers.retx
        return found.reply(headers)
