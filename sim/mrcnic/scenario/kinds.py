"""The kinds of workload and of fault, and the keys that each one takes."""

from typing import Any

from mrcnic.network import FaultKind

COLLECTIVES = ("ring-all-reduce", "tree-all-reduce", "all-gather", "reduce-scatter")

_PLACE = {"transport", "class", "name", "kind", "hosts", "start_us", "bytes"}
POSTING_KEYS = {"message_bytes", "immediate"}
KEYS_OF_KIND = {
    "permutation": _PLACE | POSTING_KEYS,
    "incast": _PLACE | POSTING_KEYS | {"dst", "senders"},
    "all-to-all": _PLACE | POSTING_KEYS,
    **dict.fromkeys(COLLECTIVES, _PLACE | {"iterations", "compute_us", "channels", "chunk_bytes"}),
    "poisson": _PLACE
    | POSTING_KEYS
    | {"load", "duration_us", "senders", "sizes", "cdf_file", "cdf_unit_bytes"},
}
KIND_KEYS = set().union(*KEYS_OF_KIND.values())
MATRIX_KEYS = POSTING_KEYS | {"file", "time_unit", "transport", "class"}
TRACE_KEYS = {"file", "hosts", "message_bytes", "transport", "class"}

PARAMETERS_OF_FAULT: dict[str, set[str]] = {
    FaultKind.BLACKHOLE: set(),
    FaultKind.DOWN: set(),
    FaultKind.LOSS: {"rate"},
    FaultKind.CORRUPT: {"rate"},
    FaultKind.DUPLICATE: {"rate"},
    FaultKind.REORDER: {"max_delay_ns"},
    FaultKind.SLOW: {"gbps"},
    FaultKind.FLAP: {"period_us", "down_us"},
    FaultKind.BIT_ERRORS: {"ber"},
}
_FAULT_PARAMETERS = set().union(*PARAMETERS_OF_FAULT.values())


def keys_of_other_kinds(kind: Any) -> set[str]:
    """The keys that mean nothing to a kind, however it is spelt."""
    return KIND_KEYS - KEYS_OF_KIND.get(_spelling(kind), KIND_KEYS)


def keys_of_other_faults(kind: Any) -> set[str]:
    """The same for a kind of fault."""
    return _FAULT_PARAMETERS - PARAMETERS_OF_FAULT.get(_spelling(kind), _FAULT_PARAMETERS)


def _spelling(kind: Any) -> str:
    return str(kind).strip().lower().replace("_", "-")
