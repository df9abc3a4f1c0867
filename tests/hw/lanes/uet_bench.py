"""The lanes' rigs for UET. A packet is given by its fields, named as in the vectors and the model's codec."""

from ipaddress import ip_address

from mrcnic_hw.abi.roce import ROCE_UDP_PORT
from mrcnic_hw.abi.uet import UET_PROTOCOL, UET_UDP_PORT, Control, NextHeader, PdsType
from mrcnic_hw.protocol import Operation
from mrcnic_model import wire
from mrcnic_model.wire import uet
from mrcnic_model.wire.envelope import PROTOCOL_UDP
from mrcnic_model.wire.uet_headers import ROD_REQUESTS, RUD_REQUESTS, Headers, pds_parts, ses_parts
from tests.hw.lanes.receive_bench import ReceiveRig
from tests.hw.lanes.support import ADDRESSES, CONTROL, DSCP, MAC, random_fields
from tests.hw.lanes.transmit_bench import TransmitRig

REQUESTS = (*RUD_REQUESTS, *ROD_REQUESTS)
SETTINGS = {"native": 0, "udp_port": UET_UDP_PORT, "protocol": UET_PROTOCOL, "crc_low_first": 0}
_REPLIES = {PdsType.ACK: Operation.ACK, PdsType.ACK_CC: Operation.SACK, PdsType.NACK: Operation.NACK}
_FOR_AN_INITIATOR = (Control.CLEAR_REQUEST, Control.CLOSE_REQUEST, Control.CREDIT)
_FLAGS = {"m": 5, "isrod": 5, "retx": 4, "ar": 3, "p": 3, "nt": 3, "syn": 2, "req": 1}
_DETAIL = {"ver": 6, "dc": 5, "ie": 4, "rel": 3, "hd": 2, "eom": 1, "som": 0, "return_code": 0}
_STATE = {"mpr": "mpr", "sack_offset": "sack_psn_offset", "bitmap": "sack_bitmap"}
_NSCC = {"restore_cwnd": "restore_cwnd", "rcv_cwnd_pen": "rcv_cwnd_pend", "rcvd_bytes": "rcvd_bytes"}
_TARGET = {"pid": "pid_on_fep", "index": "resource_index", "generation": "ri_generation"}
_WRITES = {(1, 0): "FIRST", (0, 0): "MIDDLE", (0, 1): "LAST", (1, 1): "ONLY"}


def mac_of(text):
    return int(text.replace(":", ""), 16)


def headers(rng, **given):
    """Those that the given fields call for, with all others random."""
    made = Headers(**given)
    for parts in (pds_parts, ses_parts):
        for part in parts(made):
            part.unpack(rng.randbytes(part.size), made)
            vars(made).update(given)
    return made


def _bits(fields, places):
    return sum(fields.get(name, 0) << place for name, place in places.items())


def _renamed(fields, names, prefix=""):
    """As the unsigned numbers that they are on the wire."""
    return {
        prefix + ours: fields[theirs] % (1 << 16 if "offset" in theirs else 1 << 64)
        for ours, theirs in names.items()
    }


def _numbers(fields):
    """Bytes 2 to 11 of a PDS header."""

    def first(*names):
        return next(fields[name] for name in names if name in fields)

    fields = {"dpdcid": fields.get("pdc_info", 0) << 12 | fields.get("psn_offset", 0), **fields}
    fields["codes"] = fields.get("nack_code", 0) << 8 | fields.get("vendor_code", 0)
    return {
        "offset": first("clear_psn_offset", "ack_psn_offset", "probe_opaque", "codes") & 0xFFFF,
        "psn": first("psn", "cack_psn", "nack_psn"),
        **{name: fields[name] for name in ("spdcid", "dpdcid")},
    }


def _entropy(fields):
    return (fields.get("flow_label", 0) & 0xFFFF) << 16 | fields["entropy"]


def _received_request(fields):
    extent = (
        fields["header_data"] if fields["som"] else fields["payload_length"] << 32 | fields["message_offset"]
    )
    return {
        **_renamed(fields, {"opcode": "opcode", "job": "job_id", "word": "initiator", **_TARGET}, "band."),
        **_renamed(fields, {"rqmsn": "message_id", "dma_len": "request_length"}, "body.write."),
        **dict(
            zip(("band.key_high", "body.write.r_key"), divmod(fields["match_bits"], 1 << 32), strict=True)
        ),
        **dict(zip(("band.immediate_high", "body.write.immediate"), divmod(extent, 1 << 32), strict=True)),
        "body.write.va": fields["buffer_offset"],
        "band.detail": _bits(fields, _DETAIL),
    }


def _received_reply(fields):
    expected = {}
    if fields["next_hdr"] in (NextHeader.RESPONSE, NextHeader.RESPONSE_WITH_DATA):
        expected["band.detail"] = _bits(fields, _DETAIL)
    if "cc_type" in fields:
        expected |= _renamed(fields, _STATE, "body.sack.") | {"band.cc_type": fields["cc_type"]}
    if "ooo_count" in fields:
        expected["band.ooo_count"] = fields["ooo_count"]
    if "service_time" in fields:
        expected |= _renamed(fields, _NSCC, "body.sack.") | {"timestamp": fields["service_time"]}
    return expected


def _received(fields, pmtu):
    kind, ipv6 = fields["pds_type"], fields["ip_version"] == 6
    dscp, ecn = (fields.get(f"outer_{name}", fields[name]) for name in ("dscp", "ecn"))
    expected = {
        "operation": Operation.OTHER_REQUEST,
        **{
            "marked": ecn == wire.Ecn.CE,
            "trimmed": fields["trimmed"],
            "last_hop": dscp == DSCP["trimmed_last_hop"],
        },
        **{"source.ip": int(ip_address(fields["ip_src"])), "source.ipv6": ipv6, "entropy": _entropy(fields)},
        **{"length": 0, "held": 0, "no_buffer": 0},
        "band.mac": mac_of(fields["eth_src"]),
        "band.size": fields["ip_length"] - (0 if ipv6 else 20),
        "band.kind": kind,
        "band.next_header": fields.get("ctl_type", fields.get("next_hdr")),
        "band.flags": _bits(fields, _FLAGS),
    }
    if "pkt_id" in fields:
        expected["band.psn"] = fields["pkt_id"]
    if "spdcid" in fields:
        numbers = _numbers(fields)
        expected |= {f"band.{name}": value for name, value in numbers.items()}
        expected |= {"psn": numbers["psn"] & 0xFFFFFF, "dest_qp": numbers["dpdcid"], "rtx": fields["retx"]}
    if "ar" in fields:
        expected["ack_request"] = fields["ar"]
    if kind in REQUESTS and fields["next_hdr"] == NextHeader.REQUEST:
        expected["operation"] = Operation.WRITE_MIDDLE
        if not fields["trimmed"]:
            length = len(fields["payload"]) // 2
            expected |= _received_request(fields) | {"length": min(length, 8191), "held": 0 < length <= pmtu}
    elif kind in REQUESTS:
        expected |= dict.fromkeys(
            ("band.job", "band.generation", "body.write.rqmsn", "body.write.dma_len"), 0
        )
    elif kind == PdsType.CONTROL:
        operation = Operation.OTHER_REPLY if fields["ctl_type"] in _FOR_AN_INITIATOR else Operation.PROBE
        expected |= {"operation": operation, "band.word": fields["ctl_payload"]}
    elif kind in _REPLIES:
        expected |= {"operation": _REPLIES[kind], **(_received_reply(fields) if "req" in fields else {})}
    return expected


class _Settings:
    def set_uet(self, **changes):
        self.settings = SETTINGS | changes
        self.order = "little" if self.settings["crc_low_first"] else "big"
        self.bench.set("uet", self.settings)

    def encode(self, packet):
        return uet.encode(packet, self.order)

    def fields_of(self, frame):
        ports, protocols = [self.settings["udp_port"]], [self.settings["protocol"]]
        return wire.describe(uet.decode(frame, ports, protocols=protocols, crc_order=self.order))

    def carry(self, envelope, native):
        envelope.udp_dport = self.settings["udp_port"]
        envelope.protocol = self.settings["protocol"] if native else PROTOCOL_UDP
        return envelope


class UetReceiveRig(_Settings, ReceiveRig):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.set_uet()

    def uet(self, length=0, *, version=None, native=None, **given):
        envelope = self.carry(
            self.ack(version).envelope, self.random.getrandbits(1) if native is None else native
        )
        return uet.UetPacket(envelope, headers(self.random, **given), self.random.randbytes(length))

    def uet_write(self, address, length, **given):
        kind = {"pds_type": self.random.choice(REQUESTS), "next_hdr": NextHeader.REQUEST, "opcode": 1}
        return self.uet(length, **kind | given, buffer_offset=address)

    def accept_uet(self, frame, fields=None):
        """The lane takes an atomic's extension for payload."""
        fields = dict(fields or self.fields_of(frame))
        if "atomic_opcode" in fields:
            fields["payload"] = frame[-8 - len(fields["payload"]) // 2 : -4].hex()
        self.accepted.append(fields)
        self.send(frame)

    def descriptor_of(self, fields):
        transports = self.config.transports
        if "pds_type" in fields:
            return _received(fields, self.config.pmtu) | {"transport": transports.index("uet")}
        if fields["udp_dport"] == ROCE_UDP_PORT:
            return {
                "transport": transports.index("rc"),
                "operation": Operation.ACK,
                "psn": fields["psn"],
                "held": 0,
            }
        return super().descriptor_of(fields) | {"transport": transports.index("mrc")}


def _request(fields, rng):
    """What the frame does not depend on is random."""
    band = random_fields(rng, control=4, word=32, job=24, relative=1, delivery_complete=1)
    band |= {"present": 1, "syn": fields["syn"], **_numbers(fields)}
    request = {"rtx": fields["retx"], "ack_request": fields["ar"], "psn": rng.getrandbits(24)}
    if fields["pds_type"] == PdsType.CONTROL:
        band |= {"control": fields["ctl_type"], "word": fields["ctl_payload"]}
        return request | {"operation": Operation.PROBE, "band": band, "length": 0}
    band |= _renamed(
        fields, {"word": "initiator", "job": "job_id", "relative": "rel", "delivery_complete": "dc"}
    )
    key_high, key = divmod(fields["match_bits"], 1 << 32)
    high, low = divmod(fields["header_data"] if fields["hd"] else rng.getrandbits(64), 1 << 32)
    with_immediate = fields["hd"] if fields["som"] else rng.getrandbits(1)
    name = _WRITES[fields["som"], fields["eom"]] + "_IMMEDIATE" * (with_immediate & fields["eom"])
    write = {
        "va": fields["buffer_offset"],
        "r_key": key,
        "dma_len": fields["request_length"],
        "immediate": low,
    }
    return request | {
        "operation": Operation[f"WRITE_{name}"],
        "band": band,
        "write": write | random_fields(rng, rqmsn=16),
        "destination": _renamed(fields, _TARGET) | {"key_high": key_high, "immediate_high": high},
        **{"msn": fields["message_id"], "offset": fields.get("message_offset", 0)},
        **{"with_immediate": with_immediate, "length": len(fields["payload"]) // 2},
    }


def _reply(fields, rng):
    numbers, kind = _numbers(fields), fields["pds_type"]
    address = {"ip": int(ip_address(fields["ip_dst"])), "mac": mac_of(fields["eth_dst"])}
    band = random_fields(rng, psn=32, cack_psn=32, asks=2, of_no_context=1, responds=1, length=32)
    band |= {"present": 1, "address": address | {"ipv6": fields["ip_version"] == 6}, "marked": fields["m"]}
    band |= {name: numbers[name] for name in ("spdcid", "dpdcid")}
    if kind == PdsType.NACK:
        band |= {"psn": numbers["psn"], "of_no_context": fields["nt"]}
        body = {"nack": {"reason": fields["nack_code"], "udp_length": rng.getrandbits(16)}}
    else:
        band |= {"cack_psn": numbers["psn"], "asks": fields["req"], "responds": "return_code" in fields}
        body = {"sack": {"pr": fields["p"], "ack_psn_offset": numbers["offset"], "m": rng.getrandbits(2)}}
    if kind == PdsType.ACK_CC:
        body["sack"] |= _renamed(fields, {**_STATE, **_NSCC, "ooo_count": "ooo_count"})
    if "return_code" in fields:
        names = {"code": "return_code", "generation": "ri_generation", "job": "job_id"}
        response = _renamed(fields, names | {"opcode": "opcode", "message_id": "message_id"})
        band |= {"response": response, "length": fields["modified_length"]}
    reply = {"operation": _REPLIES[kind], "rtx": fields["retx"], "timestamp": fields.get("service_time", 0)}
    return reply | {"band": band, "body": body, **random_fields(rng, psn=24, epoch=2)}


class UetTransmitRig(_Settings, TransmitRig):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.set_uet()
        self.contexts, self._free = {}, 0

    def set_qp(self, qp, **given):
        if given.get("transport", 0) == self.config.in_band:
            given["encapsulation"] = 0
        super().set_qp(qp, **given)
        self.contexts[qp] = self.sent["command"][-1][1]

    def envelope(self, context, dscp, ecn=0):
        own = ADDRESSES[6 if context["ipv6"] else 4]
        ip = wire.Ip(
            own, context["remote_ip"].to_bytes(16)[-len(own) :], DSCP[dscp], ecn, CONTROL["hop_limit"]
        )
        ip.flow_label = self.random.getrandbits(16)
        envelope = wire.Envelope(context["remote_mac"].to_bytes(6), MAC, ip, self.random.getrandbits(16))
        return self.carry(envelope, self.settings["native"])

    def offer(self, fields, qp, frame_at, **more):
        """The descriptor of a packet with those fields. `frame_at` gives its frame from the time."""
        item = {"qp": qp, "entropy": _entropy(fields)}
        if fields["pds_type"] in _REPLIES:
            source, queue, item = "reply", self.replies, item | _reply(fields, self.random) | more
        else:
            address, payload = (
                self._free + self.random.randrange(64),
                bytes.fromhex(fields.get("payload", "")),
            )
            self.memory.write(address, payload)
            self._free = (address + len(payload) + 63) // 64 * 64
            item |= _request(fields, self.random) | {"epoch": 1, "address": address} | more
            source, queue = "request", self.requests
        self.sent[source].append(item | {"frame_at": frame_at})
        queue.send(item)

    def _offer(self, packet, qp, **more):
        frame = self.encode(packet)
        self.offer(self.fields_of(frame), qp, lambda now: frame, **more)

    def uet_write(self, qp, length, **more):
        made = headers(
            self.random, pds_type=PdsType.RUD_REQUEST, next_hdr=NextHeader.REQUEST, opcode=1, ver=0, ie=0
        )
        made.hd, made.payload_length, made.message_offset = (
            made.hd & made.som,
            length,
            made.message_offset >> 1,
        )
        made.header_data *= made.hd
        context = self.contexts[qp]
        dscp = "retransmit" if made.retx else "trimmable" if context["trimmable"] else "no_trim"
        envelope = self.envelope(context, dscp, wire.Ecn.ECT0)
        self._offer(uet.UetPacket(envelope, made, self.random.randbytes(length)), qp, **more)

    def uet_control(self, qp, **more):
        kind = self.random.choice([Control.PROBE, Control.CLEAR, Control.CLOSE, Control.ACK_REQUEST])
        made = headers(self.random, pds_type=PdsType.CONTROL, ctl_type=kind, isrod=0)
        envelope = self.envelope(self.contexts[qp], "trimmable" if kind == Control.PROBE else "control")
        self._offer(uet.UetPacket(envelope, made), qp, **more)

    def uet_reply(self):
        """It names any QP, perhaps one that was never set."""
        rng, kind = self.random, self.random.choice(list(_REPLIES))
        next_hdr = NextHeader.RESPONSE * (kind != PdsType.NACK) * rng.getrandbits(1)
        zeros = dict.fromkeys(("vendor_code", "nack_payload", "cc_type", "list", "ver"), 0)
        made = headers(
            rng, pds_type=kind, next_hdr=next_hdr, **zeros, **random_fields(rng, opcode=1, ooo_count=15)
        )
        envelope = self.envelope(random_fields(rng, ipv6=1, remote_ip=128, remote_mac=48), "control")
        packet, add_time, waited = uet.UetPacket(envelope, made), rng.getrandbits(1), made.service_time

        def frame_at(now):
            made.service_time = waited + now * add_time
            return self.encode(packet)

        qp = rng.randrange(self.config.qps)
        self.offer(self.fields_of(frame_at(0)), qp, frame_at, add_time=add_time)

    def _is_stale(self, item, tables):
        return not ("body" in item and "frame_at" in item) and super()._is_stale(item, tables)

    def _frame(self, item, tables, now):
        return item["frame_at"](now) if "frame_at" in item else super()._frame(item, tables, now)
