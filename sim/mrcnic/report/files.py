"""The files of one run."""

from collections.abc import Iterator
from pathlib import Path

from mrcnic.errors import InputError
from mrcnic.files import drafting, prepare_folder, write_whole
from mrcnic.report.html import is_our_page
from mrcnic.report.run_page import run_page, timeline_svg
from mrcnic.report.text import csv_text
from mrcnic.report.view import View
from mrcnic.run import Results
from mrcnic.run.results import FORMAT
from mrcnic.scenario import Plan

NAMES = ("results.json", "flows.csv", "series.csv", "timeline.svg", "report.html")
FLOW_COLUMNS = (
    "id",
    "job",
    "src",
    "dst",
    "bytes",
    "start_us",
    "finish_us",
    "ideal_us",
    "slowdown",
    "status",
    "delivered_bytes",
)


def prepare_report(folder: Path) -> None:
    """Before any long work. Such common names may be those of the user's own files."""
    prepare_folder(folder, *NAMES)
    taken = [name for name in NAMES if (folder / name).exists()]
    if taken and "results.json" not in taken and not is_our_page(folder / "report.html"):
        raise InputError(
            f"--out {folder}: {taken[0]} is not an earlier run's; move it, or name another folder"
        )


def write_report(plan: Plan, results: Results, folder: Path | str) -> Path:
    """Write what `mrcnic run` does, `results.json` first, and return the path of `report.html`."""
    folder = Path(folder)
    prepare_report(folder)
    results.write(folder / "results.json")
    flows = ([FORMAT, *(getattr(flow, name) for name in FLOW_COLUMNS)] for flow in results.flows)
    view = View(plan, results)
    with drafting(folder) as draft:
        write_whole(draft / "flows.csv", csv_text([["format", *FLOW_COLUMNS], *flows]))
        write_whole(draft / "series.csv", csv_text(_series_rows(results)))
        write_whole(draft / "timeline.svg", timeline_svg(view))
        write_whole(draft / "report.html", run_page(view))
    return folder / "report.html"


def _series_rows(results: Results) -> Iterator[list[object]]:
    """A row for each subject of which there is something to say, and a column for each interval."""
    first = next(iter(results.series.values()), None)
    yield ["format", "series", "subject", *(first.time_us.tolist() if first else ())]
    for name, series in results.series.items():
        for row in (series.values > 0).any(axis=1).nonzero()[0]:
            yield [FORMAT, name, series.subjects[row], *series.values[row].round(3).tolist()]
