"""A capture as text: a line, or a JSON object, for each MRC, RoCE or PFC frame."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import Any

from mrcnic.pcap import read_capture
from mrcnic_model import wire
from mrcnic_model.wire.roce import PFC_ETHERTYPE, PFC_OPCODE

Fields = dict[str, Any]

_SHOWN = (
    *("msn", "va", "dma_len", "imm", "aeth_msn", "cack_psn", "ack_psn_offset", "sack_offset", "sack_bitmap"),
    *("ooo_count", "m", "probe_id", "endpoint_op", "port_status_mask", "class_enable", "pause_quanta"),
)
_SHOWN_IN_HEX = {"va", "imm", "sack_bitmap", "port_status_mask", "class_enable"}
_NAMED: dict[str, type[IntEnum]] = {"syndrome": wire.Syndrome, "nack_reason": wire.NackReason}


def decode(path: Path, as_json: bool) -> Iterator[str]:
    """A line for each frame that decodes. The others are counted, and the count goes to standard error."""
    passed_over: Counter[wire.Reject] = Counter()
    for number, (time_ns, frame) in enumerate(read_capture(path), 1):
        fields = _fields(frame)
        if isinstance(fields, wire.Reject):
            passed_over[fields] += 1
        elif as_json:
            yield json.dumps(fields)
        else:
            yield f"{number:6} {time_ns // 10**9}.{time_ns % 10**9:09} {_summary(fields)}"
    for reason, count in passed_over.items():
        print(f"Passed over {count} frame{'s' * (count > 1)}: {reason.value}.", file=sys.stderr)


def _fields(frame: bytes) -> Fields | wire.Reject:
    if pause := wire.Pause.unpack(frame):
        return _pfc_fields(pause)
    packet = wire.decode(frame)
    if isinstance(packet, wire.Reject):
        return packet
    return wire.describe(packet) | {"icrc_ok": packet.icrc_ok}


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


def _summary(fields: Fields) -> str:
    layer = "ip" if "ip_src" in fields else "eth"
    words = [fields[f"{layer}_src"], ">", fields[f"{layer}_dst"], fields["kind"]]
    if fields["kind"] == "unknown":
        words.append(f"opcode={fields['opcode']:#04x}")
    if "vlan_id" in fields:
        words += [f"vlan={fields['vlan_id']}", f"pcp={fields['vlan_pcp']}"]
    if "psn" in fields:
        words += [f"qp={fields['dest_qp']}", f"psn={fields['psn']}", f"sport={fields['udp_sport']}"]
    for name, values in _NAMED.items():
        if name in fields:
            known = {value.value: value.name.lower() for value in values}
            words.append(f"{name}={known.get(fields[name], hex(fields[name]))}")
    for name in _SHOWN:
        if name in fields:
            words.append(f"{name}={fields[name]:#x}" if name in _SHOWN_IN_HEX else f"{name}={fields[name]}")
    if "payload" in fields:
        words.append(f"bytes={len(fields['payload']) // 2}")
    flags = {
        "ack_req": fields.get("ack_req"),
        "rtx": fields.get("rtx"),
        "CE": fields.get("outer_ecn", fields.get("ecn")) == wire.Ecn.CE,
        "TRIMMED": fields.get("trimmed"),
        "BAD_LENGTH": "bytes_after_bth" in fields
        and not fields.get("trimmed")
        and fields["kind"] != "unknown",
        "BAD_ICRC": fields["icrc_ok"] is False,
    }
    return " ".join(words + [name for name, is_set in flags.items() if is_set])
