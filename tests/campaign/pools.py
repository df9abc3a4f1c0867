"""The pools: counting how often each runs dry, as the model follows the RTL, and that all comes back."""

from .failure import BrokenPromise

DRY_BINS = [("pool", name) for name in ("responder", "requester", "fetcher", "paths")]
DEAD_BINS = [("held for a dead peer", name) for _, name in DRY_BINS]


def count_refusals(host, bins):
    for name, pool in host.watch.pools.items():
        bins["pool", name] += pool.refusals


def count_held(end, bins):
    for name, pool in end.host.watch.pools.items():
        bins["held for a dead peer", name] += pool.held.get(end.qp.index, 0)


def require_all_back(host):
    """Every QP has been reset or has failed. At rest the lock step holds the RTL's pools to these."""
    for name, pool in host.watch.pools.items():
        if pool.free != pool.blocks:
            raise BrokenPromise(f"the {name} of host{host.number} still lends blocks to {pool.held}")
