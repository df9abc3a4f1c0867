"""The two owners between a fetched WQE and the requester: one checks it, and one gives it its PSNs."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.commands import QP_CONTEXT
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.rings import MAX_MESSAGE_BYTES, SEND_WQE, STATUS_BITS, Status, WorkOpcode
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.host.pmtu import Pmtu
from mrcnic_hw.host.reader import fetched_wqe
from mrcnic_hw.host.regions import RegionCheck
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.layout import copy_fields, subset
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import Command, Messages, argument
from mrcnic_hw.protocol import IMMEDIATE_BYTES, MSN_BITS, NOMINAL_HEADER_BYTES, PSN_BITS, WRITE_OVERHEAD_BYTES

_LENGTH_BITS = SEND_WQE.fields["length"].bits


def checked_wqe(config: NicConfig) -> data.StructLayout:
    """A WQE with its status and the bus `address` of its source. Unless OK, it is an `empty` plain Write."""
    return data.StructLayout(
        {
            "qp": range(config.qps),
            "msn": MSN_BITS,
            "last": 1,
            "status": STATUS_BITS,
            "with_immediate": 1,
            "empty": 1,
            "address": config.address_bits,
            **subset(SEND_WQE, "signaled", "length", "remote_key", "remote_address", "immediate"),
        }
    )


class SendRegions(wiring.Component):
    """Give each fetched WQE its status. Three cycles of latency, one WQE every other cycle.

    Members
    -------
    command : In(stream.Signature(Command))
        `SET_REGION`.
    wqes : In(stream.Signature(fetched_wqe(config)))
    checked : Out(stream.Signature(checked_wqe(config)))
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        self.taps = {"send_regions": Tap.of({"source": range(len(SOURCES["send_regions"]))})}
        super().__init__(
            {
                "command": In(stream.Signature(Command)),
                "wqes": In(stream.Signature(fetched_wqe(config))),
                "checked": Out(stream.Signature(checked_wqe(config))),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.check = check = RegionCheck(
            self._config, checked_wqe(self._config), length_bits=_LENGTH_BITS, remote=False
        )
        wqe, access, fault = self.wqes.p, check.accesses.p, Signal(STATUS_BITS)
        m.d.comb += [
            *forward(self.command, check.command),
            check.accesses.valid.eq(self.wqes.valid),
            self.wqes.ready.eq(check.accesses.ready),
            access.key.eq(wqe.local_key),
            access.pd.eq(wqe.pd),
            access.va.eq(wqe.local_address),
            access.length.eq(wqe.length),
            *copy_fields(access.cargo, wqe),
            access.cargo.status.eq(fault),
            access.cargo.with_immediate.eq(wqe.opcode == WorkOpcode.WRITE_IMMEDIATE),
            access.cargo.empty.eq(wqe.length == 0),
        ]
        with m.If(wqe.unreadable):
            m.d.comb += fault.eq(Status.LOCAL_ACCESS_ERROR)
        with m.Elif(~wqe.opcode.matches(*WorkOpcode)):
            m.d.comb += fault.eq(Status.LOCAL_QP_OPERATION_ERROR)
        with m.Elif(wqe.length > MAX_MESSAGE_BYTES):
            m.d.comb += fault.eq(Status.LOCAL_LENGTH_ERROR)

        result, cargo, checked = check.results.p, check.results.p.cargo, self.checked.p
        well_formed, unprotected = cargo.status == Status.OK, ~result.passed & ~cargo.empty
        accepted = well_formed & ~unprotected
        m.d.comb += [
            self.checked.valid.eq(check.results.valid),
            check.results.ready.eq(self.checked.ready),
            checked.eq(cargo),
            checked.address.eq(result.address),
            checked.status.eq(Mux(well_formed & unprotected, Status.LOCAL_PROTECTION_ERROR, cargo.status)),
            checked.with_immediate.eq(cargo.with_immediate & accepted),
            checked.empty.eq(cargo.empty | ~accepted),
            checked.length.eq(Mux(accepted, cargo.length, 0)),
            self.busy.eq(check.busy),
        ]

        tap = self.taps["send_regions"]
        for name, source in (("command", self.command), ("wqe", self.wqes)):
            with m.If(source.valid & source.ready):
                m.d.comb += tap.report(source=SOURCES["send_regions"].index(name))
        return m


class Intake(wiring.Component):
    """Give each WQE its PSNs and RQMSN, and hand it to the segmenter, the requester and the completer.

    One WQE in three cycles. `store` and `summary` come three cycles after it is offered, and `posted` one
    cycle later. While `posted` is not taken, the next WQE waits.

    Members
    -------
    command : In(stream.Signature(Command))
        `SET_QP`.
    wqes : In(stream.Signature(checked_wqe(config)))
    store, summary : Out(stream.Signature(Messages.store or Messages.summary, always_ready=True))
    posted : Out(stream.Signature(Messages.posted))
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        messages = Messages(config)
        self._owner = Owner(
            "intake",
            rows=config.qps,
            state=data.StructLayout({"next_psn": PSN_BITS, "rqmsn": MSN_BITS, "faulty": 1}),
            settings=data.StructLayout(subset(QP_CONTEXT, "pmtu_log")),
        )
        self.taps = self._owner.taps
        super().__init__(
            {
                "command": In(stream.Signature(Command)),
                "wqes": In(stream.Signature(checked_wqe(config))),
                "store": Out(stream.Signature(messages.store, always_ready=True)),
                "summary": Out(stream.Signature(messages.summary, always_ready=True)),
                "posted": Out(stream.Signature(messages.posted)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        owner, state = self._owner, self._owner.state
        context = argument(owner.offer_command(self.command), QP_CONTEXT)
        wqe = owner.offer("wqe", self.wqes, self.wqes.p.qp)
        owner.install(m, context, when=1)

        pmtu = Pmtu(self._config, owner.settings.pmtu_log)
        last_byte = (wqe.length - ~wqe.empty)[: _LENGTH_BITS - 1]
        further_packets, last_word = Signal(PSN_BITS), Signal(range(self._config.pmtu // 4))
        last_padded_bytes = 4 * (last_word + ~wqe.empty)
        overhead_bytes = WRITE_OVERHEAD_BYTES + NOMINAL_HEADER_BYTES
        self._describe(m, wqe)
        m.d.comb += [
            self.summary.p.last_psn.eq(state.next_psn + further_packets),
            self.summary.p.last_size.eq(
                last_padded_bytes + Mux(wqe.with_immediate, overhead_bytes + IMMEDIATE_BYTES, overhead_bytes)
            ),
            self.busy.eq(owner.busy | self.posted.valid),
        ]

        with m.If(self.posted.ready):
            m.d.sync += self.posted.valid.eq(0)
        with owner.machine(m):
            with m.State("COMMAND"):
                m.d.sync += [state.next_psn.eq(context.send_psn), state.rqmsn.eq(context.send_rqmsn)]
                m.d.sync += state.faulty.eq(0)
                m.next = "IDLE"
            with m.State("WQE"):
                m.d.sync += further_packets.eq(pmtu.packet_of(last_byte))
                m.d.sync += state.faulty.eq(state.faulty | (wqe.status != Status.OK))
                m.d.sync += last_word.eq(pmtu.within_packet(last_byte) >> 2)
                with m.If(~self.posted.valid | self.posted.ready):
                    m.next = "HAND_OVER"
            with m.State("HAND_OVER"):
                m.d.comb += [self.store.valid.eq(1), self.summary.valid.eq(1)]
                m.d.sync += [
                    state.next_psn.eq(self.summary.p.last_psn + 1),
                    state.rqmsn.eq(state.rqmsn + wqe.with_immediate),
                    self.posted.p.qp.eq(wqe.qp),
                    self.posted.p.index.eq(wqe.msn + 1),
                    self.posted.p.faulty.eq(state.faulty),
                    self.posted.valid.eq(wqe.last),
                ]
                m.next = "IDLE"
        return m

    def _describe(self, m: Module, wqe: data.View) -> None:
        """Drive the fields of `store` and `summary` that need no arithmetic."""
        owner, store = self._owner, self.store.p
        m.d.comb += [
            *copy_fields(self.summary.p, wqe),
            self.summary.p.slot.eq(wqe.msn),
            *copy_fields(store, wqe),
            store.first_psn.eq(owner.state.next_psn),
            store.pmtu_log.eq(owner.settings.pmtu_log),
            store.write.rqmsn.eq(owner.state.rqmsn),
            store.write.va.eq(wqe.remote_address),
            store.write.r_key.eq(wqe.remote_key),
            store.write.dma_len.eq(wqe.length),
            store.write.immediate.eq(wqe.immediate),
        ]
