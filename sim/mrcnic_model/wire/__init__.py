"""MRC and RC frames as packets: `decode` reads one, `encode` builds one and `describe` names its fields."""

from .bodies import (
    ENDPOINT_QP,
    Ack,
    EndpointOp,
    EndpointRequest,
    EndpointResponse,
    Invalid,
    Nack,
    NackReason,
    Opcode,
    Probe,
    Sack,
    Syndrome,
    Timestamp,
    Trimmed,
    Write,
)
from .codec import Bth, Packet, decode, encode
from .describe import describe, first_difference
from .envelope import BadFrame, Ecn, Envelope, Ip, Reject, Srh
from .frame import Excerpt, Frame, Payload, Tail
from .pause import Pause
from .roce import Cnp, RcOpcode, RcWrite, Reth
