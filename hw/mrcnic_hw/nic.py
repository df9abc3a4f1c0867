"""The NIC: the host's side, one engine with its transports, and a lane for each port or for several."""

from collections import defaultdict

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from mrcnic_hw.abi.commands import ARGUMENTS
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import NIC_REGISTERS, identity_of, nic_registers
from mrcnic_hw.assembly import Assembly, Surroundings
from mrcnic_hw.engine.core import Engine
from mrcnic_hw.host.commands import CommandFork
from mrcnic_hw.host.core import Host
from mrcnic_hw.lanes.core import Lane
from mrcnic_hw.lib.axi import Axi, AxiLite, Beat, MacBeat
from mrcnic_hw.lib.layout import copy_fields, layout_of
from mrcnic_hw.lib.registers import RegisterFile
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import TIME_BITS
from mrcnic_hw.transports.table import transports_of

QUIET_CYCLES = 15
"""Longer than any message spends in a queue between two blocks that are not busy."""


class Nic(wiring.Component):
    """A transport engine for any of MRC 1.0, RoCEv2 RC and UET. docs/design/architecture.md has the picture.

    Members
    -------
    s_axil : In(AxiLite)
        Registers and doorbells.
    m_axi_ring : Out(Axi)
        Reads WQEs and writes completions.
    m_axi : Out(Axi), one per lane
        Reads and writes payload.
    s_axis, m_axis : frames without FCS, one stream per port
        `s_axis` is always ready, unless ports outrun the lane that they share.
        With `tuser` high on its last beat a frame is bad: it is counted, and has no other effect.
        A frame on `m_axis` has no gaps. The frames of a port that long takes nothing are discarded.
    m_axis_pass : frames for the host's own stack, one stream per port
        Those that are not for the NIC, whole, unchanged and without gaps. One that finds the queue full is
        dropped and counted, so `tready` may be tied low.
    s_axis_pass : frames from the host's own stack, one stream per port
        Each is stored whole, and then sent unchanged between the NIC's own. It may have gaps.
    link_up : In
        Each port's carrier.
    time : In
        A free-running count of 128 ns, so that nothing in the NIC depends on the frequency of its clock.
    address : Out
        That register, for whatever answers ARP and neighbour solicitation.
    irq : Out
        High from a completion on an armed CQ until software acknowledges it.
    idle : Out
        Nothing moves and no timer runs: the clock may stop until the next input.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        self._host = Host(config)
        transports = transports_of(config)
        self._engine, formats = Engine(config, transports), [each.headers for each in transports]
        self._lanes = [Lane(config, formats, number) for number in range(len(config.lanes))]
        whole = Assembly(config)
        for part in (self._host, self._engine, *self._lanes):
            for name, block in part.blocks.items():
                whole.add(name, block, part.concerns.get(name))
        self.blocks, self._concerns = whole.blocks, whole.concerns
        self._steps: dict[str, list[Value]] = defaultdict(list)
        for block in self.blocks.values():
            if hasattr(block, "count"):
                for name in block.count.signature.members:
                    self._steps[name].append(getattr(block.count, name))
        registers = nic_registers(config)
        self._registers = RegisterFile(registers, {name: len(steps) for name, steps in self._steps.items()})

        self.taps: dict[str, Tap] = {}
        for block in self.blocks.values():
            self.taps |= getattr(block, "taps", {})
        # Last and a cycle late, so that every record that precedes it saw the register's old value.
        self.taps["registers"] = Tap.of(self._registers.taps["registers"].data.shape().members)

        memory, frames = Axi(config.address_bits, config.data_bits), stream.Signature(Beat(config.data_bits))
        passing = {"s_axis_pass": In(frames), "m_axis_pass": Out(frames)} if config.passthrough_bytes else {}
        super().__init__(
            {
                "s_axil": In(AxiLite(registers.address_bits)),
                "m_axi_ring": Out(memory),
                "m_axi": Out(memory).array(len(config.lanes)),
                "s_axis": In(stream.Signature(MacBeat(config.data_bits))).array(config.ports),
                "m_axis": Out(frames).array(config.ports),
                **{name: member.array(config.ports) for name, member in passing.items()},
                "link_up": In(config.ports),
                "time": In(TIME_BITS),
                "address": Out(layout_of(NIC_REGISTERS["address"])),
                "irq": Out(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.registers = self._registers
        for name, block in self.blocks.items():
            m.submodules[name] = block
        around = Surroundings(self._config, self._registers.fields, self.time, self.link_up)
        self._join_registers(m)
        self._join_commands(m)
        self._host.join(m, around, flipped(self.m_axi_ring))
        self._engine.join(m, around, self._host, self._lanes)
        for lane in self._lanes:
            lane.join(m, around, self)

        quiet, busy = Signal(range(QUIET_CYCLES + 1)), Signal()
        m.d.sync += busy.eq(Cat(block.busy for block in self.blocks.values()).any())
        with m.If(busy | self.s_axil.aw.valid | self.s_axil.b.valid):
            m.d.sync += quiet.eq(0)
        with m.Elif(~self.idle):
            m.d.sync += quiet.eq(quiet + 1)
        m.d.comb += self.idle.eq(quiet == QUIET_CYCLES)
        return m

    def _join_registers(self, m: Module) -> None:
        registers, fields = self._registers, self._registers.fields
        connect(m, flipped(self.s_axil), registers.bus)
        m.d.comb += [
            *(getattr(registers.count, name).eq(sum(steps)) for name, steps in self._steps.items()),
            fields.identity.eq(NIC_REGISTERS["identity"].pack(**identity_of(self._config))),
            fields.links.up.eq(self.link_up),
            self.irq.eq(fields.interrupt.pending),
            self.address.eq(fields.address),
        ]
        written, tap = registers.taps["registers"], self.taps["registers"]
        m.d.sync += [tap.valid.eq(written.valid), tap.data.eq(written.data)]

    def _join_commands(self, m: Module) -> None:
        m.submodules.commands = fork = CommandFork(self._concerns)
        fields = self._registers.fields
        m.d.comb += [
            *copy_fields(fork.command.payload, fields.command.payload),
            *(fork.command.p[record.name].eq(getattr(fields, record.name)) for record in ARGUMENTS),
            fork.command.valid.eq(fields.command.valid),
            fields.command.ready.eq(fork.command.ready),
        ]
        self._engine.follow(m, fork.command, fields)
        for name in self._concerns:
            connect(m, getattr(fork, name), self.blocks[name].command)
