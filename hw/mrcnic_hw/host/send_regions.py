"""The owner that checks each fetched WQE."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw import in_band
from mrcnic_hw.abi.commands import QP_CONTEXT
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.rings import MAX_MESSAGE_BYTES, SEND_WQE, Status, WorkOpcode
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.host.reader import fetched_wqe
from mrcnic_hw.host.regions import RegionCheck
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.layout import copy_fields, subset
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import STATUS, Command
from mrcnic_hw.protocol import MSN_BITS

_LENGTH_BITS = SEND_WQE.fields["length"].bits


def checked_wqe(config: NicConfig) -> data.StructLayout:
    """A WQE with its status and the bus `address` of its source. Unless OK, it is an `empty` plain Write."""
    return data.StructLayout(
        {
            "qp": range(config.qps),
            "msn": MSN_BITS,
            "alone": 1,
            "last": 1,
            **subset(QP_CONTEXT, "pmtu_log"),
            "status": STATUS,
            "with_immediate": 1,
            "empty": 1,
            "address": config.address_bits,
            **subset(SEND_WQE, "signaled", "length", "remote_key", "remote_address", "immediate"),
            **in_band.only(config, destination=in_band.Destination),
        }
    )


class SendRegions(wiring.Component):
    """Give each fetched WQE its status. Three cycles of latency.

    One WQE every other cycle, or one a cycle if `config.pipelined`.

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
            self._config,
            checked_wqe(self._config),
            length_bits=_LENGTH_BITS,
            remote=False,
            eager=self._config.pipelined,
        )
        wqe, access, fault = self.wqes.p, check.accesses.p, Signal(STATUS)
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
