"""`mrcnic fabric`: the counts of a preset, a scenario, an htsim topology or a list of links."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mrcnic.columns import aligned
from mrcnic.errors import InputError
from mrcnic.scenario.census import FIGURES, census
from mrcnic.scenario.document import read_document
from mrcnic.scenario.flow_files import is_flow_file
from mrcnic.scenario.link_list import is_link_list
from mrcnic.scenario.load import load_fabric
from mrcnic.scenario.presets import PRESETS, Preset
from mrcnic.scenario.scaling import full_size
from mrcnic.scenario.shapes import from_counts
from mrcnic.scenario.text import suggest

FORMAT = 1


def describe(source: str | None, overrides: Sequence[str], *, as_json: bool) -> str:
    """Without a source, the list of presets."""
    if source is None:
        if overrides:
            raise InputError("--set needs a fabric; name a preset or a file")
        reports = [_report(name, ()) for name in PRESETS]
        whole, lines = {"presets": reports}, _listing(reports)
    else:
        whole = _report(source, overrides)
        lines = _page(whole)
    return json.dumps({"format": FORMAT, **whole}, indent=2) if as_json else "\n".join(lines)


def _document(source: str, name: str) -> dict[str, Any]:
    path = Path(source)
    if name in PRESETS:
        return {"fabric": {"preset": name}}
    if path.suffix.lower() == ".topo" or (path.is_file() and is_link_list(path)):
        return {"fabric": {"topo": source}}
    if is_flow_file(path):
        return {"workload": {"file": source}}
    if path.suffix or path.parent != Path():
        return read_document(path)
    raise InputError(f"{source!r} is neither a preset nor a .toml or .topo file; {suggest(name, PRESETS)}")


def _report(source: str, overrides: Sequence[str]) -> dict[str, Any]:
    name = source.lower().replace("_", "-")
    shape, table = load_fabric(_document(source, name), source, overrides)
    report = {
        "name": name if name in PRESETS else Path(source).stem,
        "routing": table.routing,
        "planner": table.planner,
        "simulated": census(shape, table.planes),
        "preset": table.preset,
    }
    return report | (_at_full_size(PRESETS[table.preset]) if table.preset else {})


def _at_full_size(preset: Preset) -> dict[str, Any]:
    def figures(pods: int | None = None) -> dict[str, float]:
        table = full_size(preset, pods)
        return census(from_counts(table), table.planes)

    published = {}
    for name, claim in preset.published.items():
        ours = figures(claim.pods)[name]
        published[name] = claim._asdict() | {"ours": ours, "matches": claim.holds_for(ours)}
    return {
        "operator": preset.operator,
        "path_choice": preset.path_choice,
        "full": figures(),
        "published": published,
        "assumptions": preset.assumptions,
    }


def _listing(reports: list[dict[str, Any]]) -> Iterator[str]:
    counts = ("gpus", "tiers", "planes", "rails")
    rows = [["Preset", "Operator", "Path choice", *(FIGURES[name] for name in counts), "Smallest"]]
    for report in reports:
        numbers = [*(report["full"][name] for name in counts), report["simulated"]["gpus"]]
        rows.append([report["name"], report["operator"], report["path_choice"], *map(_number, numbers)])
    yield from aligned(rows, left=3)
    yield '\nSee one with `mrcnic fabric PRESET`, and run it with `preset = "PRESET"` under [fabric].'


def _page(report: dict[str, Any]) -> Iterator[str]:
    simulated = report["simulated"]
    routing = f"routing {report['routing']}{' with the planner' * report['planner']}"
    if not report["preset"]:
        yield f"{report['name']}: {routing}\n"
        yield from aligned([[FIGURES[name], _number(value)] for name, value in simulated.items()], left=1)
        return
    yield f"{report['name']}: {report['operator']}'s fabric. {report['path_choice']}; here, {routing}.\n"
    rows = [["", "Full size", "Published", "Simulated"]]
    for name, title in FIGURES.items():
        full, published = _number(report["full"].get(name)), ""
        if claim := report["published"].get(name):
            full = _number(claim["ours"]) + f" with {claim['pods']} pods" * bool(claim["pods"])
            published = f"{claim['relation']} {_number(claim['value'])}".strip()
        if full or name in simulated:
            rows.append([title, full, published, _number(simulated.get(name))])
    yield from aligned(rows, left=1)
    yield "\nA figure that is not published follows from those that are, and from these assumptions:"
    yield from (f"- {assumption}" for assumption in report["assumptions"])


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.12g}"
