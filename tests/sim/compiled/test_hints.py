"""The hints for mypyc change neither what the source means nor its lines."""

import ast
import sys
from dataclasses import fields
from types import ModuleType

import pytest

from mrcnic.compiled.hints import enumerations, with_hints
from mrcnic.compiled.sources import is_compiled, read_sources

SAMPLE = '''"""A sample, with a µ."""

from dataclasses import dataclass, field
from enum import Enum

LOW, HIGH = 1, (
    2
)
TABLE: dict[str, int] = {"µ": LOW}


class Kind(Enum):
    ONE = 1
    TWO = 2


@dataclass(slots=True, kw_only=True)
class Plain:
    WIDTH = 8
    size: int
    kind: Kind = Kind.ONE

    def __post_init__(self) -> None:
        self.size += HIGH


@dataclass
class Listing:
    items: list[int] = field(default_factory=list)


class Slotted:
    __slots__ = (
        "count",
    )
    A = B = 3

    def is_known(self, kind: Kind) -> bool:
        return kind in (Kind.TWO, *[]) and "µ" and kind is not Kind.ONE
'''


@pytest.mark.parametrize("hinted", [False, True])
def test_a_sample_behaves_alike(hinted, monkeypatch):
    source = with_hints(SAMPLE, set(enumerations(SAMPLE))) if hinted else SAMPLE
    assert ("def __init__(self, *, size" in source and "is not _Kind__ONE" in source) == hinted
    monkeypatch.setitem(sys.modules, "sample", sample := ModuleType("sample"))
    exec(source, vars(sample))
    assert repr(sample.Plain(size=1)) == "Plain(size=3, kind=<Kind.ONE: 1>)"
    assert [each.name for each in fields(sample.Plain)] == ["size", "kind"]
    assert sample.Plain.WIDTH == 8
    assert sample.Listing().items is not sample.Listing().items
    assert [sample.Slotted().is_known(kind) for kind in sample.Kind] == [False, True]
    assert (sample.Slotted.A, sample.Slotted.B, sample.TABLE) == (3, 3, {"µ": 1})


def test_a_traceback_would_name_the_sources_own_lines():
    def returns(source):
        return sorted(node.lineno for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Return))

    sources = {path: source for path, source in read_sources().items() if "/engine/" in path}
    members = {member for source in sources.values() for member in enumerations(source)}
    assert any(map(returns, sources.values()))
    for path, source in sources.items():
        assert returns(with_hints(source, members, compiled=is_compiled(path))) == returns(source), path
