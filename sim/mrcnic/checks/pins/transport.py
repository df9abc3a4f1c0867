"""What the monitor must be told of a transport."""

from collections.abc import Container, Mapping
from typing import NamedTuple

from .requester import Requester
from .responder import Responder
from .violation import Rule


class Transport(NamedTuple):
    requester: type[Requester]
    responder: type[Responder] | None
    """None if its QPs only send."""
    requests: Container[int]
    """The opcodes that go from a requester to a responder."""
    replies: Container[int]
    clauses: Mapping[Rule, str]
    """Where its specification has each rule."""
