"""The checker of `--check`, extended to count what the RTL does and to see every byte that it writes."""

from mrcnic.checks.lockstep.nic import NicChecker
from mrcnic.checks.lockstep.nic_states import ev_state
from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.rings import CQE, EVENT_BITS, Event
from mrcnic_model import wire
from mrcnic_model.congestion.nscc import Nscc
from mrcnic_model.wire import Opcode, RcOpcode
from mrcnic_model.wire.csig import without_tag
from mrcnic_model.wire.retry import Onlooker

from .failure import BrokenPromise
from .states import count_paths, count_requester

_COMMAND = NIC_REGISTERS["command"]
_OPCODES = {
    **{opcode.value: ("opcode", opcode.name) for opcode in Opcode},
    **{opcode.value: ("opcode", f"RC {opcode.name}") for opcode in RcOpcode},
}
_IPV6_KINDS = {17: ("IPv6", 62), 41: ("SRv6", 102), 43: ("SRH", 126)}
"""By the next header: the name, and where the BTH is."""
_ZERO = bytes(3)
_EVENT_BYTE, _EVENT_BIT = divmod(CQE.offsets["event"], 8)


def counting_nscc(bins):
    """The RTL's state equals the model's after every signal, so the case that one took the other did."""

    def count(name, taken=True):
        bins["NSCC", name] += bool(taken)

    class CountingNscc(Nscc):
        def take(self, signal, settings, now):
            if not settings.enabled:
                return super().take(signal, settings, now)
            count(f"signal {signal.kind.name}")
            count("penalty", signal.penalty)
            count("restore", signal.restore and self.saved and not signal.penalty)
            base_rtt, answer = self.base_rtt, super().take(signal, settings, now)
            count("invalid sample", signal.kind.name == "SACK" and not self.timed)
            count("lower base RTT", self.base_rtt < base_rtt)
            count("learnt longer RTT", self.base_rtt > base_rtt)
            count("learnt target", self.target > settings.target_delay)
            count("far below a packet", 8 * self.cwnd < settings.packet_bytes)
            count("at the least window", self.cwnd == settings.min_cwnd)
            count("at the largest window", self.cwnd == self.max_cwnd)
            return answer

        def shrink(self, signal):
            before = self.cwnd
            super().shrink(signal)
            count("cut below a packet", self.cwnd < before <= self.settings.packet_bytes)

        def follow_delay(self, signal):
            before = self.cwnd
            super().follow_delay(signal)
            count("paced increase", self.cwnd > before)
            count("paced decrease", self.cwnd < before)

        def _on_trim(self, signal):
            before = self.cwnd
            super()._on_trim(signal)
            count("flooded", before > 2 * self.cwnd and self.cwnd == self.settings.packet_bytes // 8)

        def _quick_adapt(self, signal, *, congested):
            ignoring, armed = congested and self.ignore > 0, self.armed
            handled = super()._quick_adapt(signal, congested=congested)
            if handled:
                count("ignored" if ignoring else "quick adapt by trim" if armed else "quick adapt by delay")
            elif signal.kind.name == "SACK" and (congested or not signal.penalty):
                side = "below" if self.queueing < self.target else "above"
                count(f"{'marked' if congested else 'unmarked'} {side} target")
            return handled

        def _fast_or_proportional_increase(self, units):
            super()._fast_or_proportional_increase(units)
            count("fast increase" if self.fast else "proportional increase")

        def _decrease(self):
            before = self.cwnd
            super()._decrease()
            count("decrease", self.cwnd < before)

        def _fulfil(self):
            before = self.adjusted
            super()._fulfil()
            count("periodic increase", self.adjusted != before)

    return CountingNscc


class Watch(NicChecker):
    """A lane may write only within `writable`. The monitor knows only what the registers say."""

    def __init__(self, name, config, tap_layouts, bins):
        super().__init__(name, config, tap_layouts)
        self.model, self._bins = self._model, bins
        self.model.owners["cc_nscc"].rule = counting_nscc(bins)
        count_requester(self.owner_taps["requester"], bins)
        count_paths(self.owner_taps["paths"], bins)
        self._onlookers = [Onlooker() for _ in range(config.ports)]
        self.writable, self._ev_states = [], {}

    def memory_write(self, cycle, master, address, data, error):
        last = address + len(data) - 1
        if master is not None and not any(address in each and last in each for each in self.writable):
            raise BrokenPromise(
                f"{self.name} wrote {len(data)} bytes at {address:#x} in cycle {cycle}, astray"
            )
        super().memory_write(cycle, master, address, data, error)
        if master is None and (event := data[_EVENT_BYTE] >> _EVENT_BIT & (1 << EVENT_BITS) - 1):
            self._bins["event", Event(event).name] += 1

    def frame_out(self, cycle, port, frame):
        super().frame_out(cycle, port, frame)
        frame = self._onlookers[port].news(frame)
        if not frame or len(frame) % 2:  # The link's own, or cut short by a stalled port.
            return
        bins, tag = self._bins, 4 * (frame[12] == 0x81)
        frame, csig = without_tag(frame, at=12 + tag)
        if csig:
            bins["header", "CSIG"] += 1
        if frame[12] == 0x88:
            bins["opcode", "PFC"] += bool(wire.Pause.unpack(frame))
            return
        kind, bth = ("IPv4", 42) if frame[12 + tag] == 0x08 else _IPV6_KINDS[frame[20 + tag]]
        bth += tag
        opcode = frame[bth]
        bins["header", kind] += 1
        bins[_OPCODES[opcode]] += 1
        if tag:
            bins["header", "VLAN"] += 1
        if opcode & 0x1F <= RcOpcode.WRITE_ONLY_IMM and opcode != RcOpcode.CNP:
            self._count_wraps(frame[bth : bth + 16], opcode)
        elif opcode == Opcode.NACK:
            bins["NACK", wire.NackReason(wire.decode(frame).body.nack_reason).name] += 1
        elif opcode in (Opcode.ACK, RcOpcode.ACK):
            transport = "MRC" if opcode == Opcode.ACK else "RC"
            bins["syndrome", f"{transport} {frame[bth + 12]:#x}"] += 1
            bins["wrap", "24-bit MSN"] += opcode == Opcode.ACK and frame[bth + 13 : bth + 16] == _ZERO

    def _count_wraps(self, headers, opcode):
        """No QP starts at 0."""
        is_mrc = opcode >= Opcode.WRITE_FIRST
        if headers[9:12] == _ZERO:
            self._bins["wrap", "PSN" if is_mrc else "RC PSN"] += 1
        if is_mrc and not (headers[14] or headers[15]):
            self._bins["wrap", "MSN and send ring"] += 1
        if opcode in (Opcode.WRITE_LAST_IMM, Opcode.WRITE_ONLY_IMM) and not (headers[12] or headers[13]):
            self._bins["wrap", "RQMSN and receive ring"] += 1

    def _write_register(self, unpack, value):
        super()._write_register(unpack, value)
        write = unpack(value)
        if write["address"] == _COMMAND.offset:
            command = _COMMAND.unpack(write["data"])
            self._bins["command", Op(command["op"]).name] += 1
            if command["op"] == Op.SET_QP:
                self._ev_states.pop(command["index"], None)

    def _compare_health(self, unpack, value):
        super()._compare_health(unpack, value)
        shown = unpack(value)
        state = ev_state(**shown)
        states = self._ev_states.setdefault(shown["qp"], {})
        if (before := states.get(shown["ev"], "GOOD")) != state:
            self._bins["EV", f"{before} to {state}"] += 1
        states[shown["ev"]] = state
