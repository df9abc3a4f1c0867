"""The NIC checker, on the trace of a second model that takes its inputs in a random order."""

import random
from dataclasses import replace
from functools import cache
from itertools import count, pairwise

import pytest
from amaranth.hdl import Fragment

from mrcnic.checks import Mismatch
from mrcnic.checks.lockstep.nic import NicChecker
from mrcnic.checks.lockstep.nic_states import PROTOCOL_STATE, ev_state
from mrcnic.checks.lockstep.taps import unpacker
from mrcnic_hw.abi.commands import RETRY_FOR_EVER, Op
from mrcnic_hw.abi.config import PROFILES
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.rings import Event, Status
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.nic import Nic
from mrcnic_model.lib.owner import Sampled
from mrcnic_model.running import RunningNic
from mrcnic_model.wire import Sack, decode, encode
from tests.model.nic.rig import CONFIG, QP, SINK, Host, assert_delivered, converse, hostile, wqe

BEAT, BURST_BYTES = CONFIG.data_bytes, 128


def layout(widths):
    """A negative width makes the field signed."""
    fields, offset = {}, 0
    for name, width in widths.items():
        fields[name] = offset, abs(width), width < 0
        offset += abs(width)
    return fields


def state(**widths):
    return layout({"row": 2} | {f"state.{name}": width for name, width in widths.items()})


OWNER = layout({"source": 4, "time": 32, "room": 2, "up": 2, "port": 1, "qp": 2})
LAYOUTS = {
    **{owner: OWNER for owner in RunningNic(CONFIG).owners if owner.rstrip("01") in (*SOURCES, "cc_nscc")},
    **{
        lane: layout({"overrun": 1, "no_buffer": 1, "crowded": 1, "time": 32})
        for lane in ("receive0", "receive1")
    },
    "registers": layout({"address": 30, "data": 32}),
    "inbox": layout({"room": 1}),
    "health": layout({"qp": 2, "ev": 4, "penalty": 4, "bad": 1, "denied": 1, "doubt": 2}),
    "requester_state": state(next_psn=24, inflight=-26, listed=1, mpr=6),
    "cc_nscc_state": state(cwnd=24, fast=1),
    "paths_state": state(lfsr=16, peer_ports=2),
    "responder_state": state(cack_psn=24, ooo_count=11),
    "completions_state": state(produced=16, armed=1, broken=1),
}


def pack(tap, values):
    return sum(values.get(name, 0) % (1 << width) << at for name, (at, width, _) in LAYOUTS[tap].items())


def shown(tap, row):
    return pack(tap, {name: getattr(row, name.removeprefix("state.")) for name in LAYOUTS[tap]})


class TracedNic(RunningNic):
    """Stands where the RTL would. `trace` lists the calls for the checker, each without its cycle."""

    def __init__(self, seed):
        super().__init__(CONFIG)
        self.trace, self.rng = [], random.Random(seed)
        self.fetcher.timers = None

    def write_register(self, address, value):
        self.trace.append(("tap", "registers", pack("registers", {"address": address, "data": value})))
        super().write_register(address, value)

    def receive(self, port, frame):
        self.trace.append(("frame_in", port, frame))
        super().receive(port, frame)

    def transmit(self, port, tick):
        lane = self.transmitters[port]
        if lane.ready:
            self.step(lane, lane.ready, tick)
        if not lane.frames:
            return None
        start = pack(f"outlet{port}", {"source": SOURCES["outlet"].index("start"), "up": 1})
        self.trace += [("tap", f"outlet{port}", start), ("frame_out", port, lane.frames[0][1])]
        return lane.frames.popleft()[1]

    @property
    def wake_tick(self):
        wait = self.owners["requester"].qps[QP].ticks_until_visit(self.tick)
        return None if wait is None else self.tick + wait

    def run(self, tick):
        self.tick = tick
        if self.wake_tick == tick:
            self.owners["requester"].inputs["timer"][0].append(QP)
        if self.owners["endpoint"].is_news(self.links_up):
            self.owners["endpoint"].inputs["carrier"][0].append(None)
            self.step(self.owners["endpoint"], "carrier", tick)
        while choices := self.choices():
            self.step(*self.rng.choice(choices), tick)

    def choices(self):
        return [
            (owner, source)
            for owner in self.owners.values()
            for source, (queue, _) in owner.inputs.items()
            if queue
            and (owner not in self.transmitters or source == "command")
            and (owner is not self.owners["ledger"] or self.owners["ledger"].ready)
        ]

    def step(self, owner, source, tick):
        source, port = ("lane", int(source[-1])) if source.startswith("lane") else (source, 0)
        seen = {"time": tick, "room": self.rng.choice([0] + [1, 2, 3] * 5), "up": self.links_up, "port": port}
        if owner.name in ("inbox", "receive0", "receive1"):
            seen |= {"room": 1, "crowded": self.rng.randrange(2)}
        row = owner.step(source, Sampled(**seen))
        taken = seen | {"source": owner.sources.index(source), "qp": QP}
        self.trace.append(("tap", owner.name, pack(owner.name, taken)))
        if row and (tap := f"{owner.name}_state") in LAYOUTS:
            self.trace.append(("tap", tap, shown(tap, row)))
        while self.owners["paths"].written:
            qp, ev, health = self.owners["paths"].written.popleft()
            self.trace.append(("tap", "health", pack("health", {"qp": qp, "ev": ev, **health._asdict()})))


class TracedHost(Host):
    def serve(self, access):
        reading, end = access.data is None, access.address + access.length
        super().serve(access)
        start, end = (access.address // BEAT * BEAT, end + -end % BEAT) if reading else (access.address, end)
        cuts = [start, *range(start // BURST_BYTES * BURST_BYTES + BURST_BYTES, end, BURST_BYTES), end]
        for at, until in pairwise(cuts):
            data = self.memory[at:until] if reading else access.data[at - start : until - start]
            call = "memory_read" if reading else "memory_write"
            self.nic.trace.append((call, access.master, at, bytes(data), access.error and at == start))


def condemning(wire):
    """Every third SACK says that its path is bad. Losses alone retire no EV in so short a run."""
    turns = count(1)

    def carry(frame):
        packet = decode(frame)
        if isinstance(packet.body, Sack) and next(turns) % 3 == 0:
            packet.body.m = 2
            frame = encode(packet)
        return wire(frame)

    return carry


@cache
def traced_run(seed=0, refused=range(0)):
    """Traffic both ways over a bad wire. Return the first host."""
    options = {"probe_ticks": 150, "path_probe_ticks": 50, "retry_exponential": RETRY_FOR_EVER}
    options |= {"dynamic_mpr": 1, "service_time": 1, "flow_control": 1}
    a, b = TracedHost(1, nic=TracedNic(seed), **options), Host(2, **options)
    a.refused = refused
    a.ev_command(Op.DENY_EV, 2, denied=1)
    b.ev_command(Op.PROBE_EV, 0)
    for host, up in ((a, 0b10), (b, 0b01), (a, 0b11), (b, 0b11)):
        host.nic.links_up = up
        converse(a, b)
    for sender, receiver in ((a, b), (b, a)):
        receiver.post_receives(12)
        sender.post(*(wqe(701, 701 * n, immediate=n) for n in range(12)))
    loss = 0 if refused else 0.1  # A lost NAK would leave the peer retrying for ever.
    converse(a, b, condemning(hostile(seed, loss=loss, trim=0.1, duplicate=0.1, mark=0.2, jitter_ticks=50)))
    if not refused:
        assert_delivered(a, b, 12 * 701)
        assert_delivered(b, a, 12 * 701)
    return a


def check(trace, layouts=LAYOUTS):
    checker = NicChecker("host0", CONFIG, layouts)
    for cycle, (method, *arguments) in enumerate(trace):
        getattr(checker, method)(cycle, *arguments)
    checker.finish()
    return checker


def find(*prefix, last=False):
    """A copy of the usual trace, and the place of the first or last call that starts so."""
    trace = list(traced_run().nic.trace)
    places = [at for at, call in enumerate(trace) if call[: len(prefix)] == prefix]
    return trace, places[-1 if last else 0]


def mismatch(trace, layouts=LAYOUTS):
    with pytest.raises(Mismatch) as caught:
        check(trace, layouts)
    return caught.value


@pytest.mark.parametrize("seed", range(5))
def test_any_order_of_inputs_delivers_the_data_and_passes(seed):
    host = traced_run(seed)
    assert host.statuses() == [Status.OK] * 24
    assert host.counts().keys() >= {"evs_retired", "endpoint_packets"}
    assert {event for event, _, _ in host.events} >= {Event.PORTS, Event.PEER_PORTS, Event.EV_BAD}
    inputs = [
        call for call in host.nic.trace if call[0] == "tap" and not call[1].endswith(("_state", "health"))
    ]
    assert check(host.nic.trace).events == len(inputs)


def test_most_of_those_orders_find_a_lane_without_room_for_a_reply():
    assert sum("replies_dropped" in traced_run(seed).counts() for seed in range(5)) >= 3


def test_an_error_on_one_burst_spoils_its_packet():
    host = traced_run(refused=range(SINK, SINK + 1))
    assert host.counts()["write_errors"] == 1
    check(host.nic.trace)


@pytest.mark.parametrize(
    ("tap", "field", "named"),
    [
        ("requester_state", "state.inflight", "requester.inflight"),
        ("cc_nscc_state", "state.cwnd", "cc_nscc.cwnd"),
        ("cc_nscc_state", "state.fast", "cc_nscc.fast"),
        ("paths_state", "state.peer_ports", "paths.peer_ports"),
        ("responder_state", "state.cack_psn", "responder.cack_psn"),
        ("responder_state", "row", "responder.row"),
        ("completions_state", "state.produced", "completions.produced of CQ {row}"),
    ],
)
def test_a_wrong_state_is_named(tap, field, named):
    trace, at = find("tap", tap, last=True)
    named = named.format(row=trace[at][2] & 3)
    trace[at] = "tap", tap, trace[at][2] ^ 1 << LAYOUTS[tap][field][0]
    found = mismatch(trace)
    assert (found.node, found.cycle, found.field) == ("host0", at, named)
    assert (found.rtl ^ found.model, found.qp) == (1, None if "CQ" in named else QP)
    owner = tap.removesuffix("_state")
    ((cycle, cause),) = found.causes
    assert cycle == at - 1 and cause.startswith(f"{owner} took `")
    own = [cycle for cycle, what in found.before if what.startswith(owner)]
    assert own and own == [n for n in range(at - 1) if trace[n][:2] == ("tap", owner)][-len(own) :]


@pytest.mark.parametrize(
    ("flag", "named"), [("bad", "ASSUMED_BAD"), ("denied", "DENIED"), ("penalty", "SKIP")]
)
def test_a_wrong_state_of_an_ev_is_named(flag, named):
    trace, unpack = list(traced_run().nic.trace), unpacker(LAYOUTS["health"])
    written = ((at, unpack(call[2])) for at, call in enumerate(trace) if call[:2] == ("tap", "health"))
    at, good = next((at, health) for at, health in written if ev_state(**health) == "GOOD")
    trace[at] = "tap", "health", pack("health", good | {flag: 1})
    found = mismatch(trace)
    assert (found.cycle, found.qp, found.rtl[2], found.model[2]) == (at, QP, named, "GOOD")


def test_an_implementation_may_keep_whatever_else_it_likes():
    """The model has a `listed` of its own, and no `stage`."""
    wider = state(next_psn=24, inflight=-26, listed=1, mpr=6, stage=3)
    private = 1 << wider["state.listed"][0] | 5 << wider["state.stage"][0]
    trace = [
        (*call[:2], call[2] ^ private) if call[:2] == ("tap", "requester_state") else call
        for call in traced_run().nic.trace
    ]
    trace.insert(0, ("tap", "fetcher_state", 1))
    assert check(trace, LAYOUTS | {"requester_state": wider, "fetcher_state": state(listed=1)}).events


def test_the_rtl_shows_every_field_that_is_compared():
    """Otherwise a new name would end a comparison unnoticed."""
    nic = Nic(replace(PROFILES["ecp5"], roce=1, uet=1, controllers=("nscc", "dcqcn", "rccc")))
    Fragment.get(nic, None)
    rows = [tap.data.shape()["state"].shape for name, tap in nic.taps.items() if name.endswith("_state")]
    assert PROTOCOL_STATE - {field for row in rows for field in row.members} == set()


def test_a_wrong_header_field_is_named():
    trace, at = find("frame_out", 0)
    packet = decode(trace[at][2])
    packet.bth.psn += 1
    trace[at] = "frame_out", 0, encode(packet)
    found = mismatch(trace)
    assert (found.field, found.rtl - found.model, found.qp) == ("psn of the frame on port 0", 1, QP)
    ((cycle, cause),) = found.causes
    assert trace[cycle][:2] == ("tap", "transmit0") and cause.startswith("transmit0 took `")


def test_a_wrong_write_is_traced_to_its_packet():
    trace, at = find("memory_write", 0)
    _, master, address, data, error = trace[at]
    trace[at] = "memory_write", master, address + 1, data, error
    ((_, cause),) = mismatch(trace).causes
    assert cause.startswith("responder took `request`") and f"bus_address={address:#x}" in cause


def test_every_input_can_be_put_into_words():
    checker, told = NicChecker("host0", CONFIG, LAYOUTS), set()
    for cycle, (method, *arguments) in enumerate(traced_run().nic.trace[:1200]):
        getattr(checker, method)(cycle, *arguments)
        if cycle % 3 == 0:
            told |= {what for _, what in checker.mismatch("nothing", 0, 1).before}
    assert len({what.partition(":")[0] for what in told}) > 25
    assert max(map(len, told)) < 500 and not [what for what in told if " object at " in what]


@pytest.mark.parametrize(
    ("call", "master", "change", "named"),
    [
        ("memory_write", 0, lambda at, data: (at, bytes([data[0] ^ 1]) + data[1:]), "lane0 write data at"),
        ("memory_write", 0, lambda at, data: (at + 1, data), "lane0 write address"),
        ("memory_write", None, lambda at, data: (at, bytes(len(data))), "ring write data at"),
        ("memory_write", None, lambda at, data: (at, data + b"\0"), "ring write length"),
        ("memory_read", 1, lambda at, data: (at + BEAT, data), "lane1 read address"),
        ("memory_read", 1, lambda at, data: (at, data + bytes(1024)), "lane1 read length"),
    ],
)
def test_a_wrong_burst_is_named(call, master, change, named):
    trace, at = find(call, master)
    qp = 0 if master is None else QP  # The first entry is an event.
    trace[at] = call, master, *change(*trace[at][2:4]), False
    found = mismatch(trace)
    assert (found.cycle, found.field[: len(named)], found.qp) == (at, named, qp)


LAST_CALLS = [
    ("frame_out", 0),
    ("memory_write", None),
    ("tap", "health"),
    ("tap", "responder_state"),
]


@pytest.mark.parametrize(
    "call",
    [
        *LAST_CALLS,
        ("tap", "ledger"),
        ("tap", "inbox"),
        ("tap", "endpoint"),
        ("tap", "receive1"),
        ("memory_read", 0),
    ],
)
def test_something_that_the_model_has_no_cause_for_is_a_mismatch(call):
    trace, at = find(*call)
    found = mismatch([*trace, trace[at]])
    assert (found.cycle, found.model) in ((len(trace), None), (len(trace), "empty"))


@pytest.mark.parametrize("call", LAST_CALLS)
def test_something_that_the_rtl_left_out_shows_at_the_end(call):
    trace, at = find(*call, last=True)
    del trace[at]
    assert mismatch(trace).field == "work left at the end"


def test_a_block_that_is_not_back_shows_at_the_end():
    checker = NicChecker(
        "nic", CONFIG, {"registers": LAYOUTS["registers"], "responder_pool": layout({"free": 17})}
    )
    checker.finish()
    checker.tap(1, "responder_pool", CONFIG.receive_blocks - 1)
    with pytest.raises(Mismatch, match="the free blocks of responder"):
        checker.finish()
    checker.pools["responder"].take(QP)
    checker.finish()
    for address, data in NIC_REGISTERS["control"].writes(enabled=1):
        checker.tap(2, "registers", pack("registers", {"address": address, "data": data}))
    with pytest.raises(Mismatch, match=f"1 x block of responder for QP {QP}"):
        checker.finish()


def source_of(call):
    return SOURCES[call[1]][call[2] & 0xF]


def test_a_change_of_carrier_is_reported_once():
    trace = list(traced_run().nic.trace)
    at = next(
        at
        for at, call in enumerate(trace)
        if call[:2] == ("tap", "endpoint") and source_of(call) == "carrier"
    )
    found = mismatch([*trace[: at + 1], *trace[at:]])
    assert (found.cycle, found.field) == (at + 1, "the carrier input of endpoint")


@pytest.mark.parametrize(
    ("tap", "field", "named"),
    [
        ("inbox", "room", "the packet input of endpoint"),
        ("receive0", "crowded", "rcv_cwnd_pen of the frame"),
        ("receive0", "time", "tx_timestamp of the frame"),
    ],
)
def test_what_the_rtl_sampled_decides(tap, field, named):
    flipped = 1 << LAYOUTS[tap][field][0]
    trace = [
        (*call[:2], call[2] ^ flipped) if call[:2] == ("tap", tap) else call
        for call in traced_run().nic.trace
    ]
    assert mismatch(trace).field.startswith(named)


def test_an_ignored_frame_and_an_ignored_timer_show_at_the_end():
    trace, at = find("frame_in", 0)
    assert "1 x frame for receive0" in mismatch([*trace, trace[at]]).model
    trace, at = find("memory_read", 0)
    assert "the timer of QP 3" in mismatch(trace[:at]).model


@pytest.mark.parametrize(
    ("call", "waiting"), [("memory_write", "the memory's write response"), ("memory_read", "its payload")]
)
def test_nothing_may_be_taken_before_the_memory_has_answered(call, waiting):
    trace = [each for each in traced_run().nic.trace if each[:2] != (call, 0)]
    assert mismatch(trace).model == f"waiting for {waiting}"


def test_a_tap_that_the_model_lacks_is_refused():
    with pytest.raises(ValueError, match="no such owner"):
        NicChecker("host0", CONFIG, {"oracle": OWNER})
