"""From doorbells to reads of the send rings."""

from functools import partial

from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.rings import SEND_WQE, Status
from mrcnic_model.lib.memory import Access
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.serial import MSN_MASK
from mrcnic_model.lib.settings import Fields, QpTable
from mrcnic_model.messages import Command, Wqe

BURST_WQES = 8


class FetchState:
    __slots__ = ("context", "freed", "listed", "posted", "requested", "row")

    def __init__(self, row: int, context: Fields) -> None:
        self.row = row
        self.context = context
        self.posted = self.requested = self.freed = context.send_msn
        self.listed = False


class Fetcher(Owner):
    """Reads posted WQEs, a burst for each QP in turn, while the QP has places for them on chip."""

    KIND = "fetcher"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._qps = QpTable(FetchState)
        self._turns = shared.queues["fetcher", "turn"]
        self._to_regions = shared.queues["send_regions", "wqe"]

    def on_command(self, command: Command, _: Sampled) -> None:
        if command.op is Op.SET_QP:
            self._qps.load(command.index, command.argument)
        else:
            state = self._qps[command.index]
            self._shared.report["fetching"] = state.listed or state.posted != state.freed

    def on_doorbell(self, message: tuple[int, int], _: Sampled) -> None:
        qp, posted = message
        state = self._qps[qp]
        if state.context.enabled:
            state.posted = posted
        self._fetch(state)

    def on_freed(self, message: tuple[int, int], _: Sampled) -> None:
        qp, freed = message
        state = self._qps[qp]
        state.freed = freed
        if not state.listed:
            self._list(state)

    def on_turn(self, qp: int, _: Sampled) -> None:
        state = self._qps[qp]
        state.listed = False
        self._fetch(state)

    def _fetch(self, state: FetchState) -> None:
        context, first = state.context, state.requested
        places = self._config.wqes - (first - state.freed & MSN_MASK)
        count = min(state.posted - first & MSN_MASK, BURST_WQES - first % BURST_WQES)
        if 0 < count <= places and not state.listed:
            address = context.sq_address + first % (1 << context.sq_log) * SEND_WQE.size_bytes
            read = self._shared.access(None, state.row, address, count * SEND_WQE.size_bytes, None)
            read.then = partial(self._pass_on, first, context.pd)
            state.requested = first + count & MSN_MASK
            self._list(state)

    def _list(self, state: FetchState) -> None:
        state.listed = True
        self._turns.append(state.row)

    def _pass_on(self, first_msn: int, pd: int, read: Access) -> None:
        size, data = SEND_WQE.size_bytes, read.data or b""
        for start in range(0, read.length, size):
            wqe = Wqe(
                qp=read.qp,
                msn=first_msn + start // size & MSN_MASK,
                pd=pd,
                fields=Fields(**SEND_WQE.from_bytes(data[start : start + size])),
                ends_burst=start + size == read.length,
                status=Status.LOCAL_ACCESS_ERROR if read.error else Status.OK,
            )
            self._to_regions.append(wqe)
