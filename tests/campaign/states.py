"""The bins of recovery, pacing and path doubt, counted from the rows of the model as it follows the RTL."""

from collections import defaultdict
from operator import attrgetter
from typing import NamedTuple

from mrcnic_model.engine.requester.state import Sweep


class _Row(NamedTuple):
    """What is kept of a QP's row in the requester, to see what the next input changed."""

    holding: bool = False
    ripening: bool = False
    answered: bool = False
    sweep: Sweep = Sweep.NONE
    retries: int = 0
    unasked: int = 0
    next_psn: int = -1


_KEPT = attrgetter(*_Row._fields)
_SWEEPS = {kind: f"sweep for {kind.name}" for kind in Sweep if kind}
REQUESTER_CASES = {
    "answer": {"pause": lambda old, new, _: new.holding and not old.holding},
    "reply": {
        "held back by a NACK": lambda old, new, _: new.holding and not old.holding,
        "hole": lambda old, new, _: new.ripening and not old.ripening,
        "only the transport ACK is missing": lambda old, new, _: new.answered and not old.answered,
        "learnt reorder window": lambda old, new, _: new.round_trip.reorder > new.context.reorder_ticks,
    },
    "scan": {"lost resend": lambda old, new, _: new.retries > old.retries},
    "timer": {
        "release": lambda old, new, _: old.holding and not new.holding,
        "hole ripe": lambda old, new, _: old.ripening and not (new.ripening or new.sweep),
        "ACK request after probes": lambda old, new, _: old.answered and not new.answered,
        "learnt probe delay": lambda old, new, _: new.probes and new.context.learn_probe,
        "fixed probe delay": lambda old, new, _: new.probes and not new.context.learn_probe,
        "probes back off": lambda old, new, _: new.probes > 4,
    },
    "turn": {
        "no room": lambda old, new, sampled: not sampled.room,
        "paced packet": lambda old, new, _: new.paced and new.next_psn != old.next_psn,
        "resend yields": lambda old, new, _: new.resends and new.next_psn != old.next_psn,
        "ACK request put off": lambda old, new, _: new.unasked > old.unasked,
        "run": lambda old, new, sampled: sampled.again,
    },
}
"""By the source of the input: each bin, and how the rows before and after it show it."""
REQUESTER_BINS = [*(name for cases in REQUESTER_CASES.values() for name in cases), *_SWEEPS.values()]
PATHS_BINS = ["doubt 1", "doubt 2", "doubt 3", "doubt cleared", "EV reused", "overfilled port"]


def count_requester(tap, bins):
    rows = defaultdict(_Row)

    def counting(source, sampled, new):
        old = rows[new.row]
        for name, shown in REQUESTER_CASES.get(source, {}).items():
            if shown(old, new, sampled):
                bins["requester", name] += 1
        if new.sweep and new.sweep != old.sweep:
            bins["requester", _SWEEPS[new.sweep]] += 1
        rows[new.row] = _Row._make(_KEPT(new))

    tap.watch = counting


def count_paths(tap, bins):
    def counting(source, sampled, new):
        if source == "packet":
            bins["paths", "EV reused"] += new.reused > 0
            bins["paths", "overfilled port"] += sampled.overfilled > 0

    def written(qp, old, new):
        if new.doubt != old.doubt and not (old.bad or new.bad):
            bins["paths", f"doubt {new.doubt or 'cleared'}"] += 1

    tap.watch, tap.owner.watch = counting, written
