"""What RC's packets say of their connection. Unlike MRC's, they name no sender's QP and no message."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence

from mrcnic_model.lib.serial import PSN_MASK, signed
from mrcnic_model.wire import Ack, Packet, RcOpcode, RcWrite, Syndrome
from mrcnic_model.wire.roce import RC_REPLY_OPCODES

_FULL = (RcOpcode.WRITE_FIRST, RcOpcode.WRITE_MIDDLE)


def settings(requests: Sequence[Packet], replies: Sequence[Packet], pmtus: Sequence[int]) -> dict[str, int]:
    """`requests` are in the order of their PSNs. Those before the first message that is whole are left."""
    opening = (each for each in requests if not isinstance(each.body, RcWrite) or each.body.reth)
    psn = next((each.bth.psn for each in (*opening, *requests)), 0)
    writes = [(each.bth, each.body) for each in requests if isinstance(each.body, RcWrite)]
    lengths = Counter(len(write.payload) for bth, write in writes if bth.opcode in _FULL)
    ends = {signed(bth.psn - psn, PSN_MASK) for bth, _ in writes if bth.opcode not in _FULL}
    msn = 1
    for reply in replies:
        body, reached = reply.body, signed(reply.bth.psn - psn, PSN_MASK)
        if reply.icrc_ok and isinstance(body, Ack) and body.syndrome <= Syndrome.ACK and reached >= 0:
            msn = body.aeth_msn + 1 - sum(0 <= end <= reached for end in ends) & PSN_MASK
            break
    return {"psn": psn, "msn": msn, "pmtu": max(reversed(pmtus), key=lambda pmtu: lengths[pmtu])}


def peer_qps(packets: Sequence[Packet]) -> dict[int, int]:
    """For each QP that one host sends to, the QP that its replies go to. `packets` are as they were captured.

    Several QPs may use the same PSNs, so a reply counts for the first request with its PSN that has none yet.
    """
    waiting: defaultdict[tuple[int, int], deque[int]] = defaultdict(deque)
    votes: Counter[tuple[int, int]] = Counter()
    for bth in (packet.bth for packet in packets if packet.icrc_ok and packet.bth.opcode != RcOpcode.CNP):
        if bth.opcode not in RC_REPLY_OPCODES:
            waiting[bth.psn, bth.ack_req].append(bth.dest_qp)
        elif queue := waiting[bth.psn, 1] or waiting[bth.psn, 0]:
            votes[queue.popleft(), bth.dest_qp] += 1
    peers: dict[int, int] = {}
    taken = set()
    for (qp, peer), _ in votes.most_common():
        if qp not in peers and peer not in taken:
            peers[qp] = peer
            taken.add(peer)
    return peers
