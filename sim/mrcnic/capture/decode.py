"""A capture as text: a line, or a JSON object, for each MRC, RoCE, UET, PFC or link option's frame."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from os.path import commonprefix
from pathlib import Path
from typing import Any

from dpkt.pcap import DLT_EN10MB

from mrcnic.capture.pcap import Record, read_records
from mrcnic.capture.unwrap import UNKNOWN_MAC, unwrap
from mrcnic_hw.abi.csig import ECHOED
from mrcnic_hw.abi.llr import Kind
from mrcnic_hw.abi.uet import Control, NackCode, ReturnCode
from mrcnic_model import wire
from mrcnic_model.wire.credits import CreditMessage
from mrcnic_model.wire.describe import decode_any
from mrcnic_model.wire.infiniband import ROCE_NAMES
from mrcnic_model.wire.notice import Notice
from mrcnic_model.wire.pause import PFC_ETHERTYPE, PFC_OPCODE
from mrcnic_model.wire.retry import tag_of, untagged
from mrcnic_model.wire.roce import RNR_NAK
from mrcnic_model.wire.scheduled import Tag, describe_note
from mrcnic_model.wire.uet import UetPacket

Fields = dict[str, Any]

_SHOWN = (
    *("msn", "va", "dma_len", "imm", "aeth_msn", "cack_psn", "ack_psn_offset", "sack_offset", "sack_bitmap"),
    *("ooo_count", "m", "probe_id", "endpoint_op", "port_status_mask", "class_enable", "pause_quanta"),
    *("src_qp", "xrc_srq", "swap_or_add", "compare", "original", "invalidated_r_key"),
    *("nack_psn", "pkt_id", "sack_psn_offset", "probe_opaque", "ctl_payload", "credit", "credit_target"),
    *("message_id", "job_id", "pid_on_fep", "resource_index", "buffer_offset", "message_offset"),
    *("request_length", "header_data"),
    *("llr_number", "cbfc_dscp", "cbfc_asks", "cbfc_consumed", "cbfc_freed"),
    *("csig_value", "csig_locator"),
    *("lost_rows", "slot", "request_number", "cells_left"),
)
_SHOWN_IN_HEX = {
    *("va", "imm", "sack_bitmap", "port_status_mask", "class_enable", "invalidated_r_key"),
    *("buffer_offset", "header_data"),
}
_UET_FLAGS = ("syn", "ar", "retx", "som", "eom")
_UET_OPERATIONS = dict(
    enumerate(
        (
            *("no_op", "write", "read", "atomic", "fetching_atomic", "send", "rendezvous_send", "datagram"),
            *("deferrable_send", "tagged_send"),
        )
    )
)
# The low five bits of an ACK's syndrome are its credits, and of an RNR NAK's its timer.
_NAMED = {
    "syndrome": dict.fromkeys(range(RNR_NAK), "ack")
    | dict.fromkeys(range(RNR_NAK, 2 * RNR_NAK), "rnr_nak")
    | {each.value: each.name.lower() for each in wire.Syndrome},
    "nack_reason": {each.value: each.name.lower() for each in wire.NackReason},
    **{
        name: {each.value: each.name.lower() for each in codes}
        for name, codes in (("ctl_type", Control), ("nack_code", NackCode), ("return_code", ReturnCode))
    },
}
_FILLERS = [bytes([byte]) * (1 << 17) for byte in (0, 0xFF)]
"""Longer than any IP packet."""


def decode(path: Path, as_json: bool) -> Iterator[str]:
    """A line for each frame that decodes. The others are counted, and the count goes to standard error."""
    passed_over: Counter[wire.Reject] = Counter()
    for number, record in enumerate(read_records(path), 1):
        time_ns, fields = record.time_ns, _record_fields(record)
        if isinstance(fields, wire.Reject):
            passed_over[fields] += 1
        elif as_json:
            yield json.dumps(fields)
        else:
            yield f"{number:6} {time_ns // 10**9}.{time_ns % 10**9:09} {_summary(fields)}"
    for reason, count in passed_over.items():
        print(f"Passed over {count} frame{'s' * (count > 1)}: {reason.value}.", file=sys.stderr)


def _record_fields(record: Record) -> Fields | wire.Reject:
    frame, outer_vlan = record.unwrapped()
    if (tag := tag_of(frame)) and tag.kind is Kind.DATA:
        frame, outer_vlan = unwrap(DLT_EN10MB, untagged(frame))
    if note := describe_note(frame):
        return note
    fields = _fields(frame)
    if fields is wire.Reject.TRUNCATED:
        fields = _cut_fields(frame)
    if isinstance(fields, wire.Reject):
        return fields
    if record.snapped and fields.get("trimmed"):
        fields["cut"] = True
    if tag:
        fields["llr_number"] = tag.number
    if of_edges := Tag.of(frame):
        fields |= of_edges.describe()
    if outer_vlan is not None:
        fields["outer_vlan_id"] = outer_vlan
    return fields | {key: None for key in ("eth_dst", "eth_src") if fields[key] == UNKNOWN_MAC.hex(":")}


def _fields(frame: bytes) -> Fields | wire.Reject:
    if pause := wire.Pause.unpack(frame):
        return _pfc_fields(pause)
    if (tag := tag_of(frame)) and tag.kind is not Kind.DATA:
        return _link_fields(f"llr_{tag.kind.name.lower()}", frame)
    if notice := Notice.unpack(frame):
        return notice.describe()
    if message := CreditMessage.unpack(frame):
        return _link_fields("credits", frame) | {
            f"cbfc_{name}": int(each) for name, each in message._asdict().items()
        }
    packet = decode_any(frame)
    if isinstance(packet, wire.Packet) and packet.icrc is None and packet.bth.opcode in ROCE_NAMES:
        packet = wire.decode(frame, trimmed_dscps=())  # To RoCE those code points mean nothing.
    if isinstance(packet, wire.Reject):
        return packet
    if isinstance(packet, UetPacket):
        return wire.describe(packet) | {"crc_ok": packet.crc_ok}
    return wire.describe(packet) | {"icrc_ok": packet.icrc_ok}


def _cut_fields(frame: bytes) -> Fields | wire.Reject:
    """The fields that are the same whether the lost bytes were all zeros or all ones. It needs its PSN."""
    low, high = (_fields(frame + filler) for filler in _FILLERS)
    if isinstance(low, wire.Reject) or isinstance(high, wire.Reject):
        return wire.Reject.TRUNCATED
    is_uet = "pds_type" in low
    known = ("pds_type", "psn", "cack_psn", "nack_psn", "pkt_id") if is_uet else ("psn",)
    if any(low.get(name) != high.get(name) for name in known):
        return wire.Reject.TRUNCATED
    fields = {name: value for name, value in low.items() if high.get(name) == value}
    for name in low.keys() & high.keys() & {"payload", "bytes_after_bth", "bytes_after_pds"}:
        fields[name] = commonprefix([low[name], high[name]])  # noqa: RUF071, for these are no paths
    if "payload" in fields:
        fields["payload_bytes"] = len(low["payload"]) // 2
    return fields | dict.fromkeys(("crc", "crc_ok") if is_uet else ("icrc", "icrc_ok")) | {"cut": True}


def _pfc_fields(pause: wire.Pause) -> Fields:
    return {
        "kind": "pfc",
        "eth_dst": pause.destination.hex(":"),
        "eth_src": pause.source.hex(":"),
        "ethertype": PFC_ETHERTYPE,
        "mac_control_opcode": PFC_OPCODE,
        "class_enable": pause.enabled,
        "pause_quanta": list(pause.quanta),
        "icrc_ok": None,
    }


def _link_fields(kind: str, frame: bytes) -> Fields:
    addresses = {"eth_dst": frame[:6].hex(":"), "eth_src": frame[6:12].hex(":")}
    return {"kind": kind, **addresses, "ethertype": int.from_bytes(frame[12:14]), "icrc_ok": None}


def _uet_words(fields: Fields) -> list[str]:
    words = (
        [_UET_OPERATIONS.get(fields["opcode"], f"opcode={fields['opcode']:#04x}")] if "som" in fields else []
    )
    return words + [
        f"{name}={fields[name]}" for name in ("spdcid", "dpdcid", "psn", "entropy") if name in fields
    ]


def _summary(fields: Fields) -> str:
    layer = "ip" if "ip_src" in fields else "eth"
    words = [fields[f"{layer}_src"] or "?", ">", fields[f"{layer}_dst"] or "?", fields["kind"]]
    if fields["kind"] == "unknown":
        code = "pds_type" if "pds_type" in fields else "opcode"
        words.append(f"{code}={fields[code]:#04x}")
    if "vlan_id" in fields:
        words += [f"vlan={fields['vlan_id']}", f"pcp={fields['vlan_pcp']}"]
    if "pds_type" in fields:
        words += _uet_words(fields)
    elif "psn" in fields:
        words += [f"qp={fields['dest_qp']}", f"psn={fields['psn']}", f"sport={fields['udp_sport']}"]
    for name, known in _NAMED.items():
        if name in fields:
            words.append(f"{name}={known.get(fields[name], hex(fields[name]))}")
    for name in _SHOWN:
        if name in fields:
            words.append(f"{name}={fields[name]:#x}" if name in _SHOWN_IN_HEX else f"{name}={fields[name]}")
    if fields.get("telemetry", 0) & ECHOED:
        words.append(f"load={fields['telemetry'] - ECHOED}")
    if "payload" in fields:
        words.append(f"bytes={fields.get('payload_bytes', len(fields['payload']) // 2)}")
    flags = {
        "ack_req": fields.get("ack_req"),
        "rtx": fields.get("rtx"),
        **{name: fields.get(name) for name in _UET_FLAGS},
        "CE": fields.get("outer_ecn", fields.get("ecn")) == wire.Ecn.CE,
        "TRIMMED": fields.get("trimmed"),
        "CUT": fields.get("cut"),
        "BAD_LENGTH": bool(fields.keys() & {"bytes_after_bth", "bytes_after_pds"})
        and not fields.get("trimmed")
        and fields["kind"] not in ("unknown", "encrypted"),
        "BAD_ICRC": fields.get("icrc_ok") is False,
        "BAD_CRC": fields.get("crc_ok") is False,
    }
    return " ".join(words + [name for name, is_set in flags.items() if is_set])
