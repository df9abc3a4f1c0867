"""From doorbells to reads of the send rings."""

from functools import partial

from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.rings import SEND_WQE, Status
from mrcnic_model.lib.memory import Access
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.pool import Pool
from mrcnic_model.lib.serial import MSN_MASK
from mrcnic_model.lib.settings import Fields, QpTable
from mrcnic_model.lib.timers import Timers
from mrcnic_model.lib.wqes import Wqe, WqeFields
from mrcnic_model.messages import Command

from .shares import BURST_WQES, RUN_WQES, is_ample, is_open, is_within_share

_WQE_BYTES = SEND_WQE.size_bytes


class FetchState:
    __slots__ = ("context", "held", "listed", "moving", "posted", "requested", "row", "uses_own")

    def __init__(self, row: int, context: Fields) -> None:
        self.row = row
        self.context = context
        self.posted = self.requested = context.send_msn
        self.held = 0
        self.listed = self.moving = self.uses_own = False


class Fetcher(Owner):
    """Reads posted WQEs, a burst for each QP in turn, as far as each may have slots of the pool."""

    KIND = "fetcher"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self.pool = Pool(shared.config.wqe_pool)
        self._qps = QpTable(FetchState)
        self._turns = shared.queues["fetcher", "turn"]
        self._to_regions = shared.queues["send_regions", "wqe"]
        self.timers: Timers | None = None
        """It has them while it takes its own turns."""

    def take_own_turns(self) -> None:
        """For a NIC that runs by itself, which then leaves that queue alone."""
        self.timers = Timers(
            {0: None}, lambda _, time: self._ticks_until_turn(time), lambda _, time: self._give_turns(time)
        )
        self._shared.timers.append(self.timers)

    def on_command(self, command: Command, _: Sampled) -> None:
        if command.op is Op.SET_QP:
            self._qps.load(command.index, command.argument)
        else:
            state = self._qps[command.index]
            self._shared.report["fetching"] = (
                state.listed or state.held > 0 or state.posted != state.requested
            )

    def on_doorbell(self, message: tuple[int, int], sampled: Sampled) -> None:
        qp, posted = message
        state = self._qps[qp]
        if state.context.enabled:
            state.posted = posted
        if sampled.room and not self._turns and is_ample(self.pool):
            self._fetch(state, self._is_brisk(sampled.time) if self.timers else bool(sampled.brisk))
        else:
            self._list(state)
        self._give_turns(sampled.time)

    def on_freed(self, message: tuple[int, int], sampled: Sampled) -> None:
        qp, count = message
        state = self._qps[qp]
        self.pool.give(qp, count - state.uses_own)
        state.held, state.uses_own = state.held - count, False
        state.moving = state.held > 0 or state.posted != state.requested
        self._list(state)
        self._give_turns(sampled.time)

    def on_turn(self, qp: int, sampled: Sampled) -> None:
        self._take_turn(qp, bool(sampled.brisk))

    def _take_turn(self, qp: int, brisk: bool) -> None:
        state = self._qps[qp]
        state.listed = False
        self._fetch(state, brisk)

    def _is_brisk(self, time: int) -> bool:
        return self._shared.message_ends.brisk_ticks(time) > 0

    def _ticks_until_turn(self, time: int) -> int | None:
        """While messages end briskly, whole bursts will soon be had again."""
        if not self._turns:
            return None
        served = is_ample(self.pool) and is_open(self.pool, moving=self._qps[self._turns[0]].moving)
        return 0 if served else self._shared.message_ends.brisk_ticks(time)

    def _give_turns(self, time: int) -> None:
        if self.timers and self._turns:
            while (wait := self._ticks_until_turn(time)) == 0:
                self._take_turn(self._turns.popleft(), self._is_brisk(time))
            if wait:
                self.timers.rearmed.add(0)

    def _fetch(self, state: FetchState, brisk: bool) -> None:
        context, first, held = state.context, state.requested, state.held
        count = min(state.posted - first & MSN_MASK, BURST_WQES - first % BURST_WQES)
        entitled = is_within_share(self.pool, held, moving=state.moving, brisk=brisk)
        whole = entitled and is_ample(self.pool) and held + count <= self._config.wqes
        if count := count if whole else min(count, int(held == 0)):
            address = context.sq_address + first % (1 << context.sq_log) * _WQE_BYTES
            read = self._shared.access(None, state.row, address, count * _WQE_BYTES, None)
            read.then = partial(self._pass_on, first, context.pd, held == 0)
            self.pool.take(state.row, count - (held == 0))
            state.uses_own |= held == 0
            state.requested, state.held = first + count & MSN_MASK, held + count
        if whole:
            self._list(state, ahead=brisk and state.requested % RUN_WQES > 0)
        elif state.posted != state.requested and not is_ample(self.pool):
            self.pool.refusals += 1

    def _list(self, state: FetchState, *, ahead: bool = False) -> None:
        if not state.listed and state.posted != state.requested:
            state.listed = True
            if ahead:
                self._turns.appendleft(state.row)
            else:
                self._turns.append(state.row)

    def _pass_on(self, first_msn: int, pd: int, alone: bool, read: Access) -> None:
        size, data = _WQE_BYTES, bytes(read.data or b"")
        for start in range(0, read.length, size):
            raw = data[start : start + size]
            wqe = Wqe(
                qp=read.qp,
                msn=first_msn + start // size & MSN_MASK,
                pd=pd,
                fields=WqeFields(raw),
                raw=raw,
                takes_own_slot=alone and start == 0,
                ends_burst=start + size == read.length,
                status=Status.LOCAL_ACCESS_ERROR if read.error else Status.OK,
            )
            self._to_regions.append(wqe)
