"""Which cases make up the quick and the long campaign, and running them on every core."""

import signal
import time
from collections import Counter
from itertools import count, cycle
from multiprocessing import Pool
from queue import SimpleQueue

from . import bins
from .benches import BENCHES
from .case import run_case
from .mix import SHORT_CASES, THEMES

QUICK_CASES = [
    *(("roce", number) for number in range(len(THEMES))),
    *(("planes", number) for number in (1, 5, 7, 9)),
    *(("ecp5", number) for number in (0, 3, 6)),
]
SPARE_CASES = [("roce", number) for number in range(len(THEMES), 5 * len(THEMES))]
"""Any change of timing changes what a case reaches, so the quick campaign goes on while a bin is empty."""
LONG_PACKETS = 10_000_000
SHARES = {
    "roce": 10,
    "planes": 4,
    "full": 2,
    "dry": 2,
    "uet": 3,
    "link": 2,
    "256": 2,
    "64": 1,
    "ecp5": 1,
    "scheduled": 1,
    "telemetry": 1,
}
"""Of the long cases. A packet costs less the wider the NIC is."""


def long_cases():
    """Each bench's themes, and then long cases without end."""
    yield from ((bench, number) for number in range(len(THEMES)) for bench in BENCHES)
    numbers = {bench: count(SHORT_CASES) for bench in SHARES}
    turns = sorted((turn / share, bench) for bench, share in SHARES.items() for turn in range(share))
    yield from ((bench, next(numbers[bench])) for _, bench in cycle(turns))


def run_quick():
    counts = Counter()
    for bench, number in QUICK_CASES + SPARE_CASES:
        if (bench, number) in SPARE_CASES and not bins.missed(counts, quick=True):
            break
        counts += run_case(BENCHES[bench], number)
    return counts


def run_long(record, packets, jobs, *, cases=None, progress=lambda record: None):
    """Add cases to the record until it has so many packets. The first failure is raised."""
    waiting = (case for case in cases or long_cases() if case not in record.done)
    results, running = SimpleQueue(), 0
    with Pool(jobs, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        while True:
            while running < jobs and bins.packets(record.counts) < packets and (case := next(waiting, None)):
                pool.apply_async(_timed, case, callback=results.put, error_callback=results.put)
                running += 1
            if not running:
                return
            result, running = results.get(), running - 1
            if isinstance(result, BaseException):
                raise result
            record.add(*result)
            progress(record)


def _timed(bench, number):
    began_s = time.process_time()
    counts = run_case(BENCHES[bench], number)
    return bench, number, counts, time.process_time() - began_s
