"""A case of UET: two jobs on two NICs, whose contexts keep opening and closing, beside MRC and RC."""

from collections import Counter
from dataclasses import replace

from mrcnic.backends.rtl.trace import checker_for
from mrcnic.run.devices import IPV4_BASE, IPV6_BASE, MAC_BASE
from mrcnic_firmware import Nic, QpOptions, Status, UetOptions, Write
from mrcnic_hw.abi.commands import RETRY_FOR_EVER
from mrcnic_hw.abi.config import MPR_UNIT
from mrcnic_hw.abi.nic import nic_registers

from .failure import BrokenPromise
from .registers import compare_registers
from .settings import coin, draw_congestion, draw_nic_settings, draw_options
from .uet_party import Party
from .uet_wires import UetMeddler

_JOBS = (0xA5A5A5, 0x3C3C3C)
"""A flipped bit makes neither of the other. The second is the victim of lies."""
_PATIENCE_RTTS = 20_000
_LEAST_RTTS = 60
_BYSTANDER_BYTES = 3000


class _Bystander:
    """A connection of another transport, which writes the same bytes again and again."""

    def __init__(self, random, nics, transport, timeout):
        options = QpOptions(transport=transport, timeout=timeout, retry_exponential=RETRY_FOR_EVER)
        self._random, self._cq, self.pending = random, nics[0].create_cq(128), False
        cqs = self._cq, nics[1].create_cq(128)
        self._qp, peer = (nic.create_qp(cq, options) for nic, cq in zip(nics, cqs, strict=True))
        self._qp.connect(peer.attributes)
        peer.connect(self._qp.attributes)
        self._source = nics[0].allocate(_BYSTANDER_BYTES)
        self._sink = nics[1].allocate(_BYSTANDER_BYTES, remote_write=True)

    def post(self, now_ns):
        if not self.pending and coin(self._random, 0.2):
            source, sink, self.pending = self._source, self._sink, True
            source.write(self._random.randbytes(source.size))
            places = {"local_address": source.address, "remote_address": sink.address}
            self._qp.post(Write(length=source.size, local_key=source.key, remote_key=sink.key, **places))

    def poll(self):
        for done in (completions := self._cq.poll()):
            self.pending = False
            if done.status is not Status.OK or self._sink.read() != self._source.read():
                raise BrokenPromise(f"a write of {self._qp.attributes.transport} beside UET went wrong")
        return bool(completions)


class UetCase:
    def __init__(self, random, mix, number):
        self._random, self.bins, self._checkers = random, Counter(), []
        self._mix = replace(mix, duration_ns=max(mix.duration_ns, _LEAST_RTTS * mix.rtt_ns))

    def watch(self, name, config, pinout):
        self._checkers.append(checker_for(name, config, pinout))
        return self._checkers[-1]

    def run(self, simulation):
        self._simulation, mix = simulation, self._mix
        self._set_up()
        self._advance(mix.start_ns)
        everyone = [*self._parties, *self._bystanders]
        self._progress_ns = began_ns = simulation.now_ns
        while (posting := simulation.now_ns < began_ns + mix.duration_ns) or any(e.pending for e in everyone):
            for each in everyone if posting else ():
                each.post(simulation.now_ns)
            if posting and "stalls" in mix and self._checkers and coin(self._random, 0.1):
                share, longest = self._random.choice([(0, 1), (0.1, 1), (0.5, 2), (0.3, 20), (0.7, 200)])
                self._random.choice(simulation.hosts).stall_memory(
                    share, longest, self._random.getrandbits(64)
                )
            self._step(posting)
        while self._step(False) or not simulation.settle(0):
            pass
        for party in self._parties:
            party.poll()
        for party in self._parties:
            party.end_lap()
        self._count()

    def _set_up(self):
        random, mix, simulation = self._random, self._mix, self._simulation
        sizes, rtt_ns = mix.bench.nic, mix.rtt_ns + 2 * mix.memory_ns
        settings = draw_nic_settings(random, replace(mix, features=mix.features - {"pfc"}))
        alike = {"pmtu": mix.pmtu, "mpr": random.choice([MPR_UNIT, sizes.mpr]), "abandon_ns": 2000 * rtt_ns}
        self._nics = []
        for number, device in enumerate(simulation.hosts, 1):
            uet = UetOptions(
                native=coin(random),
                sack_bytes=random.choice([0, 2048, 16383]),
                flow_control=coin(random),
                idle_ns=rtt_ns * random.choice([0.1, 0.5, 2]),
                linger_ns=rtt_ns * random.choice([16, 64]),
                **alike,
            )
            addresses = {"mac": MAC_BASE + number, "ipv4": IPV4_BASE + number, "ipv6": IPV6_BASE + number}
            self._nics.append(Nic(device, uet=uet, **addresses, **settings))
        simulation.start()
        is_hostile = mix.layout == "meddler" and "hostile" in mix
        self._credits = [coin(random, 0.4) for _ in _JOBS]
        self._parties = [
            self._party(nic, job, forged=is_hostile and job == _JOBS[1])
            for job in _JOBS
            for nic in self._nics
        ]
        for number, party in enumerate(self._parties):
            party.peer = self._parties[number ^ 1]
            party.other_keys = [self._parties[number ^ 2].sink.key, party.sink.key ^ 1 << 40]
        timeout = max(int(8 * rtt_ns / 1024).bit_length(), 1)
        others = random.choice([(), ("mrc",), ("mrc", "rc")])
        self._bystanders = [_Bystander(random, self._nics, name, timeout) for name in others]
        self._meddler = mix.layout == "meddler" and UetMeddler(random, mix, simulation.plugs, self._is_victim)

    def _party(self, nic, job, *, forged):
        random, mix = self._random, self._mix
        retries = (
            {"retry_linear": 2, "retry_exponential": 2} if forged else {"retry_exponential": RETRY_FOR_EVER}
        )
        congestion = draw_congestion(random, mix)
        if self._credits[_JOBS.index(job)]:
            congestion = nic.congestion_profile("rccc", nscc=coin(random), patience_ns=4 * mix.rtt_ns)
            self.bins["UET", "credits"] += 1
        options = draw_options(random, mix, congestion, frail=True, transport="uet", **retries)
        endpoint = nic.create_endpoint(
            job,
            pid=random.randrange(100, 4096),
            index=random.randrange(100, 4096),
            generation=random.randrange(100, 256),
            initiator=random.getrandbits(32),
            peers=random.choice([1, 2]) if mix.layout == "cable" else 2,  # A meddler would hold the close up.
            receives=random.choice([1, 4, 64]),
            options=replace(options, mpr=None),
            seed=random.getrandbits(32),
        )
        return Party(random, mix, nic, endpoint, self.bins, forged=forged)

    def _is_victim(self, host, pdcid):
        party = self._parties[2 + host]
        return party.forged and pdcid % party.nic.sizes["qps"] in (
            q.index for q in party.endpoint._bound.values()
        )

    def _step(self, posting):
        """Returns whether the meddler has frames on their way."""
        simulation, mix = self._simulation, self._mix
        self._advance(simulation.now_ns + mix.step_ns)
        if simulation.now_ns > self._progress_ns + _PATIENCE_RTTS * mix.rtt_ns:
            qps = (qp for party in self._parties if party.pending for qp in party.endpoint._bound.values())
            stuck = "; ".join(f"QP {qp.index}: {qp.query()}" for qp in qps)
            raise BrokenPromise(f"nothing has completed for {_PATIENCE_RTTS:,} round trips. {stuck}")
        return self._meddler and self._meddler.step(simulation.now_ns, active=False)

    def _advance(self, until_ns):
        """Each completion is judged in the cycle of its writing."""
        simulation = self._simulation
        while simulation.now_ns < until_ns:
            if simulation.advance(until_ns):
                if sum(each.poll() for each in (*self._parties, *self._bystanders)):
                    self._progress_ns = simulation.now_ns
                for nic in self._nics:
                    nic.poll_events()

    def _count(self):
        registers = nic_registers(self._mix.bench.nic)
        for number, (nic, bus) in enumerate(zip(self._nics, self._simulation.hosts, strict=True)):
            if self._checkers:
                compare_registers(bus, self._checkers[number]._model, self._checkers[number], registers)
            for name, count in nic.counters().items():
                self.bins["NIC counter", name] += count
        self.bins["width", str(self._mix.bench.nic.data_bits)] += 1
        self.bins["total", "cases"] += 1
