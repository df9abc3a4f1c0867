"""A capture's packets sorted into connections."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from ipaddress import ip_address
from pathlib import Path

from mrcnic.capture.pcap import read_capture
from mrcnic.frontends.replay.connections import Connection, Seen
from mrcnic.frontends.replay.mrc import MrcConnection
from mrcnic.frontends.replay.rc import RcConnection
from mrcnic.frontends.replay.uet import Context, SeenUet, contexts_of
from mrcnic.grouping import grouped
from mrcnic_model.wire import Reject, decode, uet
from mrcnic_model.wire.envelope import ROCE_UDP_PORT

KINDS: dict[str, type[Connection]] = {each.transport: each for each in (MrcConnection, RcConnection)}

_Pair = tuple[type[Connection], bytes, bytes]
"""A transport, a requester's address and a responder's."""


def read_connections(
    paths: Sequence[Path], udp_ports: Container[int]
) -> tuple[list[Connection | Context], Counter[str]]:
    """Also returns how many frames were passed over for each reason."""
    passed_over: Counter[str] = Counter()
    of_uet: list[SeenUet] = []
    found = [each for path in paths for each in _packets(path, udp_ports, of_uet, passed_over)]
    if len(paths) > 1:
        of_uet.sort(key=lambda each: each.time_ns)
        found.sort(key=lambda each: each[1].time_ns)
    connections: list[Connection] = []
    for (kind, requester, responder), frames in grouped(found).items():
        replies = [seen.packet for seen in frames if seen.packet.bth.opcode in kind.reply_opcodes]
        requests = (seen for seen in frames if seen.packet.bth.opcode not in kind.reply_opcodes)
        by_qp = grouped((seen.packet.bth.dest_qp, seen) for seen in requests)
        pair = [kind(ip_address(requester), ip_address(responder), qp, own) for qp, own in by_qp.items()]
        peers = kind.peer_qps(pair, [seen.packet for seen in frames])
        for each in pair:
            each.peer_qp = peers.get(each.qp)
            each.replies = [reply for reply in replies if reply.bth.dest_qp == each.peer_qp]
        known = set(peers.values())
        passed_over["a reply to no request that is here"] += sum(r.bth.dest_qp not in known for r in replies)
        connections += pair
    contexts = contexts_of(of_uet, passed_over)
    return [*connections, *contexts], +passed_over


def _packets(
    path: Path, udp_ports: Container[int], of_uet: list[SeenUet], passed_over: Counter[str]
) -> Iterator[tuple[_Pair, Seen]]:
    for number, (time_ns, frame) in enumerate(read_capture(path), 1):
        packet = decode(frame, udp_ports)
        if isinstance(other := uet.decode(frame) if packet is Reject.FOREIGN else packet, uet.UetPacket):
            of_uet.append(SeenUet(time_ns, number, frame, other))
        elif isinstance(packet, Reject):
            passed_over[(other if isinstance(other, Reject) else packet).value] += 1
        elif kind := next((each for each in KINDS.values() if each.takes(packet)), None):
            ip = packet.envelope.ip
            ends = (ip.dst, ip.src) if packet.bth.opcode in kind.reply_opcodes else (ip.src, ip.dst)
            yield (kind, *ends), Seen(time_ns, number, frame, packet)
        else:
            passed_over[f"neither MRC, nor RC on UDP port {ROCE_UDP_PORT}"] += 1
