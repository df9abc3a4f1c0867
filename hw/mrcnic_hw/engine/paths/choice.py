"""Choosing a packet's EV, and probing those that are out of use (MRC 9.3.1, 9.3.2)."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream

from mrcnic_hw.abi.commands import Balancer
from mrcnic_hw.engine.paths.datapath import Datapath
from mrcnic_hw.lib.bits import shuffle
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.messages import EV_NUMBER_BITS
from mrcnic_hw.protocol import TIMESTAMP_BITS

MOST_PASSED_OVER = 8


class Chooser:
    """Two cycles for a packet, two or three for each EV passed over, and two or three in a round of probes.

    A proven or recycled EV adds one, or three if it cannot be used; one that is used again, two more.
    """

    def __init__(self, m: Module, d: Datapath, packet: data.View, out: stream.Interface) -> None:
        self.m, self.d, self.packet, self.out = m, d, packet, out
        self._now = d.sample.time[:TIMESTAMP_BITS]
        self._candidates, self._first_port = self._narrow_ports()
        self._probe_due = Signal(name="probe_due", reset_less=True)
        self._explores, self._exploring = Signal(name="explores"), Signal(name="exploring")
        entropy = Mux(d.settings.explicit_evs, d.entropies.read_data, d.settings.entropy ^ d.ev)
        m.d.comb += [*copy_fields(out.payload, packet), out.p.port.eq(d.port), out.p.entropy.eq(entropy)]
        # What would be sent is known from registers. Only whether it is sent waits for the EV's health.
        self._of_path = Signal(name="of_path")
        with m.If(self._of_path):
            m.d.comb += [out.p.probe.eq(1), out.p.ack_request.eq(0), out.p.rtx.eq(0)]
        with m.If(self._of_path | packet.probe):
            # A probe's id names its EV, which the answer then proves (MRC 7.4.6).
            number = Cat(d.ev, Const(0, EV_NUMBER_BITS - len(d.ev)))
            m.d.comb += out.p.psn.eq(Cat(self._of_path, number, d.state.probes))

    def _narrow_ports(self) -> tuple[Signal, Signal]:
        """The ports that a packet may take, and the first of them from `next_port` onwards."""
        m, d = self.m, self.d
        ports = d.ports
        wishes = {
            "up": d.sample.up,
            "reached": d.state.peer_ports,
            "active": d.active_ports,
            "unburdened": ~d.sample.overfilled,
            "roomy": d.sample.room,
        }
        for name, wish in wishes.items():
            narrowed = Signal(d.config.ports, name=f"{name}_ports")
            m.d.comb += narrowed.eq(Mux((ports & wish).any(), ports & wish, ports))
            ports = narrowed
        first = Signal.like(d.state.next_port, name="first_port")
        for without_wrapping in (False, True):
            for port in reversed(range(d.config.ports)):
                with m.If(ports[port] & (d.state.next_port <= port if without_wrapping else 1)):
                    m.d.comb += first.eq(port)
        return ports, first

    def states(self) -> None:
        m, d, state, settings, packet = self.m, self.d, self.d.state, self.d.settings, self.packet
        last_used = Signal.like(d.ev, reset_less=True)
        passed_over, lowered = Signal(range(MOST_PASSED_OVER + 1)), Signal()
        denied_in_a_row = Signal(range(2 * d.config.evs_per_port + 1))
        avoided = packet.rtx & (d.ev == last_used)

        with m.State("PACKET"):
            doubts = state.doubted_evs != 0
            suspect = doubts | (d.ports & d.sample.up & ~state.peer_ports).any()
            rested = (state.cursor != 0) | (distance(self._now, state.probed_at) >= settings.path_probe_ticks)
            m.d.sync += self._probe_due.eq((settings.path_probe_ticks != 0) & suspect & rested)
            m.d.sync += [
                last_used.eq(d.used.read_data),
                passed_over.eq(0),
                lowered.eq(0),
                denied_in_a_row.eq(0),
                self._explores.eq(0),
                self._exploring.eq(0),
            ]
            m.next = "READ_FAVOURITE"
            stale = ~settings.enabled | (packet.epoch != settings.epoch)
            recycles = ~packet.probe & (state.recycle_head != state.recycle_tail)
            with m.If(recycles & ~stale):
                m.d.sync += state.recycle_head.eq(state.recycle_head + 1)
            with m.If(stale):
                m.d.comb += d.count.tx_stale.eq(1)
                m.next = "IDLE"
            # Otherwise a sparse QP would keep to a few paths.
            with m.Elif(recycles & (doubts | ~packet.ack_request)):
                m.d.sync += d.ev.eq(d.recycled.read_data)
            with m.Elif((packet.probe | packet.ack_request) & state.has_proven):
                m.d.sync += [d.ev.eq(state.proven), state.has_proven.eq(doubts & ~packet.probe)]
            with m.Elif(Mux(packet.probe, state.probes[0], doubts) & (state.remembered != 0)):
                m.next = "READ_REUSED"
            with m.Else():
                self._try_next()
        self._reuse_states()
        with m.State("READ_FAVOURITE"):
            m.next = "FAVOURITE"
        with m.State("FAVOURITE"):
            m.next = "TRY"
            # While paths are dying, one that has trimmed a packet is better than one that is untried.
            shunned = avoided & (state.doubted_evs == 0)
            with m.If(d.is_active & self._candidates.bit_select(d.port, 1) & ~shunned):
                self._use()

        with m.State("TRY"):
            self._try_next()
        with m.State("CHECK"):
            m.d.comb += self._of_path.eq(self._exploring)
            penalised = (settings.balancer != Balancer.OBLIVIOUS) & (d.health.penalty != 0)
            m.next = "TRY"
            # Two passes' worth of tries visit every EV, even if the key changes between them.
            with m.If(d.health.denied & ~denied_in_a_row[-1]):
                m.d.sync += denied_in_a_row.eq(denied_in_a_row + 1)
            with m.Elif((d.health.doubt != 0) & d.active_ports.bit_select(d.port, 1)):
                m.d.sync += denied_in_a_row.eq(0)
            with m.Else():
                m.d.sync += denied_in_a_row.eq(0)
                with m.If(self._exploring):
                    m.next = "IDLE"
                    with m.If(d.is_active):
                        self._send_path_probe()
                with m.Elif((passed_over == MOST_PASSED_OVER) | ~(penalised | avoided)):
                    self._use()
                with m.Else():
                    m.d.sync += [passed_over.eq(passed_over + 1), lowered.eq(lowered | penalised)]
                    with m.If(penalised & ~lowered):
                        m.next = "LOWER"
        with m.State("LOWER"):
            d.write_health(penalty=d.held_health.penalty - 1)
            m.next = "TRY"
        self._probe_states()

    def _reuse_states(self) -> None:
        """While any EV is in doubt, others may be dead too. So data keeps to the last that worked."""
        m, d, state = self.m, self.d, self.d.state
        with m.State("READ_REUSED"):
            place = distance(state.recycle_tail[:-1], state.reused + 1)
            lapped = state.reused + 1 == state.remembered
            m.d.comb += d.recycled.read_address.eq(Cat(place, d.qp))
            m.d.sync += [
                state.reused.eq(Mux(lapped, 0, state.reused + 1)),
                self._explores.eq(lapped & ~self.packet.probe),
            ]
            m.next = "REUSE"
        with m.State("REUSE"):
            m.d.sync += d.ev.eq(d.recycled.read_data)
            m.next = "READ_FAVOURITE"

    def _count_probe(self) -> None:
        self.m.d.sync += self.d.state.probes.eq(self.d.state.probes + 1)

    def _send_path_probe(self) -> None:
        self._count_probe()
        self.m.d.comb += [self.out.valid.eq(1), self.d.count.path_probes.eq(1)]

    def _try_next(self) -> None:
        """Step one port's walk, which visits each EV once a pass, in a new order each time."""
        m, d, state = self.m, self.d, self.d.state
        lfsr = shuffle(state.lfsr)
        m.d.sync += state.lfsr.eq(lfsr)
        for port, (counter, key) in enumerate(zip(state.counter, state.key, strict=True)):
            with m.If(self._first_port == port):
                ev = Cat(counter ^ key, self._first_port)
                m.d.comb += d.healths.read_address.eq(Cat(ev, d.qp))
                m.d.sync += [d.ev.eq(ev), counter.eq(counter + 1 & d.mask)]
                with m.If(counter == d.mask):
                    m.d.sync += key.eq(lfsr & d.mask)
        m.next = "CHECK"

    def _use(self) -> None:
        m, d, packet = self.m, self.d, self.packet
        m.d.comb += self.out.valid.eq(1)
        m.d.sync += d.state.next_port.eq(d.port_after(d.port))
        with m.If(packet.probe):
            self._count_probe()
        with m.Else():
            m.d.comb += d.used.write_enable.eq(1)
            with m.If(~packet.rtx):
                m.d.sync += d.state.next_psn.eq(packet.psn + 1)
        m.next = "IDLE"
        with m.If(self._explores):
            m.d.sync += self._exploring.eq(1)
            m.next = "TRY"
        with m.Elif(self._probe_due):
            m.d.sync += d.ev.eq(d.state.cursor)
            m.next = "READ_SUSPECT"

    def _probe_states(self) -> None:
        m, d, state = self.m, self.d, self.d.state
        with m.State("READ_SUSPECT"):
            doubted = d.ports & d.sample.up & Mux(state.doubted_evs != 0, -1, ~state.peer_ports)
            first_of_next_port = d.port_after(d.port).shift_left(d.k_bits)
            m.d.sync += state.cursor.eq(
                Mux((d.k == d.mask) | ~doubted.bit_select(d.port, 1), first_of_next_port, d.ev + 1)
            )
            m.next = "PROBE"
        with m.State("PROBE"):
            m.d.comb += self._of_path.eq(1)
            reachable = (d.ports & d.sample.up).bit_select(d.port, 1) & ~d.health.denied
            doubted = d.health.doubt != 0
            m.d.sync += state.probed_at.eq(self._now)
            m.next = "IDLE"
            with m.If(reachable & (doubted | ~state.peer_ports.bit_select(d.port, 1))):
                self._send_path_probe()
                # Congestion that paces a QP also drops its probes, so their silence then means nothing.
                with m.If(doubted & ~d.health.bad & ~self.packet.paced):
                    m.next = "SUSPECT"
