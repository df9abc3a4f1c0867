"""A peer that answers by itself, one network delay later, unless the test loses the packet."""

from collections import deque

from mrcnic_model.wire import Opcode

from .frames import FIRST_MSN, Frames

STEP_US = 1
ENDS = (Opcode.WRITE_LAST, Opcode.WRITE_ONLY)
LEARNING = {
    "timeout": 20,
    "probe_delay_ns": None,
    "reorder_window_ns": None,
    "least_reorder_ns": 8000,
    "round_trip_ns": 20_000,
}
"""Options under which only the round trip finds a loss: the timeout is a second."""


def first(count, kind):
    """True of the first `count` frames that are of that kind. Its `left` counts down."""

    def matches(frame):
        hit = matches.left > 0 and kind(frame)
        matches.left -= hit
        return hit

    matches.left = count
    return matches


def is_probe(frame):
    return frame.opcode == Opcode.PROBE


def is_write(n):
    return lambda frame: not is_probe(frame) and frame.n == n


class Responder:
    """It SACKs each request that none of `loses` matches, and ACKs it too unless `withholds_ack` does."""

    def __init__(self, link, *loses, withholds_ack=lambda frame: False, delay_us=15):
        self.link, self.rig, self.delay_us = link, link.rig, delay_us
        self.loses, self.withholds_ack = loses, withholds_ack
        self.seen = Frames()
        self._replies, self._ends = deque(), {}

    def run(self, us, *, until=lambda: False):
        """Returns the requests of that time, lost or not."""
        start, end_ns = len(self.seen), self.rig.now_ns + 1000 * us
        while self.rig.now_ns < end_ns and not until():
            frames = self.rig.run(STEP_US)
            for frame in sorted(frames.writes + frames.probes, key=lambda frame: frame.time_ns):
                self.seen.append(frame)
                if not any(lose(frame) for lose in self.loses):
                    self._answer(frame)
            while self._replies and self._replies[0][0] <= self.rig.now_ns:
                self.rig.put(self._replies.popleft()[1])
        return Frames(self.seen[start:])

    def _answer(self, frame):
        replies = [self.link.sack(frame)]
        if frame.opcode in ENDS:
            self._ends[frame.n] = frame.msn - FIRST_MSN & 0xFFFF
        whole = [n for n in self._ends if n <= self.link.cack]
        if whole and not self.withholds_ack(frame):
            replies.append(self.link.ack(self.link.cack, self._ends[max(whole)]))
        self._replies.extend((frame.time_ns + 1000 * self.delay_us, reply) for reply in replies)
