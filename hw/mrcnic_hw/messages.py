"""What the engine's state owners say to each other."""

from enum import Enum
from functools import partial

from amaranth.lib import data, wiring

from mrcnic_hw import descriptors, in_band
from mrcnic_hw.abi.commands import ARGUMENTS, UNIT_LOG, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.rccc import CREDIT_BITS
from mrcnic_hw.abi.records import Record
from mrcnic_hw.abi.rings import EVENT_BITS, INDEX_BITS, STATUS_BITS, Status
from mrcnic_hw.lib.layout import Named, layout_of, subset
from mrcnic_hw.lib.timers import TIME_BITS as TIME_BITS
from mrcnic_hw.protocol import MSN_BITS, PSN_BITS, TIMESTAMP_BITS, Operation, Syndrome

CWND_BITS = 24
SIZE_BITS = 13
"""Holds a packet's nominal size: its UDP length + 40."""
UNITS_BITS = 12
EV_NUMBER_BITS = 8
PAUSE_BITS = 15
STATUS = Named(Status, STATUS_BITS)

Command = data.StructLayout(
    {"op": Named(Op, NIC_REGISTERS["command"].fields["op"].bits)}
    | subset(NIC_REGISTERS["command"], "index")
    | {record.name: record.bits for record in ARGUMENTS}
    | {"transport": descriptors.TRANSPORT_BITS}
)
"""`transport` is the number of the one that a `SET_QP` names, or else of the one that serves QP `index`."""


def argument(command: data.View, record: Record) -> data.View:
    """The fields of one of a command's arguments."""
    return data.View(layout_of(record), command[record.name])


def register_inputs(*names: str) -> dict[str, wiring.Member]:
    """The members through which a block sees those of the NIC's registers."""
    return {name: wiring.In(layout_of(NIC_REGISTERS[name])) for name in names}


def counters(*names: str) -> wiring.Member:
    """The member through which a block steps its counters."""
    return wiring.Out(wiring.Signature(dict.fromkeys(names, wiring.Out(1))))


class PathNews(Enum):
    GOOD = 0
    MARKED = 1
    TRIMMED = 2
    LOST = 3
    ANSWERED = 4
    ANSWERED_MARKED = 5
    MARKED_AGAIN = 6
    CONDEMNED = 7


class EntryKind(Enum):
    PLACED = 0
    ANSWER = 1
    COMPLETION = 2
    RESET = 3
    FAILED = 4
    REPEAT = 5
    """Send the QP's NAK again."""
    CNP = 6


class Messages:
    """The layout of each message, for one configuration."""

    def __init__(self, config: NicConfig) -> None:
        def about_qp(**fields: object) -> data.StructLayout:
            return data.StructLayout({"qp": range(config.qps), **fields})

        port, cq, slot = range(config.ports), range(config.cqs), range(config.wqe_slots)
        besides, with_credits = partial(in_band.only, config), partial(in_band.with_credits, config)

        self.qp = about_qp()
        self.failure = about_qp(**besides(in_band=1))
        self.index = about_qp(index=INDEX_BITS)
        """The ring index of a doorbell."""
        self.freed = about_qp(count=range(config.wqes + 1))
        self.posted = about_qp(index=INDEX_BITS, slot=slot, faulty=1)
        """A burst has been fetched: its end, the slot of its first WQE, and whether any has been bad."""
        about_wqe = {"signaled": 1, "status": STATUS, "last_psn": PSN_BITS, "last_size": SIZE_BITS}
        self.summary = data.StructLayout({"slot": slot, "linked": 1, "previous": slot, **about_wqe})
        """As much of a fetched WQE as the requester and the completer need. If `linked`, it follows the WQE
        in the slot `previous`."""
        self.store = about_qp(
            slot=slot,
            msn=MSN_BITS,
            previous_psn=PSN_BITS,
            pmtu_log=3,
            with_immediate=1,
            address=config.address_bits,
            write=descriptors.WriteFields,
            **besides(destination=in_band.Destination),
        )
        """A fetched WQE, for the segmenter's table. `write` describes the whole message."""
        self.retire = about_qp(
            cq=cq, first=INDEX_BITS, end=INDEX_BITS, status=STATUS, anchored=1, slot=slot, **besides(alone=1)
        )
        """If `anchored`, the first WQE is in `slot`. Otherwise it is linked to the last that was retired.

        If the first has failed the others are flushed, unless it fails `alone`."""
        self.completion = about_qp(
            cq=cq, index=INDEX_BITS, status=STATUS, length=32, immediate=32, event=EVENT_BITS
        )
        self.event = about_qp(event=EVENT_BITS, data=32)
        self.peer = about_qp(ports=config.ports)
        self.reach = about_qp(ports=config.ports)
        """The ports that a QP's packets take while all have carrier."""
        record = range(config.record_rows)
        packet = {"epoch": descriptors.EPOCH_BITS, "slot": slot, "psn": PSN_BITS}
        packet |= dict.fromkeys(("probe", "ack_request", "rtx"), 1) | besides(in_band=1, ends=1)
        packet |= with_credits(units=SIZE_BITS - UNIT_LOG + 1)
        self.packet = about_qp(**packet, paced=1, record=record)
        """`record` is the row in which the requester keeps that PSN."""
        route = {"port": port, "entropy": 32, "lap": descriptors.LAP_BITS, "phase": 1}
        self.routed_packet = about_qp(**packet, **route)
        added = besides(band=in_band.Sent) | with_credits(asks_credit=1, wanted=CREDIT_BITS)
        self.addressed_packet = about_qp(**packet, **route, **added)
        """As the segmenter takes it. A `routed_packet` is one whose `band` is all zeros."""
        self.feedback = about_qp(psn=PSN_BITS, news=Named(PathNews), record=record)
        """For an answer to a probe, the low bits of `psn` are the EV's number."""
        self.arrived = about_qp(epoch=descriptors.EPOCH_BITS, psn=range(2 * config.mpr), record=record)
        """The low bits of a PSN that has arrived without a mark."""
        self.received_reply = about_qp(
            transport=descriptors.TRANSPORT_BITS,
            operation=Operation,
            psn=PSN_BITS,
            rtx=1,
            timestamp=TIMESTAMP_BITS,
            body=descriptors.ReplyBody,
            **besides(recalls=1, rebases=1),
            **descriptors.with_telemetry(config),
        )
        """One that `recalls` echoes no time and names no MSN. One that `rebases` counts bytes anew.

        An `OTHER_REPLY` in band is a grant, whose `rcvd_bytes` is all that its QP has been given."""
        added = besides(band=in_band.Heard) | with_credits(credit=32)
        self.dispatched_reply = data.StructLayout(self.received_reply.members | added)
        self.received_request = about_qp(
            port=port,
            permitted=1,
            address=config.address_bits,
            packet=descriptors.received_packet(config),
            **besides(source=descriptors.Source, region=in_band.Region),
        )
        stamps = {"timestamp": TIMESTAMP_BITS, "tsr": 1, "arrived": TIMESTAMP_BITS}
        self.received_endpoint = data.StructLayout(
            {
                "port": port,
                "response": 1,
                "id": 16,
                "entropy": 32,
                **stamps,
                **descriptors.EndpointFields.members,
            }
        )
        self.overrun = about_qp(
            port=port,
            epoch=descriptors.EPOCH_BITS,
            psn=PSN_BITS,
            rtx=1,
            entropy=32,
            timestamp=TIMESTAMP_BITS,
            add_time=1,
        )
        """The NACK of a write that the dispatch has dropped."""
        self.routed_reply = data.StructLayout({"port": port, "reply": descriptors.reply(config)})
        self.routed_verdict = data.StructLayout({"port": port, "verdict": descriptors.verdict(config)})
        answer = data.StructLayout(
            {
                "entropy": 32,
                "psn": PSN_BITS,
                "msn": 24,
                "syndrome": Named(Syndrome, 8),
                "epoch": packet["epoch"],
                "port": port,
            }
        )
        received = data.StructLayout(
            {"immediate": 32, "length": 32, "index": INDEX_BITS, "flushed": 1, "cq": cq}
            | besides(qp=range(config.qps))
        )
        bodies = {"answer": answer, "completion": received, **besides(routed=self.routed_reply)}
        self.entry = about_qp(kind=Named(EntryKind), body=data.UnionLayout(bodies), **besides(in_band=1))
        """What waits in the ledger. If it is `in_band`, `qp` is a context and an answer is `routed`."""
