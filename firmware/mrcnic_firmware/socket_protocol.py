"""What a served device and its clients say to each other. `docs/guide/programs.md` describes each request."""

import struct
from enum import IntEnum

VERSION = 2
MAX_WAIT_NS = 10**10
MAX_PAYLOAD_BYTES = 1 << 17
MAX_PROBES = 1024

REQUEST = struct.Struct("<IIQQ")
"""A `Request`, and its three arguments."""
REPLY = struct.Struct("<IIQ")
"""An errno or 0, the length of the payload that follows, and a value."""


class Request(IntEnum):
    HELLO = 1
    READ = 2
    WRITE = 3
    CLAIM = 4
    MAP = 5
    UNMAP = 6
    ROUTE = 7
    DESCRIBE = 8
    STATUS = 9
    EVENTS = 10
    PROBE = 11
    WAIT = 12
    CONGEST = 13
    LIMITS = 14
    QUERY = 15
    MODIFY = 16
    WATCH = 17
    PROBES = 18


WITH_PAYLOAD = (Request.ROUTE, Request.QUERY, Request.MODIFY, Request.PROBES)
"""Their first argument is the length of what follows them."""


class Subject(IntEnum):
    """Of a `QUERY` or a `MODIFY`."""

    PORT = 0
    FORMAT = 1
    EVS = 2
    CONGESTION = 3


class Algorithm(IntEnum):
    """The mode of a congestion profile."""

    NONE = 0
    NSCC = 1
    PLUGIN = 2
