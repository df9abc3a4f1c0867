"""From a TOML file and its overrides to a validated `Scenario`."""

import difflib
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mrcnic.errors import InputError
from mrcnic.scenario.kinds import KIND_KEYS, POSTING_KEYS, keys_of_other_faults, keys_of_other_kinds
from mrcnic.scenario.overrides import LISTED_TABLES, set_key
from mrcnic.scenario.schema import FORMAT, SHAPE_KEYS, BadKeyError, Scenario, all_keys, scenario_model
from mrcnic.scenario.text import did_you_mean, read_text, with_words

_PATH_KEYS = ("fabric.topo", "workload.file", "workload.cdf_file", "job.cdf_file")
_STATEMENT = re.compile(r"""\s*+(?P<brackets>\[\[?)?(?P<name>[\w.\s"'-]++)(?(brackets)\]|=)""")
# Text that is pasted from a web page has no-break spaces, which TOML takes only in quotes and comments.
_QUOTED_OR_NO_BREAK = re.compile(
    r"""(?P<quoted>#.*|"{3}(?:\\[\s\S]|[^\\])*?(?:"{3,5}|\\?\Z)|'{3}[\s\S]*?(?:'{3,5}|\Z)"""
    r"""|"(?:\\.|[^"\\\n])*+"?|'[^'\n]*+'?)|\xa0"""
)
_REPLACED_BY = {
    "fabric.topo": (*SHAPE_KEYS, "preset"),
    "fabric.preset": (*SHAPE_KEYS, "topo", "planes"),
    "workload.file": tuple(KIND_KEYS - POSTING_KEYS),
    "workload.kind": ("file",),
    "workload.sizes": ("bytes", "cdf_file", "cdf_unit_bytes"),
    "workload.cdf_file": ("bytes", "sizes"),
    "workload.bytes": ("sizes", "cdf_file", "cdf_unit_bytes"),
}
_UNUSED_BY = {"workload.kind": keys_of_other_kinds, "fault.kind": keys_of_other_faults}
_WORDING = {
    "greater_than_equal": "must be at least {ge}, not {input}",
    "less_than_equal": "must be at most {le}, not {input}",
    "less_than": "must be below {lt}, not {input}",
    "multiple_of": "must be a multiple of {multiple_of}, not {input}",
    "too_long": "more than the limit of {max_length:,} tables; use fewer",
    "int_from_float": "must be a whole number, not {input}",
    "bool_parsing": "must be true or false, not {input}",
    "bool_type": "must be true or false, not {input}",
    "string_type": "must be text in quotes, not {input}",
    "model_type": "must be a table; write [{key}] once, with its keys below",
    "list_type": "must be a list of tables; write [[{key}]] above each",
    "value_error": "{error}",
}


def read_document(path: Path) -> dict[str, Any]:
    """The tables of a scenario file, with its paths made relative to the working directory."""
    text = read_text(path)
    try:
        document = tomllib.loads(_QUOTED_OR_NO_BREAK.sub(lambda match: match["quoted"] or " ", text))
    except (ValueError, RecursionError) as error:
        hint = 'write each setting as key = value, with text and sizes in plain quotes, as in bytes = "2 MB"'
        if re.search(r"^\s*nodes\s+\d", text, re.IGNORECASE | re.MULTILINE):
            hint = (
                "if this is one of htsim's files, end a matrix's name in .cm or pass a topology with --topo"
            )
        raise InputError(f"{path}: not valid TOML: {error}; {hint}") from None
    for key in _PATH_KEYS:
        table, name = key.split(".")
        tables = document.get(table)
        for each in tables if isinstance(tables, list) else [tables]:
            if isinstance(each, dict) and isinstance(each.get(name), str):
                each[name] = str(path.parent / each[name])
    return document


def place_of(path: Path, key: str) -> str:
    """The file, and the line that sets a dotted key or the inline table that holds it, if one does."""
    table, seen = "", Counter[str]()
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not (match := _STATEMENT.match(line)):
            continue
        name = re.sub(r"[\s\"']", "", match["name"])
        if match["brackets"]:
            table = f"{name}.{seen[name]}." if match["brackets"] == "[[" else f"{name}."
            seen[name] += 1
            found = table.startswith(f"{key}.")
        else:
            found = overlap(key, table + name)
        if found:
            return f"{path}, line {number}"
    return str(path)


def overlap(key: str, other: str) -> bool:
    """Whether two keys are the same, or one lies in the table that the other names."""
    return all(a == b for a, b in zip(key.split("."), other.split("."), strict=False))


def override(document: dict[str, Any], settings: list[tuple[str, Any]]) -> None:
    """Apply the command line's settings, after removing the file's keys that they take the place of."""
    for key, value in settings:
        place, _, name = key.rpartition(".")
        table = document.get(place)
        group = place.partition(".")[0]
        if group in ("job", "fault") and isinstance(tables := document.get(group), list):
            table = {f"{group}.{index}": each for index, each in enumerate(tables)}.get(place)
            key = f"{'workload' if group == 'job' else group}.{name}"
        if isinstance(table, dict) and table.get(name) != value:
            unused = _UNUSED_BY[key](value) if key in _UNUSED_BY else ()
            for replaced in (*_REPLACED_BY.get(key, ()), *unused):
                table.pop(replaced, None)
    for key, value in settings:
        set_key(document, key, value)


def validate(document: dict[str, Any]) -> Scenario:
    version = document.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise BadKeyError("format", f"{version} is newer than the format {FORMAT} read here; upgrade mrcnic")
    try:
        return scenario_model().model_validate(document)
    except ValidationError as error:
        problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        raise BadKeyError(key, f"unknown key; {_suggest_key(key)}")
    values = problem.get("ctx", {}) | {"key": key, "input": repr(problem["input"])[:40]}
    wording = _WORDING.get(problem["type"], "must be a finite number in range, not {input}")
    if problem["type"] == "model_type" and isinstance(problem["loc"][-1], int):
        wording = f"must be a table; write [[{problem['loc'][0]}]] above its keys"
    raise BadKeyError(key, wording.format(**values))


def _suggest_key(key: str) -> str:
    """The keys that the user may have meant: those of the same table first, and then those of any."""
    table, _, name = re.sub(r"\.\d+\.", ".", key.lower()).rpartition(".")
    prefix = f"{table}." if table else ""
    keys = sorted(all_keys(), key=lambda known: known.count("."))
    inside = (known.removeprefix(prefix).split(".")[0] for known in keys if known.startswith(prefix))
    siblings = {prefix + each: each for each in inside}
    anywhere = {known: known.rpartition(".")[2] for known in keys}
    # A key of [[fault]] or [[flow]] is seldom meant by one who named no such table.
    single = {known: last for known, last in anywhere.items() if known.split(".")[0] not in LISTED_TABLES}

    def close(cutoff: float) -> Callable[[str, Iterable[str]], list[str]]:
        return lambda word, names: difflib.get_close_matches(word, names, n=1, cutoff=cutoff)

    for matching, among in (
        (close(1), siblings),
        (with_words, siblings),
        (close(1), single),
        (close(0.8), siblings),
        (with_words, single),
        (close(1), anywhere),
        (close(0.6), siblings),
        (close(0.6), anywhere),
    ):
        if found := matching(name, among.values()):
            return did_you_mean([known for known, last in among.items() if last in found])
    return f"use one of {', '.join(siblings.values())}"
