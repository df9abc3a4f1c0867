"""A meddler that knows Ultra Ethernet."""

from mrcnic_hw.abi.uet import Control, PdsType
from mrcnic_model.wire import Ecn, uet
from mrcnic_model.wire.uet_headers import pds_parts, ses_parts

from .settings import coin
from .wires import Meddler

_FAR = 1 << 22
_REPLIES = (PdsType.ACK, PdsType.ACK_CC, PdsType.NACK)
_MOST_NEW_CONTEXTS = 4
"""That lies may open. Nobody closes those."""
_LOST_AT_THE_EDGES = 0.2


def decoded(frame):
    packet = uet.decode(frame)
    return packet if isinstance(packet, uet.UetPacket) else None


def rebuilt(packet):
    packet.envelope.udp_length = packet.envelope.ip.length = None
    return uet.encode(packet)


def trimmed(packet, dscp=49):
    """As a switch leaves it: with 28 bytes after the IP header, and the old UDP length."""
    ip = packet.envelope.ip
    ip.dscp, ip.length = dscp, 28 + 20 * (ip.version == 4)
    tag = 4 * (packet.envelope.vlan is not None)
    return uet.encode(packet)[: tag + 14 + ip.length + 40 * (ip.version == 6)]


class UetMeddler(Meddler):
    """`is_victim` is given an initiator's host and PDCID. Syns, closes and their ACKs suffer most."""

    def __init__(self, random, mix, plugs, is_victim):
        super().__init__(random, mix, plugs, victims={None} if "hostile" in mix else set())
        self._is_victim, self._new_contexts = is_victim, 0

    def _through_fabric(self, frame, dead_paths):
        if not (packet := decoded(frame)):
            return super()._through_fabric(frame, dead_paths)
        if dead_paths:
            return None if packet.envelope.udp_sport % 4 == 1 else frame
        if packet.envelope.ip.ecn and coin(self._random, 0.6):
            packet.envelope.ip.ecn = Ecn.CE
        return uet.encode(packet)

    def _pass_on(self, to, frame):
        h = packet.headers if (packet := decoded(frame)) else uet.Headers()
        at_an_edge = h.syn or h.ctl_type == Control.CLOSE or h.pds_type == PdsType.ACK
        if at_an_edge and "lossy" in self._mix and coin(self._random, 2 * _LOST_AT_THE_EDGES):
            self._random.choice([self._drop, self._drop, self._repeat, self._delay])(to, frame)
        else:
            super()._pass_on(to, frame)

    def _trim(self, to, frame):
        if not (packet := decoded(frame)):
            return super()._trim(to, frame)
        trimmable = packet.envelope.ip.dscp in (26, 34)
        self._plugs[to].send(trimmed(packet, self._random.choice([49, 51])) if trimmable else frame)

    def _add_harmless(self, to, frame):
        if not (packet := decoded(frame)):
            return super()._add_harmless(to, frame)
        self._plugs[to].send(self._harmless(packet, frame))
        self._plugs[to].send(frame)

    def _harmless(self, packet, frame):
        random, h = self._random, packet.headers
        match random.randrange(7):
            case 0:
                return frame[: random.randrange(1, len(frame))]
            case 1:
                return frame[: random.randrange(70)] + random.randbytes(random.choice([1, 60, 300, 5000]))
            case 2:
                return frame + random.randbytes(random.choice([1, 4, 70]))
            case 3:
                h.pds_type, h.spdcid, h.dpdcid = random.choice([0, 1, 3, 4, 5, 6, 9, 12, 14, 31]), 1, 1
            case 4:
                packet.envelope.ip.src, h.syn = random.randbytes(len(packet.envelope.ip.src)), 0
                packet.envelope.eth_src = bytes.fromhex("020000000099")
            case 5:
                h.pds_type, h.ctl_type, h.syn, h.spdcid = (
                    PdsType.CONTROL,
                    random.randrange(16),
                    coin(random),
                    1,
                )
                h.psn_offset, h.dpdcid, h.next_hdr = 4095, 1, 0
            case _:
                h.spdcid, h.dpdcid, h.psn_offset = 1, 1, 4095
                h.psn, h.cack_psn, h.nack_psn = (psn + _FAR for psn in (h.psn, h.cack_psn, h.nack_psn))
        return rebuilt(packet)

    def _forge(self, to, frame):
        """With a good CRC, and a lie in one field."""
        random, packet = self._random, decoded(frame)
        h = packet.headers if packet else None
        is_reply = h and h.pds_type in _REPLIES
        if not (h and self._is_victim(*((to % 2, h.dpdcid) if is_reply else (1 - to % 2, h.spdcid)))):
            return self._plugs[to].send(frame)
        cuts = [cut for part in (*pds_parts(h), *ses_parts(h)) for cut in part.cuts]
        name, _, mask, _ = random.choice(cuts)
        opens = h.syn if name in ("psn", "psn_offset", "spdcid") else name == "syn"
        if not opens or self._new_contexts < _MOST_NEW_CONTEXTS:
            self._new_contexts += opens
            setattr(h, name, getattr(h, name) ^ 1 << random.randrange(mask.bit_length()))
            self._plugs[to].send(rebuilt(packet))
        if coin(random):
            self._plugs[to].send(frame)
