"""Tables of stored figures: the files of `mrcnic bench`, the reports of `mrcnic build`, and experiments."""

from collections.abc import Iterator, Sequence
from typing import Any

from mrcnic.bench.figures import shown
from mrcnic_hw.export.docstrings import table

Stored = dict[str, Any]
_BACKENDS = {"rtl": "RTL", "model": "model"}


def figure_table(stored: Sequence[Stored]) -> str:
    """They are all of one kind."""
    first = stored[0]
    if "rows" in first:
        return "\n\n".join(map(_experiment, stored))
    if "figures" in first:
        rows = (row for reading in stored for row in _figures(reading))
        return table(("Benchmark", "Figure", "Measured (worst)", "Reference", "Target"), rows)
    cells = [{"asic": _asic, "xilinx": _xilinx}.get(first["target"], _board)(report) for report in stored]
    return table(list(cells[0]), (list(row.values()) for row in cells))


def _figures(reading: Stored) -> Iterator[tuple[str, ...]]:
    name = f"`{reading['name']}`" + " on the model" * (reading["backend"] == "model")
    name += " with `--check`" * reading.get("checked", False)
    name += f", `--seeds {reading['seeds']}`" if reading.get("seeds") else ""
    for figure in reading["figures"]:
        worst = "" if figure["worst"] is None else f" ({shown(figure['worst'])})"
        measured = f"{shown(figure['value'])}{worst} {figure['unit']}".rstrip()
        reference = (
            figure["reference"] and f"{figure['reference']['name']}: {shown(figure['reference']['value'])}"
        )
        bounds = [f"{key} {shown(figure[key])}" for key in ("at_least", "at_most") if figure[key] is not None]
        target = "".join(bounds).replace("_", " ") + ": **missed**" * (figure["met"] is False)
        yield name, figure["name"], measured, reference or "", target
        name = ""
    if reading["problem"]:
        yield name, f"**Failed:** {reading['problem']}", "", "", ""


def _experiment(stored: Stored) -> str:
    def cell(spread: list[float] | None) -> str:
        if spread is None:
            return "none"
        middle, least, most = map(shown, spread)
        return middle if least == most else f"{middle} ({least} to {most})"

    def keys(overrides: list[str]) -> str:
        return ", ".join(f"`{each}`" for each in overrides)

    rows = [
        {"Scenario": f"`{row['scenario']}`", "`--set`": keys(row["set"])}
        | {heading: cell(row[heading]) for heading in stored["measures"]}
        for row in stored["rows"]
    ]
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    tables = [table(titles, ([row[title] for title in titles] for row in rows))]
    if "grids" in stored:
        tables = [_grid(columns, stored["names"], rows) for columns in stored["grids"]]
    clocks = " or ".join(sorted({f"{row['clock_mhz']:g}" for row in stored["rows"]}))
    method = f"On the {_BACKENDS[stored['backend']]} at an assumed {clocks} MHz"
    method += " with `--check`" * stored.get("check", False)
    if len(seeds := stored["seeds"]) == 1:
        method += f", on seed {seeds[0]}"
    elif seeds:
        method += f", as the mean and range of seeds {seeds[0]} to {seeds[-1]}"
    if stored["common"]:
        method += f", all with {keys(stored['common'])}"
    return "\n\n".join([*tables, f"{method}."])


def _grid(columns: dict[str, list[str]], names: list[str], rows: list[dict[str, str]]) -> str:
    cells = (
        [row[measure] for row in rows if row["Scenario"] == f"`{scenario}`"]
        for scenario, measure in columns.values()
    )
    return table(["", *columns], zip(names, *cells, strict=True))


def _resources(report: Stored) -> dict[str, str]:
    titles = {"lut": "LUTs", "ff": "Flip-flops", "bram": "Block RAMs", "dsp": "Multipliers"}
    whole = report.get("available")
    return {
        title: f"{report[key]:,g}" + (f" ({report[key] / whole[key]:.0%})" if whole else "")
        for key, title in titles.items()
    }


def _board(report: Stored) -> dict[str, str]:
    (core,) = (clock for clock in report["clocks"] if clock["name"] == "core")
    clock = f"{core['achieved_mhz']:.1f}, for {core['required_mhz']:g}"
    return {"Target": f"`{report['target']}`", **_resources(report), "Core MHz, routed": clock}


def _design(report: Stored) -> dict[str, str]:
    return {"Profile": f"`{report['profile']}`", "QPs": f"{report['parameters']['qps']:,}"}


def _xilinx(report: Stored) -> dict[str, str]:
    return _design(report) | _resources(report)


def _asic(report: Stored) -> dict[str, str]:
    (core,) = report["clocks"]
    return _design(report) | {
        "Cells": f"{sum(report['cells'].values()):,}",
        "Area of logic, um2": f"{report['area']:,.0f}",
        "RAM, Mbit": f"{report['ram_bits'] / 1e6:.2f}",
        "RAM access, ns": f"{report['ram_ns']:g}",
        "Longest path, ns": f"{1000 / core['achieved_mhz']:.3f}",
    }
