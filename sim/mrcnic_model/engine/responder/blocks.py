"""A responder's pool, and what else a new packet may find short."""

from typing import Any

from mrcnic_model.lib.owner import Sampled, Shared
from mrcnic_model.lib.pool import Pool
from mrcnic_model.messages import Arrival
from mrcnic_model.wire import NackReason

from .window import Window


class Blocks(Pool):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared.config.receive_blocks)
        self._counters = shared.counters

    def shortage(
        self, state: Window, request: Arrival[Any], sampled: Sampled, offset: int, *, keeps: bool
    ) -> NackReason | None:
        """Why a good packet cannot be taken now, which is counted. It `keeps` data that takes a block.

        A row may take blocks only if it then holds fewer than were free.
        """
        needed = state.lacks_word(offset) + keeps
        if needed and state.blocks + needed >= self.free:
            self.refusals += 1
            return self.no_bitmap()
        if request.no_buffer:
            self._counters["rx_no_buffer"] += 1
            return NackReason.NO_PACKET_BUFFER
        return None if sampled.room else self.no_resource()

    def no_bitmap(self) -> NackReason:
        self._counters["rx_no_bitmap"] += 1
        return NackReason.NO_BITMAP

    def no_resource(self) -> NackReason:
        self._counters["rx_no_resource"] += 1
        return NackReason.NO_RESOURCE

    def follow(self, state: Window) -> None:
        if (blocks := state.blocks) or (self.held and state.row in self.held):
            self.hold(state.row, blocks)
