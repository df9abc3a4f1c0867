"""What differs between the transports, for the driver and the scenarios to look up."""

from typing import NamedTuple

from mrcnic_hw.abi.pfc import RC_DSCP


class Traits(NamedTuple):
    size: str
    """That of `NicConfig` which builds it."""
    enforces: str
    """A `window` or a `rate`. A controller suits it if it controls that."""
    sprays: bool
    """Otherwise a QP has one path and takes packets in order: no trimming, no MPR, no immediates kept."""
    header_bytes: tuple[int, int]
    """After a write's BTH: in each packet (MRC's METH, TSETH and RETH), and once a message (RC's RETH).

    UET's PDS header is as long as a BTH."""
    dscp: int | None = None
    """That of a class of its own, if it expects to be lossless. Its QPs then always obey pauses."""
    context: str = ""
    """The register of its own fields for `SET_QP`, if any. It has the `port` of a QP with one path."""
    connects: bool = True
    """Software sets a QP at each end. Otherwise only the sender has one, and the hardware opens the rest."""


TRANSPORTS = {
    "mrc": Traits("mrc", "window", sprays=True, header_bytes=(24, 0)),
    "rc": Traits("roce", "rate", sprays=False, header_bytes=(0, 16), dscp=RC_DSCP, context="qp_transport"),
    "uet": Traits("uet", "window", sprays=True, header_bytes=(44, 0), context="uet_context", connects=False),
}
"""`SET_QP` names one by its position here. Inside a NIC its number is that in `NicConfig.transports`."""
