"""Two QPs, and the connection manager that resets and joins them again after a failure."""

from math import inf

from mrcnic_firmware import Status
from mrcnic_firmware.controller import Routing
from mrcnic_hw.abi.controllers import tagging

from .end import End
from .settings import coin, draw_bare_options, draw_common_options, draw_options, longest_pause_ns
from .telemetry import as_telemetry


class Connection:
    """A `frail` one has few retries, and must end its work by itself whatever happens.

    Any other retries for ever, so once one end has failed the other is reset after a while.
    A `bare` one that is not frail leaves its settings to the driver.
    """

    def __init__(self, random, mix, hosts, controller, congestions, bins, *, pd, forged, bare):
        self._random, self._mix = random, mix
        self.frail = forged or (mix.loses_frames and coin(random, 0.3))
        common = draw_common_options(random, mix, frail=self.frail, rc="rc" in mix and pd % 2 == 1) | {
            "pd": pd
        }
        common["ip"] = 6 if mix.routing is Routing.SRV6 else random.choice([4, 6])
        if forged:
            common |= {"dynamic_mpr": True}
        self.bare = bare and not self.frail
        if tagging(mix.bench.nic) and coin(random, 0.8):
            congestions = [*map(as_telemetry, congestions)]
        most = mix.bench.nic.evs_per_port
        evs = (
            random.choice([2, 4, most, most]) if mix.routing is not Routing.SRV6 else random.choice([2, most])
        )
        self.ends = []
        for host, peer in (hosts, hosts[::-1]):
            paths = controller.paths(host.number, peer.number, evs, pd)
            profile = host.nic.create_ev_profile(
                paths.evs,
                encapsulation=paths.encapsulation,
                evs_per_port=evs,
                min_active_evs=None if self.bare else random.choice([1, 1, evs // 2]),
            )
            if self.bare:
                options = draw_bare_options(random, **common)
                bins["defaults", "told the fabric" if host.nic.fabric.base_rtt_ns else "untold"] += 1
            else:
                options = draw_options(random, mix, random.choice(congestions), frail=self.frail, **common)
            send_cq, receive_cq = random.choices(host.cqs, k=2)
            qp = host.nic.create_qp(send_cq, options, receive_cq=receive_cq, ev_profile=profile)
            self.ends.append(End(random, host, qp, qp._options, bins, forged=forged))
        a, b = self.ends
        a.peer, b.peer = b, a
        self.timeout_ns = 1024 << max(end.options.timeout for end in self.ends)
        self._pause_ns = max(longest_pause_ns(end.options.congestion, mix.rtt_ns) for end in self.ends)
        self._spoiled, self.now_ns = [], mix.start_ns
        self._connect()

    @property
    def busy(self):
        return any(end.pending for end in self.ends)

    @property
    def slowness(self):
        """How many timeouts its next packet may rightly take."""
        mrc = [end for end in self.ends if end.pending and end.options.transport == "mrc"]
        paced = any(end.host.watch.model.owners["requester"].qps[end.qp.index].paced for end in mrc)
        return max(1, self._pause_ns / self.timeout_ns) if paced else 1

    @property
    def healthy(self):
        """Nothing has been done to it since its last reset that must make it fail."""
        return not any(end.forged or end.failed or end.excuses - self._standing for end in self.ends)

    def step(self, now_ns, *, posting):
        self.now_ns = now_ns
        failed = any(end.failed for end in self.ends)
        if failed and self._renewal_ns == inf and not self.frail:
            self._renewal_ns = now_ns + self._random.uniform(0, 3) * self._mix.rtt_ns
        if now_ns >= self._renewal_ns or (failed and posting and not self.busy):
            self.renew()
            return
        for end in self.ends:
            end.starved &= now_ns < self.relief_ns
            end.post_receives()
        for end in self.ends if posting else ():
            # Work that is posted after a failure must be flushed too.
            if coin(self._random, 0.1 if failed else end.load):
                end.post_some()

    def spoil(self, host, address):
        """The memory refuses this byte until the next reset."""
        host.device.set_bad_byte(address)
        self._spoiled.append((host, address))

    def kill(self, end, meddler):
        """That end falls silent for good: it is cut off, or else reset. The other is not told."""
        end.peer.post_some()
        end.expect(Status.FLUSHED)
        if meddler:
            meddler.cut_off |= {(each.host.number, each.qp.number) for each in self.ends}
        else:
            end.qp.reset()

    def renew(self, *, starving=None):
        """An end that is starving gets no receives until `relief_ns`."""
        self.close()
        for end in self.ends:
            end.begin_life()
            end.starved = end is starving
        self._connect()

    def close(self):
        for end in self.ends:
            end.expect(Status.FLUSHED)
        for end in self._random.sample(self.ends, 2):
            end.qp.reset()
        for end in self.ends:
            end.host.poll()
        for end in self.ends:
            end.end_life()
        while self._spoiled:
            host, address = self._spoiled.pop()
            host.device.set_bad_byte(address, False)

    def _connect(self):
        self._renewal_ns = self.relief_ns = inf
        in_stages = coin(self._random)
        for end in self.ends:
            if in_stages:
                end.qp.initialize()
                end.post_receives()
                end.qp.ready_to_receive(end.peer.qp.attributes)
                end.qp.ready_to_send()
            else:
                end.qp.connect(end.peer.qp.attributes)
            end.host.sync()
            if self.frail:
                end.expect(Status.RETRY_EXCEEDED)
        self._standing = set(self.ends[0].excuses)
