"""Chooses each packet's port and entropy value, and judges each path by what it carries (MRC 9.3)."""

from collections import deque
from collections.abc import Callable
from functools import partial

from mrcnic_hw.abi.commands import Balancer, Op
from mrcnic_hw.abi.rings import Event
from mrcnic_model.lib.owner import Owner, Queue, Sampled, Shared
from mrcnic_model.lib.pool import Pool
from mrcnic_model.lib.routes import Routes
from mrcnic_model.lib.serial import STAMP_MASK, before
from mrcnic_model.lib.settings import QpTable
from mrcnic_model.messages import Command, Feedback, Notice, Request

from .path_state import Health, PathState, UsedEvs

MAX_PENALTY = 15
_PENALTIES = {Feedback.MARKED: 1, Feedback.MARKED_AGAIN: 1, Feedback.TRIMMED: 4}
_LAST_DOUBT = 3
_MOST_PASSED_OVER = 8
_PROBE_COUNT_MASK = 127
_AGE_LOG, _AGE_MASK = 10, 15


class Paths(Owner):
    KIND = "paths"

    def __init__(self, shared: Shared, packets: list[Queue], events: Queue) -> None:
        """A packet goes to the first of `packets`, or to the last if its QP's contexts open in band."""
        super().__init__(shared)
        self.qps = QpTable(partial(PathState, config=shared.config))
        self.written: deque[tuple[int, int, Health]] = deque(maxlen=2)
        """The QP, the EV and the health of the last writes. One input makes at most two."""
        self.watch: Callable[[int, Health, Health], None] = lambda qp, old, new: None
        """Is told of each health that is written."""
        self._ports, self._mpr = shared.config.ports, shared.config.mpr
        self._evs_per_port = shared.config.evs_per_port
        self.pool = Pool(shared.config.path_blocks)
        self._reserve = self.pool.blocks // 4 * shared.config.shares_path_blocks
        """Only a loss may take these last blocks."""
        self.refused = False
        """A QP has been refused a block since `visit_a_holder`."""
        self._visited_at: int | None = None
        self._routes = Routes(shared.config)
        self._routed_ports: dict[int, int] = {}
        self._used = UsedEvs(2 * shared.config.mpr)
        self._packets, self._events, self._banded = packets, events, shared.banded

    def on_command(self, command: Command, _: Sampled) -> PathState:
        argument = command.argument
        if command.op is Op.SET_QP:
            self.pool.hold(command.index, 0)
            if not argument.enabled:
                self._routed_ports.pop(command.index, None)
            return self.qps.load(command.index, argument)
        state = self.qps[command.index]
        ev = argument.port * self._evs_per_port + argument.k % self._evs_per_port
        routed = self._routed_ports.get(state.row, 0)
        if command.op in (Op.SET_EV, Op.SET_ROUTE):
            self._routes.store(command.op, command.index, argument)
            self._routed_ports[state.row] = routed | (command.op is Op.SET_ROUTE) << argument.port
        elif command.op is Op.QUERY_EV:
            route = self._routes.route(state.row, argument.port)
            whole = {"peer_ports": state.peer_ports, "active_evs": sum(state.active)}
            if routed >> argument.port & 1:
                whole |= {"routed": 1, "row": route.row, "rows_log": route.rows_log}
            self._shared.ev_report = state.health(ev)._asdict() | whole
        elif state.owns(ev):
            self._write(state, ev, state.health(ev)._replace(denied=bool(argument.denied)))
        return state

    def on_peer(self, message: tuple[int, int], _: Sampled) -> PathState:
        qp, ports = message
        state = self.qps[qp]
        state.peer_ports = ports
        return state

    # Blocks

    def may_hold(self, qp: int) -> bool:
        return bool(self.qps[qp].context.enabled)

    def _claim_block(self, state: PathState, sampled: Sampled, *, loss: bool) -> None:
        if not (loss and state.has_block):
            state.heard_at = sampled.time >> _AGE_LOG
        if state.has_block:
            return
        if self.pool.free > (0 if loss else self._reserve):
            self.pool.take(state.row)
            state.has_block = True
        else:
            self.refused = True
            self.pool.refusals += 1

    def on_timer(self, qp: int, sampled: Sampled) -> PathState:
        state = self.qps[qp]
        if state.has_block and (sampled.time >> _AGE_LOG) - state.heard_at & _AGE_MASK > 1:
            self.pool.give(qp)
            state.forget()
        return state

    def visit_a_holder(self, sampled: Sampled) -> None:
        """What follows a refusal, at most once a tick, in a NIC that runs by itself. They take turns."""
        self.refused, held = False, self.pool.held
        if held and sampled.time != self._visited_at:
            self._visited_at, qp = sampled.time, next(iter(held))
            held[qp] = held.pop(qp)
            self.on_timer(qp, sampled)

    # Health

    def on_feedback(self, message: tuple[int, int, Feedback], sampled: Sampled) -> PathState:
        qp, subject, feedback = message
        state, lost = self.qps[qp], feedback in (Feedback.LOST, Feedback.CONDEMNED)
        if state.epoch is None:
            return state
        self._claim_block(state, sampled, loss=lost)
        if feedback in (Feedback.ANSWERED, Feedback.ANSWERED_MARKED):
            if state.owns(subject):
                self._revive(state, subject, marked=feedback is Feedback.ANSWERED_MARKED)
        elif before(subject, state.next_psn, 2 * self._mpr - 1):
            ev = self._used.get(state.row, subject)
            if feedback is Feedback.GOOD:
                state.proven, state.has_proven = ev, True
                state.recycle(ev)
            elif feedback is Feedback.MARKED_AGAIN and state.recycling:
                state.recycle(ev)
            elif lost:
                self._doubt(state, ev, condemned=feedback is Feedback.CONDEMNED)
            elif state.has_block and (feedback is not Feedback.MARKED or not state.recycling):
                health = state.health(ev)
                penalty = min(health.penalty + _PENALTIES[feedback], MAX_PENALTY)
                self._write(state, ev, health._replace(penalty=penalty))
        return state

    def on_arrived(self, message: tuple[int, int, int], sampled: Sampled) -> PathState:
        qp, epoch, psn = message
        state, mpr = self.qps[qp], self._mpr
        if epoch == state.epoch:
            self._claim_block(state, sampled, loss=False)
            if before(psn, state.next_psn, 2 * mpr - 1):
                state.recycle(self._used.get(state.row, psn))
        return state

    def _doubt(self, state: PathState, ev: int, *, condemned: bool) -> None:
        health, context = state.health(ev)._replace(penalty=MAX_PENALTY), state.context
        state.recycle_head = state.recycle_tail
        spared = state.has_block and context.path_probe_ticks and sum(state.active) > context.min_active_evs
        if health.active and spared:
            health = health._replace(doubt=1)
        elif not health.doubt:
            # It cannot be spared, so at least it must not be a favourite.
            state.has_proven &= state.proven != ev
            state.remembered = state.reused = 0
        if condemned and health.doubt:
            health = self._retire(state, ev, health)
        if state.has_block:
            self._write(state, ev, health)

    def _retire(self, state: PathState, ev: int, health: Health) -> Health:
        if not health.bad:
            self._counters["evs_retired"] += 1
            self._events.append(Notice(Event.EV_BAD, state.row, ev))
        return health._replace(bad=True, doubt=_LAST_DOUBT)

    def _revive(self, state: PathState, ev: int, *, marked: bool) -> None:
        state.peer_ports |= 1 << ev // self._evs_per_port
        state.proven, state.has_proven = ev, True
        if not marked:
            state.recycle(ev)
        if (health := state.health(ev)).doubt:
            self._write(state, ev, health._replace(penalty=int(marked), bad=False, doubt=0))
        if health.bad:
            self._counters["evs_revived"] += 1
            self._events.append(Notice(Event.EV_GOOD, state.row, ev))

    def _write(self, state: PathState, ev: int, health: Health) -> None:
        self.watch(state.row, state.health(ev), health)
        state.set_health(ev, health)
        self.written.append((state.row, ev, health))

    # Choice

    def is_stale(self, request: Request) -> bool:
        return request.epoch != self.qps[request.qp].epoch

    def on_packet(self, request: Request, sampled: Sampled) -> PathState:
        state = self.qps[request.qp]
        if request.epoch != state.epoch:
            self._counters["tx_stale"] += 1
            return state
        candidates = state.ports
        if candidates & candidates - 1:
            for wanted in [
                sampled.up,
                state.peer_ports,
                state.active_ports,
                ~sampled.overfilled,
                sampled.room,
            ]:
                candidates = candidates & wanted or candidates
        avoided = self._used.get(state.row, request.psn) if request.rtx else None

        probe = request.probe_id is not None
        ev, explores = state.take_known_good(probe=probe, draws_answer=request.ack_request)
        # While paths are dying, one that has trimmed a packet is better than one that is untried.
        shunned = ev == avoided and not state.doubted_evs
        if ev is None or shunned or not self._may_use(state, ev, candidates):
            ev = self._pick(state, self._next_port(state, candidates), avoided)
        if probe:
            request.probe_id = self._probe_id(state, ev)
        else:
            self._used.set(state.row, request.psn, ev)
            if not request.rtx:
                state.next_psn = (request.psn + 1) % (2 * self._mpr)
        self._send(state, request, ev)
        state.next_port = (request.port + 1) % self._ports
        if not explores:
            self._probe_a_path(state, sampled, paced=request.paced)
        elif state.is_active(ev := state.walk(self._next_port(state, candidates))):
            self._send_probe(state, ev)
        return state

    def _may_use(self, state: PathState, ev: int, candidates: int) -> bool:
        return state.is_active(ev) and bool(candidates >> ev // self._evs_per_port & 1)

    def _next_port(self, state: PathState, candidates: int) -> int:
        ports = self._ports
        for turn in range(state.next_port, state.next_port + ports):
            if candidates >> turn % ports & 1:
                return turn % ports
        return state.next_port

    def _pick(self, state: PathState, port: int, avoided: int | None) -> int:
        lowered = False
        for _ in range(_MOST_PASSED_OVER):
            ev = state.walk(port)
            health = state.health(ev)
            skipped = health.penalty > 0 and state.context.balancer != Balancer.OBLIVIOUS
            if ev != avoided and not skipped:
                return ev
            if skipped and not lowered:
                self._write(state, ev, health._replace(penalty=health.penalty - 1))
                lowered = True
        return state.walk(port)

    def _probe_a_path(self, state: PathState, sampled: Sampled, *, paced: bool) -> None:
        """One step of a round over the EVs, which probes each that is out of use."""
        usable = state.ports & sampled.up
        unreached = usable & ~state.peer_ports
        if not (state.doubted_evs or unreached):
            return
        period, now = state.context.path_probe_ticks, sampled.time & STAMP_MASK
        if not period or (state.cursor == 0 and now - state.probed_at & STAMP_MASK < period):
            return
        ev = state.take_cursor(usable if state.doubted_evs else unreached)
        health, port_bit = state.health(ev), 1 << ev // self._evs_per_port
        state.probed_at = now
        if usable & port_bit and not health.denied and (health.doubt or unreached & port_bit):
            self._send_probe(state, ev)
            if health.doubt == _LAST_DOUBT and not paced and not health.bad:
                self._write(state, ev, self._retire(state, ev, health))
            elif 0 < health.doubt < _LAST_DOUBT and not paced:
                self._write(state, ev, health._replace(doubt=health.doubt + 1))

    def _send_probe(self, state: PathState, ev: int) -> None:
        probe = Request(state.row, state.context.epoch, 0, probe_id=self._probe_id(state, ev) | 1)
        self._send(state, probe, ev)
        self._counters["path_probes"] += 1

    def _probe_id(self, state: PathState, ev: int) -> int:
        number, state.probes = state.probes, state.probes + 1 & _PROBE_COUNT_MASK
        return number << 9 | ev << 1

    def _send(self, state: PathState, request: Request, ev: int) -> None:
        request.port = ev // self._evs_per_port
        if state.explicit_evs:
            request.entropy = self._routes.row(state.row, request.port, ev).entropy
        else:
            request.entropy = state.entropy ^ ev
        self._packets[-1 if self._banded and state.context.transport in self._banded else 0].append(request)
