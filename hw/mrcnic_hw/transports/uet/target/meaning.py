"""What a request's SES header asks for, and whether it may have it."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.rings import MAX_MESSAGE_BYTES
from mrcnic_hw.abi.uet import ReturnCode, SesOpcode
from mrcnic_hw.host.pmtu import Pmtu
from mrcnic_hw.lib.serial import follows
from mrcnic_hw.protocol import Operation
from mrcnic_hw.transports.uet.headers import Detail

_REST_BITS = 33


class Meaning:
    """Two steps of a pipeline: `measure` fills registers, from which `decide` fills a `messages.meaning`."""

    def __init__(self, m: Module, config: NicConfig, pmtu_log: Value, resources: data.View) -> None:
        self._m, self._pmtu, self._resources = m, Pmtu(config, pmtu_log), resources
        self._offset = Signal(32, name="offset", reset_less=True)
        self._rest = Signal(signed(_REST_BITS), name="rest", reset_less=True)
        """One less than the bytes of its message from this packet on."""
        self._of_job, self._of_process, self._too_long = (
            Signal(name=name, reset_less=True) for name in ("of_job", "of_process", "too_long")
        )
        self._resource = Signal(range(config.resources), name="resource", reset_less=True)
        self._indexed = Signal(name="indexed", reset_less=True)

    def measure(self, packet: data.View) -> None:
        m, band, write = self._m, packet.band, packet.body.write
        offset = Mux(data.View(Detail, band.detail).som, 0, write.immediate)
        jobs = Cat(each.listens & (each.job == band.job) for each in self._resources)
        processes = jobs & Cat(each.pid == band.pid for each in self._resources)
        indices = processes & Cat(each.index == band.index for each in self._resources)
        m.d.sync += [
            self._offset.eq(offset),
            self._rest.eq(write.dma_len + ~Cat(offset, 0)),
            self._too_long.eq(write.dma_len > MAX_MESSAGE_BYTES),
            self._of_job.eq(jobs.any()),
            self._of_process.eq(processes.any()),
            self._indexed.eq(indices.any()),
        ]
        for number in reversed(range(len(indices))):
            with m.If(indices[number]):
                m.d.sync += self._resource.eq(number)

    def _fits(self, packet: data.View, detail: data.View, further: Value) -> Value:
        pmtu, length, offset = self._pmtu, packet.length, self._offset
        full = pmtu.start_of(Const(1))
        ends = follows(Cat(length, Const(0, _REST_BITS - len(length))), self._rest.as_unsigned())
        ends &= (length <= full) & (length.any() | detail.som)
        starts_well = ~pmtu.within_packet(offset).any() & (detail.som | offset.any())
        return starts_well & Mux(detail.eom, ends, (length == full) & further.any())

    def decide(self, request: data.View, meaning: data.View, address: Value) -> None:
        """A control packet means an OK request of no length."""
        m, packet, band, write = self._m, request.packet, request.packet.band, request.packet.body.write
        detail, resource = data.View(Detail, band.detail), self._resources[self._resource]
        further = Mux(self._rest[-1], 0, self._pmtu.packet_of(self._rest))
        known = request.region.known & (request.region.pd == resource.pd) & (band.key_high == 0)
        standard = (packet.operation != Operation.OTHER_REQUEST) & (detail.version == 0)
        header = {"low": write.immediate, "high": band.immediate_high, "length": write.dma_len}
        header |= {"initiator": band.word, "resource": self._resource, "life": resource.life}
        m.d.sync += [
            meaning.eq(0),
            *(meaning.header[name].eq(value) for name, value in header.items()),
            meaning.last.eq(packet.psn),
            address.eq(request.address + self._offset),
        ]
        with m.If(packet.operation == Operation.PROBE):
            m.d.sync += meaning.code.eq(ReturnCode.OK)
        for condition, code in (
            (~standard | ~band.opcode.matches(*SesOpcode), ReturnCode.UNSUPPORTED_OPERATION),
            (detail.ie, ReturnCode.INITIATOR_ERROR),
            (band.opcode == SesOpcode.NO_OP, ReturnCode.OK),
            (self._too_long, ReturnCode.TOO_LONG),
            (~self._fits(packet, detail, further), ReturnCode.UNSUPPORTED_SIZE),
        ):
            with m.Elif(condition):
                m.d.sync += meaning.code.eq(code)
        with m.Else():
            m.d.sync += meaning.last.eq(packet.psn + further)
            with m.If(~self._of_job):
                m.d.sync += meaning.code.eq(ReturnCode.BAD_JOB)
            for condition, code in (
                (~self._of_process, ReturnCode.BAD_PID),
                (~self._indexed, ReturnCode.BAD_INDEX),
                (resource.generation != band.generation, ReturnCode.BAD_GENERATION),
                (write.dma_len.any() & ~known, ReturnCode.BAD_KEY),
                (write.dma_len.any() & ~request.permitted, ReturnCode.BAD_ADDRESS),
            ):
                with m.Elif(condition):
                    m.d.sync += meaning.code.eq(code)
            with m.Else():
                has_header_data = detail.som & detail.hd
                m.d.sync += [meaning.code.eq(ReturnCode.OK), meaning.places.eq(1)]
                m.d.sync += [
                    meaning.has_header_data.eq(has_header_data),
                    meaning.kept.eq(has_header_data & ~detail.eom),
                ]
