"""The frame builder against frames from independent encoders."""

from ipaddress import ip_address

import cocotb
import pytest

from mrcnic_hw.lanes.wire.builder import FrameBuilder
from mrcnic_hw.lanes.wire.forms import Forms
from mrcnic_hw.lanes.wire.headers import Wrapping
from mrcnic_hw.protocol import Operation
from mrcnic_hw.transports.rc.headers import RcFormat
from tests.bench import Bench, parameters, simulate
from tests.hw.lanes.support import MRC, OPERATIONS
from tests.vectors import vectors

WRAPPINGS = {"srv6": Wrapping.BARE, "srv6_srh": Wrapping.ROUTED}
LATENCY = {32: 7, 128: 8, 512: 9}
RENAMED = {
    "timestamp": "tx_timestamp",
    "bitmap": "sack_bitmap",
    "reason": "nack_reason",
    "id": "probe_id",
    "op": "endpoint_op",
    "ports": "port_status_mask",
}
ECHO = ("entropy", "spdcid", "dpdcid", "cc_type", "cc_fl")
STAMP = ("timestamp", "tsr", "ftype")
FIELDS = {
    "bth": ("opcode", "pkey", "dest_qp", "rtx", "ts", "psn"),
    "meth": ("rqmsn", "msn"),
    "tseth": STAMP,
    "reth": ("va", "r_key", "dma_len"),
    "seth": ("m", "pr", "cack_psn", "mpr", "bitmap", *ECHO),
    "cc_state": ("timestamp", "ooo_count", "restore_cwnd", "rcv_cwnd_pen", "rcvd_bytes"),
    "neth": ("reason", "vendor_info", "nack_psn", "timestamp", *ECHO),
    "peth": ("vendor_info", "id", "spdcid", "dpdcid", *STAMP),
    "erth": ("op", "vendor_info", "ports", *STAMP),
    "eeth": ("op", "timestamp"),
}


def operation_of(fields):
    """RC's opcodes are MRC's, but for the top three bits."""
    return Operation.CNP if fields["kind"] == "cnp" else OPERATIONS[0xC0 | fields["opcode"]]


def form_of(fields):
    form = {"ipv6": fields["ip_version"] == 6, "operation": operation_of(fields)}
    return form | ({"optional": fields["ts"]} if "ts" in fields else {"transport": 1})


def headers_of(fields):
    headers = {
        header: {name: fields.get(RENAMED.get(name, name), 0) for name in names}
        for header, names in FIELDS.items()
    }
    headers["bth"]["ack_request"] = fields["ack_req"]
    headers["bth"]["pad"] = -len(fields.get("payload", "")) // 2 % 4
    headers["bth"]["variant"] = fields.get("becn", 0) << 6
    headers["seth"] |= {name: fields.get(name, 0) & 0xFFFF for name in ("ack_psn_offset", "sack_offset")}
    headers["immdt"] = {"immediate": fields.get("imm", 0)}
    headers["aeth"] = {"syndrome": fields.get("syndrome", 0), "msn": fields.get("aeth_msn", 0)}
    headers["udp"] = {"source": fields["udp_sport"], "destination": fields["udp_dport"]}
    headers["udp"]["length"] = fields["udp_length"]
    return headers | {f"ipv{fields['ip_version']}": ip_of(fields, 17)}


def ip_of(fields, protocol, prefix=""):
    ip = {name: fields[prefix + name] for name in ("dscp", "ecn", "hop_limit")} | {
        "version": fields["ip_version"],
        "protocol": protocol,
        "source": int(ip_address(fields[f"{prefix}ip_src"])),
        "destination": int(ip_address(fields[f"{prefix}ip_dst"])),
    }
    if fields["ip_version"] == 4:
        return ip | {"words": 5, "identification": fields["ipv4_id"], "dont_fragment": fields["ipv4_df"]}
    return ip | {"flow_label": fields[f"{prefix}flow_label"]}


def front_of(fields):
    ethernet = {
        "destination": int(fields["eth_dst"].replace(":", ""), 16),
        "source": int(fields["eth_src"].replace(":", ""), 16),
        "ethertype": {4: 0x0800, 6: 0x86DD}[fields["ip_version"]],
    }
    if fields["encap"] not in WRAPPINGS:
        return {"ethernet": ethernet}
    srh = {
        "protocol": 41,
        "length": 2,
        "routing_type": 4,
        "segments_left": fields.get("srh_segments_left", 0),
    }
    return {
        "ethernet": ethernet,
        "outer": ip_of(fields, 43 if "srh_segments" in fields else 41, "outer_"),
        "srh": srh,
    }


@cocotb.test()
async def builds_the_vectors(dut):
    data_bits, cases = parameters()
    size = data_bits // 8
    bench = await Bench.start(dut)
    rows, frames = bench.source("rows"), bench.sink("frames")
    for number, case in enumerate(cases):
        fields, skip = case["fields"], bench.random.randrange(size)
        payload = bytes.fromhex(fields.get("payload", ""))
        if payload:
            memory = (
                bench.random.randbytes(skip) + payload + bench.random.randbytes(-(skip + len(payload)) % size)
            )
            for start in range(0, len(memory), size):
                row = int.from_bytes(memory[start : start + size], "little")
                rows.send({"data": row, "last": start + size == len(memory)})
        await bench.cycles(2)
        assert bench.get("ready")
        bench.set("frame_form", form_of(fields))
        bench.set("frame_wrapping", WRAPPINGS.get(fields["encap"], Wrapping.NONE))
        bench.set("frame_front", front_of(fields))
        bench.set("frame_headers", headers_of(fields))
        bench.set("frame_own_udp_length", fields.get("nack_reason") not in (1, 2))
        bench.set("length", len(payload))
        bench.set("skip", skip)
        bench.set("start", 1)
        started = bench.cycle
        await bench.cycles(1)
        bench.set("start", 0)
        bench.set("frame_segment", int(ip_address(fields.get("srh_segments", ["::"])[0])))
        assert (await frames.recv_frame()).hex() == case["frame"].hex(), case["name"]
        if number == 0:
            assert frames.cycles[0] - started == LATENCY[data_bits]
            frames.stall = 0.3
    assert rows.idle


@pytest.mark.parametrize("data_bits", [32, 128, 512])
def test_builds_the_vectors(data_bits):
    cases = [case for case in vectors("mrc") if not case["fields"]["trimmed"]]
    assert {operation_of(case["fields"]) for case in cases} == set(OPERATIONS.values())
    simulate(FrameBuilder(data_bits, Forms(MRC)), __name__, "icarus", parameters=(data_bits, cases))


@pytest.mark.parametrize("data_bits", [32, 512])
def test_builds_the_vectors_of_rc(data_bits):
    """Again and again, for each draws its own place in memory."""
    cases = [case for case in vectors("roce") if case["fields"]["kind"] != "pfc"]
    assert len(cases) == 14
    simulate(
        FrameBuilder(data_bits, Forms([*MRC, RcFormat()])),
        __name__,
        "icarus",
        parameters=(data_bits, 3 * cases),
    )
