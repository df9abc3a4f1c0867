from random import Random

import pytest

from mrcnic.backends.model.scheduler import Scheduler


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
