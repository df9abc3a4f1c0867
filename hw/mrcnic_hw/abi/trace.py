"""The inputs of each of the NIC's state owners. An owner's tap gives a position in its tuple as `source`.

Where an owner has one entry per port, named `lane`, the tap also gives the `port`.
"""

LINK_TIME_BITS = 20
"""The ticks in the tap of a link option."""
_RESPONDER = ("command", "failed", "unplaced", "overflow", "doorbell", "request")

SOURCES = {
    "fetcher": ("command", "doorbell", "freed", "turn"),
    "send_regions": ("command", "wqe"),
    "intake": ("command", "wqe"),
    "requester": (
        *("command", "failed", "lane", "answer", "returned", "sleeper"),
        *("timer", "posted", "reply", "scan", "turn"),
    ),
    "paths": ("command", "peer", "feedback", "arrived", "packet", "timer"),
    "segmenter": ("packet",),
    "transmit": ("command", "reply", "endpoint", "request"),
    "dispatch": ("command", "lane"),
    "responder": _RESPONDER,
    "ledger": ("entry",),
    "replies": ("responder", "ledger", "dispatch"),
    "outlet": ("start", "stall"),
    "endpoint": ("command", "carrier", "packet"),
    "completer": ("retire",),
    "completions": ("command", "overflow", "doorbell", "endpoint", "paths", "receive", "send"),
    "rc_requester": ("command", "failed", "lane", "answer", "timer", "posted", "reply", "turn"),
    "rc_responder": _RESPONDER,
    "uet_initiator": ("command", "failed", "overflow", "timer", "reply", "carrier", "packet"),
    "uet_contexts": ("request",),
    "uet_target": ("command", "doorbell", "request"),
    "uet_credits": ("command", "request", "timer"),
    "pause_in": ("frame", "timer"),
    "pause_out": ("timer",),
}


def controller_sources(timed: bool) -> tuple[str, ...]:
    """Of a congestion controller, whose taps are named `cc_` and its name."""
    return ("command", "timer", "signal") if timed else ("command", "signal")
