"""UET, as the monitor is told of it."""

from ..transport import Transport
from ..violation import Rule
from .initiator import Initiator


def number_of(pdcid: int, qps: int) -> int:
    """What stands for the QP of an initiator's PDCID. No QP of another transport has that number."""
    return -1 - pdcid % qps


UET = Transport(
    Initiator,
    None,
    requests=(),
    replies=(),
    clauses={
        **dict.fromkeys(Rule, "UET's packet delivery sublayer"),
        **dict.fromkeys((Rule.SEGMENT, Rule.REGION, Rule.ORDER, Rule.PLACEMENT), "UET's semantic sublayer"),
    },
)
