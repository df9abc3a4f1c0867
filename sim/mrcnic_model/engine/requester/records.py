"""The pool of PSN records: when a QP may take a block, and when it gives one back."""

from mrcnic_hw.abi.commands import QpState
from mrcnic_hw.abi.config import BLOCK_PSNS, NicConfig
from mrcnic_model.lib.pool import Pool

from .state import SendState


class Records(Pool):
    """A QP's `blocks` count its own record as one, while it is `spilled`."""

    def __init__(self, config: NicConfig) -> None:
        super().__init__(config.record_blocks)
        self._reserved = config.reserved_record_blocks
        self._most_blocks = 3 * config.mpr // BLOCK_PSNS // 2

    def is_plentiful(self, free: int) -> bool:
        return 2 * free >= self.blocks

    def cover_next_psn(self, state: SendState, free: int | None) -> None:
        """The RTL says how many are `free`, for it takes some cycles to give a block back."""
        if state.blocks and state.next_psn % BLOCK_PSNS:
            return
        free = self.free if free is None else free
        allowed = self.is_plentiful(free) or 2 * state.outstanding < free
        trusted = state.blocks or state.heard or free > self._reserved
        if allowed and trusted and state.blocks < self._most_blocks:
            self.take(state.row)
        else:
            state.spilled = True
            self.refusals += 1
        state.blocks += 1

    def release(self, state: SendState) -> None:
        """The resend queue may lead through any block, and a request for an ACK repeats the newest packet."""
        ready = state.status is QpState.READY
        if ready and state.resends:
            return
        needed = 0
        if ready and state.waiting:
            needed = -((state.next_psn % -BLOCK_PSNS - (state.outstanding or 1)) // BLOCK_PSNS)
        if needed != state.blocks:
            state.blocks, state.spilled = needed, state.spilled and needed > 0
            state.heard = state.send_msn != state.posted_msn
            self.hold(state.row, needed - state.spilled)
