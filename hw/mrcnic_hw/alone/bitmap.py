"""The SACK bitmap without a NIC."""

from amaranth.hdl import Module
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.commands import QP_CONTEXT, Op
from mrcnic_hw.abi.config import MPR_UNIT, WORD_PSNS, NicConfig
from mrcnic_hw.alone.starter import Starter
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.messages import argument
from mrcnic_hw.protocol import MIN_ACK_PACKET_BYTES, PSN_BITS, SACK_BITMAP_BITS, Operation
from mrcnic_hw.transports.mrc.responder.core import Responder

_MOST_BLOCKS = 1 << 16
_MOST_SACK_PACKETS = (1 << QP_CONTEXT.fields["sack_bytes"].bits) // MIN_ACK_PACKET_BYTES


class SackBitmap(wiring.Component):
    """Track which PSNs have arrived in each QP's window of `mpr`, and report them (MRC 6.3.3, 7.5.2).

    It is the NIC's MRC responder, told that every packet is a whole write. An arrival in order takes one
    cycle, or three without `pipelined`. PSNs far ahead of a hole share `receive_blocks` of 32 each. By
    default there are enough for every window, up to 65,536.

    Members
    -------
    arrivals : In
        `qp`, `psn` and `ack_request`. They wait until every QP has been started at PSN 0 after reset.
    accepted : Out
        For each arrival: 1 if it is new and has been noted, 0 if it is a duplicate, beyond the window, or
        finds no block.
    sacks : Out
        For a new arrival that asks or is the `sack_packets`th without one, for a duplicate, and when the last
        hole closes after a request. Bit n of `bitmap` is the PSN `cack_psn + sack_offset + n`.
    restarts : In
        That `qp` forgets everything, and expects `psn` next.
    """

    def __init__(
        self,
        *,
        qps: int = 4,
        mpr: int = 128,
        sack_packets: int = 16,
        receive_blocks: int | None = None,
        pipelined: bool = True,
    ) -> None:
        if sack_packets not in range(1, _MOST_SACK_PACKETS + 1):
            raise ValueError(f"sack_packets must be from 1 to {_MOST_SACK_PACKETS}, not {sack_packets!r}")
        if receive_blocks is None:
            receive_blocks = min(2 * qps * mpr // WORD_PSNS, _MOST_BLOCKS)
        config = NicConfig(
            qps=qps, mpr=mpr, receive_blocks=receive_blocks, immediates=2, lane_packets=4 if pipelined else 2
        )
        self._responder = Responder(config)
        self._context = {
            "enabled": 1,
            "receive_mpr": mpr // MPR_UNIT,
            "sack_bytes": (sack_packets - 1) * MIN_ACK_PACKET_BYTES,
        }
        restart = data.StructLayout({"qp": range(qps), "psn": PSN_BITS})
        arrival = data.StructLayout({**restart.members, "ack_request": 1})
        report = {"cack_psn": PSN_BITS, "sack_offset": range(mpr + 1), "bitmap": SACK_BITMAP_BITS}
        sack = data.StructLayout({"qp": range(qps), **report, "ooo_count": range(mpr + 1)})
        self._starter = Starter(qps, restart, arrival)
        super().__init__(
            {
                "arrivals": In(stream.Signature(arrival)),
                "accepted": Out(stream.Signature(1)),
                "sacks": Out(stream.Signature(sack)),
                "restarts": In(stream.Signature(restart)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.responder = responder = self._responder
        self._starter.join(m, self.restarts, self.arrivals)
        starts, command = self._starter.starts, responder.command
        context = argument(command.p, QP_CONTEXT)
        m.d.comb += [
            command.valid.eq(starts.valid),
            starts.ready.eq(command.ready),
            command.p.op.eq(Op.SET_QP),
            command.p.index.eq(starts.p.qp),
            context.receive_psn.eq(starts.p.psn),
            *(context[name].eq(value) for name, value in self._context.items()),
        ]

        passed, requests = self._starter.passed, responder.requests
        m.d.comb += [
            requests.valid.eq(passed.valid),
            passed.ready.eq(requests.ready),
            self._starter.overtakable.eq(responder.ahead),
            requests.p.qp.eq(passed.p.qp),
            requests.p.permitted.eq(1),
            *copy_fields(requests.p.packet, passed.p),
            requests.p.packet.operation.eq(Operation.WRITE_ONLY),
            requests.p.packet.held.eq(1),
        ]

        verdicts, replies, reply = responder.verdicts, responder.replies, responder.replies.p.reply
        is_sack = reply.operation == Operation.SACK
        m.d.comb += [
            responder.entries.ready.eq(1),
            self.accepted.valid.eq(verdicts.valid),
            verdicts.ready.eq(self.accepted.ready),
            self.accepted.p.eq(verdicts.p.verdict.place),
            self.sacks.valid.eq(replies.valid & is_sack),
            replies.ready.eq(self.sacks.ready | ~is_sack),
            self.sacks.p.qp.eq(reply.qp),
            self.sacks.p.cack_psn.eq(reply.psn),
            *copy_fields(self.sacks.p, reply.body.sack),
        ]
        return m
