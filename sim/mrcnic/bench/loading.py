"""The time and memory that it takes to load each format: `python -m mrcnic.bench.loading FLOWS...`."""

import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from mrcnic.scenario import load_plan

HOSTS = 16


def _pairs(flows: int) -> Iterator[tuple[int, int, int]]:
    return ((n, n % HOSTS, (n + 1 + n // HOSTS % (HOSTS - 1)) % HOSTS) for n in range(flows))


def _matrix(flows: int) -> Iterator[str]:
    yield f"Nodes {HOSTS}\nConnections {flows}\n"
    yield from (f"{src}->{dst} id {n + 1} start {n / 50} size 4096\n" for n, src, dst in _pairs(flows))


def _list(flows: int) -> Iterator[str]:
    yield f"{flows}\n"
    yield from (f"{src} {dst} 3 100 4096 {n * 2e-8:.8f}\n" for n, src, dst in _pairs(flows))


def _tables(flows: int) -> Iterator[str]:
    for n, src, dst in _pairs(flows):
        yield f"[[flow]]\nsrc = {src}\ndst = {dst}\nbytes = 4096\nstart_us = {n / 50}\n"


def _trace(flows: int) -> Iterator[str]:
    yield f"num_ranks {HOSTS}\n"
    for rank in range(HOSTS):
        yield f"rank {rank} {{\nr0: calc 100\n"
        for n in range(1, flows // HOSTS + 1):
            yield f"s{n}: send 4096b to {(rank + 1) % HOSTS} tag {n}\ns{n} requires r{n - 1}\n"
            yield f"r{n}: recv 4096b from {(rank - 1) % HOSTS} tag {n}\nr{n} irequires s{n}\n"
        yield "}\n"


def _arrivals(flows: int) -> Iterator[str]:
    yield f'[workload]\nkind = "poisson"\nbytes = 4000\nduration_us = {flows / 25}\n'


def _collective(flows: int) -> Iterator[str]:
    yield f'[workload]\nkind = "ring-all-reduce"\niterations = {flows // (2 * HOSTS * (HOSTS - 1))}\n'


FILES: dict[str, Callable[[int], Iterator[str]]] = {
    "matrix.cm": _matrix,
    "list.txt": _list,
    "trace.goal": _trace,
    "tables.toml": _tables,
    "arrivals.toml": _arrivals,
    "collective.toml": _collective,
}


def _load(path: Path) -> tuple[int, float, float]:
    """The flows, the seconds of CPU, and the MiB by which the process's peak grew on Linux."""
    before_kib, began_s = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    flows = len(load_plan(path).flows)
    cpu_s = time.process_time() - began_s
    return flows, cpu_s, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before_kib) / 1024


def main(counts: list[int]) -> None:
    for name, lines in FILES.items():
        for count in counts:
            with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as process:
                with (path := Path(folder) / name).open("w") as file:
                    file.writelines(lines(count))
                flows, cpu_s, peak_mib = process.submit(_load, path).result()
            print(f"{name:<16} {flows:>9,} flows {cpu_s:7.2f} s {peak_mib:7.1f} MiB", flush=True)


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]])
