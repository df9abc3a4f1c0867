"""Probing every path to a peer, and what the answers prove.

The way that an answer takes is the peer's choice. So a path counts as dead only when many probes on it, whose
answers would take different ways, have all gone unanswered; and an answer vouches only for the way there.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike, fspath
from random import Random
from typing import Any, NamedTuple

from mrcnic.addresses import Address, parse_ip, parse_mac
from mrcnic.errors import InputError
from mrcnic.frontends.ctl.evs import ev_fields, ev_text
from mrcnic.frontends.ctl.layout import Layout, Path, hashed_paths
from mrcnic.frontends.ctl.targets import Fields, OnBoard, Target
from mrcnic.frontends.serve.description import describe_fabric
from mrcnic.run.devices import IPV4_BASE, IPV6_BASE, MAC_BASE, draw_entropy
from mrcnic.scenario import load_plan
from mrcnic_firmware.controller import Routing
from mrcnic_hw.abi.commands import TICK_NS, Encapsulation
from mrcnic_hw.abi.rings import Event

ROUNDS = (1, 3, 12)
"""The probes that a path gets in each round, until one is answered."""
_BLIND_ENTROPIES = 16


class Peer(NamedTuple):
    name: str
    ip: Address
    mac: int
    host: int | None


def place_board(target: Target, scenario: PathLike[str] | None, host: int | None) -> None:
    """Tell a board what a served device knows, and set its NIC up if nobody has."""
    if not isinstance(target, OnBoard):
        if scenario or host is not None:
            raise InputError("a served device knows its fabric and its host; leave out --scenario and --host")
        return
    if host is None:
        if scenario or not target.hardware.was_enabled:
            why = "its place in the scenario" if scenario else "its addresses, for its NIC is not enabled"
            raise InputError(f"this board does not know {why}; say which host it is with --host")
        return
    if scenario:
        plan, ports = load_plan(fspath(scenario), whole=True), target.hardware.sizes["ports"]
        if host not in plan.network.present_hosts:
            raise InputError(f"--host {host}: that fabric has hosts 0 to {plan.network.hosts - 1}")
        if plan.network.planes > ports:
            raise InputError(f"--scenario: it has {plan.network.planes} planes, and this board {ports} ports")
        target.layout = Layout(describe_fabric(plan, host))
    if not target.hardware.was_enabled:
        target.set_up(host)


def find_peer(target: Target, text: str, mac: str | None) -> Peer:
    """A host's name or number, or an address."""
    layout = target.layout
    if named := re.fullmatch(r"(?:host)?([0-9]{1,4})", text):
        ip = (IPV4_BASE if layout and layout.ip == 4 else IPV6_BASE) + int(named[1]) + 1
    else:
        ip = parse_ip("PEER, unless it is a name such as host1,", text)
    host = int(ip) - int(IPV4_BASE if ip.version == 4 else IPV6_BASE) - 1
    if layout and (host == layout.host or not layout.has(host) or ip.version != layout.ip):
        raise InputError(
            f"{text} is no peer of host{layout.host}; name another of host0 to host{layout.hosts - 1}"
        )
    if not (layout or named or mac):
        raise InputError(f"a board does not look up the MAC address of {text}; give it with --peer-mac")
    next_hop = parse_mac("--peer-mac", mac) if mac else MAC_BASE + host + 1
    return Peer(f"host{host}" if layout or named else str(ip), ip, next_hop, host if layout else None)


class _Prober:
    def __init__(self, target: Target, peer: Peer) -> None:
        self._target, self._peer = target, peer
        self._own = target.hardware.read("address")
        self._random = Random(0)
        self._paths: dict[int, Path] = {}
        self.sent: Counter[Path] = Counter()
        self.round_trips_ns: dict[Path, int] = {}

    def test(self, paths: Sequence[Path], rounds: Sequence[int]) -> None:
        for count in rounds:
            if silent := [path for path in paths if path not in self.round_trips_ns]:
                for path in silent * count:
                    if path not in self.round_trips_ns:
                        self._send(path)
                        self._listen()
                self._target.await_answers()
                self._listen()

    def _send(self, path: Path) -> None:
        ev, peer = ev_fields(path.ev), self._peer
        context: Fields = {"ipv6": peer.ip.version == 6, "remote_ip": int(peer.ip), "remote_mac": peer.mac}
        if path.peer is None:
            context |= {"remote_ip": self._own["ipv6"], "remote_mac": self._own["mac"]}
        if path.ev.usids:
            # The peer answers on its own EV of this number or, if it has no QP to this host, by the hash.
            rows = self._target.hardware.evs_per_port
            ev["k"] = self.sent[path] % rows
            ev["entropy"] = draw_entropy(self._random) // rows * rows + ev["k"]
            context["encapsulation"] = Encapsulation.SRH if path.ev.srh_usids else Encapsulation.SRV6
        self._paths[self._target.probe(context, ev | {"port": path.port, "control_class": 1})] = path
        self.sent[path] += 1

    def _listen(self) -> None:
        for entry in self._target.events():
            ticks, probe_id = divmod(entry["immediate"], 1 << 16)
            if entry["event"] == Event.EV_PROBE_ANSWER and probe_id in self._paths:
                self.round_trips_ns.setdefault(self._paths[probe_id], ticks * TICK_NS)


def probe_peer(target: Target, peer: Peer) -> dict[str, Any]:
    layout, hardware = target.layout, target.hardware
    if layout and peer.host is not None:
        paths = layout.paths_to(peer.host)
    else:
        ports = range(hardware.sizes["ports"])
        paths = [path for port in ports for path in hashed_paths(port, _BLIND_ENTROPIES, peer.name)]
    overflows, packets = hardware.counter("cq_overflows"), hardware.counter("endpoint_packets")
    prober = _Prober(target, peer)
    # An adaptive switch may send a second probe another way, which would hide the first one's loss.
    prober.test(paths, ROUNDS[:1] if layout and layout.routing is Routing.ADAPTIVE else ROUNDS)
    silent = [path for path in paths if path not in prober.round_trips_ns]
    if layout:
        prober.test(list(dict.fromkeys(each for path in silent for each in layout.bounces(path))), ROUNDS)
    if silent and hardware.counter("cq_overflows") != overflows:
        raise InputError("answers were lost to a full event ring; have the program poll its events")
    if not prober.round_trips_ns and hardware.counter("endpoint_packets") != packets:
        raise InputError("the NIC gets answers and reports none; wait until its program has an event ring")
    answered = {path: path in prober.round_trips_ns for path in prober.sent}
    return {
        "peer": peer.name,
        "ok": not silent,
        "paths": [
            {
                "port": path.port,
                "ev": ev_text(path.ev),
                "links": None if path.maybe or not layout else list(path.links),
                "probes": prober.sent[path],
                "round_trip_ns": prober.round_trips_ns.get(path),
            }
            for path in paths
        ],
        **(diagnose(answered) if layout else {"faults": None, "candidates": None, "untested": None}),
    }


def diagnose(answered: Mapping[Path, bool]) -> dict[str, Any]:
    """A silent path has a fault among those of its links, and its peer, for which no answer vouches."""
    sound = {part for path, good in answered.items() if good for part in (*path.links, path.peer)}
    suspects = [
        [part for part in (*path.links, *path.maybe, path.peer) if part and part not in sound]
        for path, good in answered.items()
        if not good
    ]
    faults = _unique(group[0] for group in suspects if len(group) == 1)
    candidates: list[list[str]] = []
    for group in suspects:
        if group and not set(group) & set(faults):
            for earlier in candidates:
                # One fault explains more simply than two.
                if shared := [part for part in earlier if part in group]:
                    earlier[:] = shared
                    break
            else:
                candidates.append(list(group))
    named = {*faults, *(part for group in candidates for part in group)}
    untested = _unique(part for group in suspects for part in group if part not in named)
    return {"faults": faults, "candidates": candidates, "untested": untested}


def _unique(parts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(parts))


def verdict(found: dict[str, Any]) -> list[str]:
    paths = found["paths"]
    silent = sum(path["round_trip_ns"] is None for path in paths)
    kind = "paths" if all(path["links"] for path in paths) else "entropy values"
    lines = [f"{len(paths) - silent} of {len(paths)} {kind} to {found['peer']} answer."]
    if not silent:
        return [*lines, "No link is at fault."]
    if found["faults"] is None:
        return [*lines, "A board does not know the fabric's links; give them with --scenario and --host."]
    lines += [f"At fault: {link}" for link in found["faults"]]
    lines += [f"The answers cannot tell these apart: {', '.join(group)}" for group in found["candidates"]]
    if not found["faults"] and not found["candidates"]:
        lines.append("Every link has carried some probe, so the loss is random or on the answers' way back.")
    return lines + [f"Not tested: {', '.join(found['untested'])}"] * bool(found["untested"])
