"""The pools: counting how often each runs dry, as the model follows the RTL, and that all comes back."""

from mrcnic_model.host.shares import is_ample
from mrcnic_model.wire import NackReason

from .failure import BrokenPromise

DRY_BINS = [("pool", name) for name in ("responder", "requester", "fetcher", "paths")]
DEAD_BINS = [("held for a dead peer", name) for _, name in DRY_BINS]


def _count_calls(owner, method, bins, name, was_refused):
    original = getattr(owner, method)

    def counting(*arguments, **named):
        result = original(*arguments, **named)
        bins["pool", name] += bool(was_refused(result, *arguments))
        return result

    setattr(owner, method, counting)


def count_refusals(model, bins):
    responder, requester, fetcher, paths = (model.owners[name] for _, name in DRY_BINS)

    def left_waiting(_, state, *__):
        return state.posted != state.requested and not is_ample(fetcher.pool)

    _count_calls(responder.pool, "shortage", bins, "responder", lambda why, *_: why is NackReason.NO_BITMAP)
    _count_calls(requester.records, "cover_next_psn", bins, "requester", lambda _, state, *__: state.spilled)
    _count_calls(fetcher, "_fetch", bins, "fetcher", left_waiting)
    _count_calls(paths, "_claim_block", bins, "paths", lambda _, state, *__: not state.has_block)


def count_held(end, bins):
    for name, pool in end.host.watch.pools.items():
        bins["held for a dead peer", name] += pool.held.get(end.qp.index, 0)


def require_all_back(host):
    """Every QP has been reset or has failed. At rest the lock step holds the RTL's pools to these."""
    for name, pool in host.watch.pools.items():
        if pool.free != pool.blocks:
            raise BrokenPromise(f"the {name} of host{host.number} still lends blocks to {pool.held}")
