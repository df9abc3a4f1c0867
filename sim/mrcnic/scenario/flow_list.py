"""ns-3's flow lists, as the simulators of HPCC and ConWeave read them."""

from decimal import Decimal
from pathlib import Path

from mrcnic.scenario import ns3
from mrcnic.scenario.limits import MAX_ENDLESS_BYTES, MAX_FLOWS, MAX_TIME_US
from mrcnic.scenario.matrix import Matrix
from mrcnic.scenario.plan import Flow
from mrcnic.scenario.text import Line
from mrcnic.scenario.traffic import Request, Traffic

_COLUMNS = {6: "source, destination, priority, port, bytes and start", 5: "the same without the port"}
_MAX_PORT = 0xFFFF


def is_flow_list(path: Path) -> bool:
    """Whether it begins with a lone count, or lacks only that, whatever its name."""
    return ns3.counts_of(path) in (1, *_COLUMNS)


def read_flow_list(path: Path) -> Matrix:
    """Each flow has a QP of its own in ns-3, so here it takes an idle one."""
    lines = ns3.lines_of(path)
    header = next(lines)
    if len(header.words) > 1:
        raise header.error("a list of flows begins with their number; add a line for it above this one")
    count = header.whole(0, "the number of flows", 1, MAX_FLOWS)
    requests: list[Request] = []
    columns = 0
    for line in ns3.items(lines, header, count, "flows"):
        if len(line.words) not in _COLUMNS:
            raise line.error(
                f"has {len(line.words)} columns; a flow is its {', or '.join(_COLUMNS.values())}"
            )
        if len(line.words) != (columns := columns or len(line.words)):
            raise line.error(
                f"has {len(line.words)} columns, and the flows above it {columns}; make them alike"
            )
        requests.append(Request(_flow(line, len(requests) + 1), str(line), takes_idle_qp=True))
    hosts = 1 + max(1, *(max(each.flow.src, each.flow.dst) for each in requests))
    traffic = Traffic(requests, notes=[*ns3.notes_on_the_rest(lines, count, "flows")])
    return Matrix(hosts, header, traffic, fits_any_fabric=True)


def _flow(line: Line, number: int) -> Flow:
    size, start = len(line.words) - 2, len(line.words) - 1
    if size == 4 and (
        line.whole(3, "the port", 0, MAX_ENDLESS_BYTES) > _MAX_PORT or _is_a_time(line.words[4])
    ):
        raise line.error(
            "this is the older form of ns3-rdma, with packets, a start and a stop, which is not read here;"
            f" write each flow's {_COLUMNS[6]}"
        )
    line.whole(2, "the priority", 0, 7)
    line.real(start, "the start, in seconds,", 0, MAX_TIME_US // 10**6)
    return Flow(
        id=number,
        src=line.whole(0, "the source", 0, ns3.MAX_NODES - 1),
        dst=line.whole(1, "the destination", 0, ns3.MAX_NODES - 1),
        bytes=line.whole(size, "the size in bytes", 0, MAX_ENDLESS_BYTES),
        start_ns=float(Decimal(line.words[start]).scaleb(9)),
    )


def _is_a_time(word: str) -> bool:
    """ns-3 could not read `2.0` as a size."""
    return "." in word and "e" not in word.lower()
