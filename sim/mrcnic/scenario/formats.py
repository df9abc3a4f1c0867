"""Files of other tools that are not read here, known by their first bytes or their names."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from mrcnic.errors import InputError

_HEAD_BYTES = 4096
_READ = "give a TOML scenario, an htsim matrix or a GOAL trace"


class _Format(NamedTuple):
    name: str
    remedy: str = _READ
    start: bytes | None = None
    """A pattern of how it begins."""
    suffixes: tuple[str, ...] = ()
    read_as: str | None = None
    """The suffix under which it is read after all."""


_FORMATS = (
    _Format(
        "a LogGOPSim binary schedule",
        "give the .goal file that txt2bin made it from",
        rb"(?:\x7f\x10|\x26\x09)\0{6}",
        (".bin",),
    ),
    _Format(
        "a packet capture",
        "`mrcnic decode` prints its frames, and `mrcnic replay` plays them into a NIC",
        rb"(?:\xd4\xc3|\x4d\x3c)\xb2\xa1|\xa1\xb2(?:\xc3\xd4|\x3c\x4d)|\n\r\r\n.{4}(?:\x4d\x3c|\x1a\x2b)",
        (".pcap", ".pcapng", ".cap", ".pcap.gz"),
    ),
    _Format(
        "a spreadsheet", "save it as plain text", rb"PK\x03\x04.*(?:Content_Types|spreadsheet|xl/)", (".xls",)
    ),
    _Format(
        "a compressed file", "unpack it first", rb"\x1f\x8b|PK\x03\x04|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh\d1AY"
    ),
    _Format("a Chakra execution trace", "convert it to GOAL", suffixes=(".et",)),
    _Format(
        "an Nsight Systems report",
        "ATLAHS converts it to GOAL",
        suffixes=(".nsys-rep", ".qdrep"),
    ),
    _Format("an SQLite database", "ATLAHS converts those of Nsight Systems to GOAL", rb"SQLite format 3\0"),
    _Format("a liballprof MPI trace", "Schedgen converts it to GOAL", rb"(?:#[^\n]*\n|\s)*MPI_Init\w*:"),
    _Format(
        "an ASTRA-sim or SimAI workload",
        "write its collectives as [[job]] tables, or convert it to GOAL",
        rb"\s*(?:DATA|MODEL|MICRO|HYBRID_\w+|DISTRIBUTED_INFERENCE)\b[^\n=]*\n\s*\d+\s",
    ),
    _Format(
        "an ASTRA-sim configuration",
        "describe the fabric in a scenario's [fabric] table",
        rb""".*(?:"scheduling-policy"|"topology-name"|"logical-dims"|\bnpus_count)\s*:""",
    ),
    _Format(
        "a GOAL trace under another name",
        "end its name in .goal",
        rb"(?:\s|//[^\n]*\n)*num_ranks\s",
        read_as=".goal",
    ),
    _Format("the results of a run", "`mrcnic compare` reads those", rb'\{\s*"format": \d+,\s*"name"'),
    _Format("JSON", start=rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{\s*"', suffixes=(".json", ".jsonl")),
    _Format("YAML", suffixes=(".yaml", ".yml")),
    _Format("XML", start=rb"\s*<[?\w]", suffixes=(".xml",)),
)


@contextmanager
def naming_formats(*paths: Path | str | None) -> Iterator[None]:
    """If one of the files is refused, and is of a format that has a name, say that instead."""
    try:
        yield
    except InputError as error:
        for path in (Path(each) for each in paths if each is not None):
            is_refused = str(error).startswith((f"{path}:", f"{path},"))
            if is_refused and (found := _format_of(path)) and path.suffix.lower() != found.read_as:
                raise InputError(
                    f"{path}: this is {found.name}, which is not read here; {found.remedy}"
                ) from None
        raise


def _format_of(path: Path) -> _Format | None:
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return None
    by_start = (each for each in _FORMATS if each.start and re.match(each.start, head, re.DOTALL))
    by_name = (each for each in _FORMATS if path.name.lower().endswith(each.suffixes))
    return next(by_start, None) or next(by_name, None)
