from random import Random

import pytest

from mrcnic.backends.model.scheduler import ANYWHERE, Event, Scheduler

LEAD_NS = 40


@pytest.mark.parametrize("ports", [1, 500, 50_000])
def test_events_run_by_time_and_then_in_the_order_given_however_the_run_is_cut_up(ports):
    random, scheduler, given, ran = Random(1), Scheduler(ports), [], []

    def add():
        given.append((scheduler.now_ns + random.choice([0, 0.5, 1, 7, 8, 9, 64, 1000]), len(given)))
        scheduler.at(given[-1][0], happen, given[-1][1])

    def happen(number):
        ran.append((scheduler.now_ns, number))
        if random.random() < 0.9:
            add()

    for _ in range(300):
        add()
        until_ns = scheduler.now_ns + random.choice([0, 1, 8, 500])
        scheduler.run(until_ns)
        assert ran == sorted(event for event in given if event[0] <= until_ns)
        assert scheduler.moving == (len(ran) < len(given))
    assert len(ran) > 1000


class Hop(Event):
    """Stirs its node's state, tells the log in its turn, and moves on. Times are whole, so many are equal."""

    def __init__(self, scheduler, states, log, name):
        self.scheduler, self.states, self.log, self.name = scheduler, states, log, name

    def happen(self):
        scheduler, states = self.scheduler, self.states
        for node in range(len(states)) if self.node == ANYWHERE else [self.node]:
            state = states[node] = (states[node] * 1_000_003 + self.name) % 2_147_483_647
        scheduler.in_turn(self.log.append, (scheduler.now_ns, self.name, state))
        node, wait_ns = self.node, state % 5
        if node == ANYWHERE or state % 3 == 0:
            node, wait_ns = state % len(states) if state % 101 else ANYWHERE, LEAD_NS + wait_ns
        scheduler.post(scheduler.now_ns + wait_ns, node, Hop(scheduler, states, self.log, self.name))


@pytest.mark.parametrize("ports", [100, 50_000])
def test_nodes_that_run_ahead_change_neither_the_order_nor_any_state(ports):
    def course(lead_ns):
        scheduler, states, log = Scheduler(ports), [0] * 5, []
        nodes = [scheduler.add_node() for _ in states]
        for name in range(30):
            scheduler.post(name % 2, nodes[name % 5], Hop(scheduler, states, log, name))
        for until_ns in (7, 100, 101, 333, 2000):
            scheduler.run(until_ns, lead_ns=lead_ns)
            log.append((scheduler.now_ns, scheduler.scheduled, *states))
        return log, scheduler.ran_ahead

    (plain, none), (ahead, some) = course(0), course(LEAD_NS)
    assert ahead == plain and none == 0 and some > len(plain) / 2
    assert course(2 * LEAD_NS)[0] != plain
