"""Who sits at the open ports: a meddler between two NICs, or an intruder at a switch."""

from mrcnic.backends.base import MIN_FRAME_BYTES, WIRE_OVERHEAD_BYTES
from mrcnic_hw.abi.pfc import RC_DSCP
from mrcnic_model import wire
from tests.hw.switch import frames

from . import hostile
from .settings import LOSSY_DSCP, coin
from .switch_options import draw_notice, draw_tagged
from .telemetry import draw_tag, often_tagged

_FLOOD_FRAMES = 150
_FORGED_SHARE = 0.15
_OVERLOAD_TRIMS = 0.8


class Meddler:
    """Carries each frame from one NIC to the other, a step later, and stands in for a bad fabric.

    It forges only the frames of `victims`: the host and index of some QPs.
    """

    def __init__(self, random, mix, plugs, victims):
        self._random, self._mix, self._plugs, self._victims = random, mix, plugs, victims
        harms = {
            self._drop: "lossy",
            self._repeat: "lossy",
            self._delay: "lossy",
            self._corrupt: "lossy",
            self._trim: "marks",
            self._add_harmless: "hostile",
        }
        self._harms = [harm for harm, feature in harms.items() if feature in mix]
        self._weights = [random.choice([0.002, 0.01, 0.02]) for _ in self._harms]
        self._odds = sum(self._weights)
        self._congested = [mix.spell(random, mix.duration_ns / 3) for _ in range(2 * ("marks" in mix))]
        outages = [mix.spell(random, min(80 * mix.rtt_ns, mix.duration_ns) / share) for share in (1, 4)]
        self._dead_paths, self._dark = outages if "outages" in mix else [(0, 0)] * 2
        if self._congested and "outages" in mix:  # So that the answer which revives a path has a mark.
            self._congested.append((self._dead_paths[1], self._dead_paths[1] + 4 * mix.rtt_ns))
        self._overloaded = mix.spell(random, 40 * mix.rtt_ns) if "marks" in mix else (0, 0)
        self._dark_port, self._is_dark = random.randrange(len(plugs) // 2), False
        self._floods = sorted(mix.spell(random, 0)[0] for _ in range(3 * ("hostile" in mix)))
        self._held = []
        self.cut_off = set()
        """The host and number of each QP that no frame reaches any more."""

    def step(self, now_ns, *, active):
        """Returns whether it still has frames on their way."""
        random, mix, self._now_ns = self._random, self._mix, now_ns
        if self._is_dark != (self._dark[0] <= now_ns < self._dark[1]):
            self._is_dark = not self._is_dark
            self._plugs[2 * self._dark_port].set_carrier(not self._is_dark)
        congested = any(begin <= now_ns < end for begin, end in self._congested)
        dead_paths = self._dead_paths[0] <= now_ns < self._dead_paths[1]
        overloaded = self._overloaded[0] <= now_ns < self._overloaded[1]
        held, self._held = self._held, []
        for entry in held:
            if entry[0] <= now_ns:
                self._plugs[entry[1]].send(entry[2])
            else:
                self._held.append(entry)
        moved = bool(held)
        for origin, plug in enumerate(self._plugs):
            to = origin ^ 1
            for _, frame in plug.take():
                moved = True
                if self._is_dark and origin // 2 == self._dark_port:
                    continue
                if (
                    self.cut_off
                    and (packet := _decoded(frame))
                    and (to % 2, packet.bth.dest_qp) in self.cut_off
                ):
                    continue
                if self._floods and self._floods[0] <= now_ns and len(frame) < 200:
                    self._flood(to, frame)
                if (congested or dead_paths) and not (frame := self._through_fabric(frame, dead_paths)):
                    continue
                draw = random.random()
                if overloaded and draw < _OVERLOAD_TRIMS:
                    self._trim(to, frame)
                elif draw < self._odds:
                    random.choices(self._harms, self._weights)[0](to, frame)
                elif self._victims and draw > 1 - _FORGED_SHARE:
                    self._forge(to, frame)
                else:
                    self._pass_on(to, frame)
        if "pfc" in mix and active and coin(random, 0.1):
            random.choice(self._plugs).send(hostile.pause(random, round(mix.rtt_ns * mix.gbps / 512) + 2))
        return moved

    def _pass_on(self, to, frame):
        self._plugs[to].send(frame)

    def _flood(self, to, frame):
        if packet := _decoded(frame):
            del self._floods[0]
            copy = hostile.flood(self._random, packet, frame)
            for _ in range(round(_FLOOD_FRAMES / self._mix.stretch)):
                self._plugs[to].send(copy)

    def _through_fabric(self, frame, dead_paths):
        """A quarter of the paths are dead, or else all are congested. Probes are marked too."""
        if not (packet := _decoded(frame)):
            return frame
        header = packet.envelope.outermost
        if packet.envelope.csig:
            packet.envelope.csig = draw_tag(self._random)
        if dead_paths:
            return None if packet.envelope.udp_sport % 4 == 1 else frame
        if (header.ecn and coin(self._random, 0.6)) or isinstance(packet.body, wire.Probe):
            header.ecn = wire.Ecn.CE
            return wire.encode(packet)
        return frame

    def _drop(self, to, frame):
        pass

    def _repeat(self, to, frame):
        self._plugs[to].send(frame)
        self._delay(to, frame)

    def _delay(self, to, frame):
        self._held.append((self._now_ns + self._random.choice([0, 1, 5]) * self._mix.rtt_ns, to, frame))

    def _corrupt(self, to, frame):
        flipped = int.from_bytes(frame) ^ 1 << self._random.randrange(8 * len(frame))
        self._plugs[to].send(flipped.to_bytes(len(frame)))

    def _trim(self, to, frame):
        packet = _decoded(frame)
        trimmable = packet and packet.envelope.outermost.dscp in (frames.DATA, frames.RESENT)
        if trimmable and isinstance(packet.body, wire.Write):
            frame = hostile.trimmed(self._random, packet)
        self._plugs[to].send(frame)

    def _add_harmless(self, to, frame):
        if packet := _decoded(frame):
            self._plugs[to].send(hostile.harmless(self._random, packet, frame))
        self._plugs[to].send(frame)

    def _forge(self, to, frame):
        packet = _decoded(frame)
        is_victim = packet and (to % 2, packet.bth.dest_qp % self._mix.bench.nic.qps) in self._victims
        if is_victim and packet.bth.dest_qp != wire.ENDPOINT_QP:
            self._plugs[to].send(hostile.forged(self._random, packet))
        if not is_victim or coin(self._random):
            self._plugs[to].send(frame)


def _decoded(frame):
    packet = wire.decode(frame)
    return packet if isinstance(packet, wire.Packet) else None


class Intruder:
    """Sends a switch bursts of any frames at all, of traffic that overloads one output, and of pauses."""

    def __init__(self, random, mix, plugs, hosts):
        self._random, self._mix, self._plugs, self._hosts = random, mix, plugs, hosts
        self.frames = 0

    def step(self, now_ns, *, active):
        random, mix, config = self._random, self._mix, self._mix.bench.switch
        for plug in self._plugs:
            plug.take()
        if not ("hostile" in mix and active and coin(random, 0.7)):
            return False
        plug, room_bytes = random.choice(self._plugs), mix.step_ns * mix.gbps / 8
        host, ip = random.randrange(self._hosts), random.choice([4, 6])
        dscp = random.choice([*[None] * 5, frames.DATA, frames.CONTROL, RC_DSCP, RC_DSCP, LOSSY_DSCP])
        if config.lossless:
            plug.send(hostile.pause(random, round(4 * mix.rtt_ns * mix.gbps / 512) + 2))
            self.frames += 1
        if config.arn and coin(random, 0.3):
            plug.send(draw_notice(random, config))
            self.frames += 1
        if config.edge_ports and coin(random, 0.2):
            plug.send(draw_tagged(random, config, self._hosts))
            self.frames += 1
        while room_bytes > 0:
            longest = config.max_frame_bytes if coin(random, 0.2) else 256
            if dscp is None:
                frame = frames.any_frame(random, [*range(self._hosts + 1), 999], range(4), longest)
            else:
                frame = frames.frame(host, random.randint(60, mix.pmtu + 200), dscp=dscp, ip=ip)
            plug.send(often_tagged(random, frame) if config.csig else frame)
            self.frames += 1
            room_bytes -= max(len(frame), MIN_FRAME_BYTES) + WIRE_OVERHEAD_BYTES
        return True
