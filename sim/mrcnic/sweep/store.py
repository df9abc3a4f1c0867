"""A sweep's folder. Each run is kept under the digest of its inputs, so a stale one is never taken."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mrcnic.errors import InputError
from mrcnic.files import prepare_folder, write_whole
from mrcnic.run.results import FORMAT as RESULTS_FORMAT
from mrcnic.sweep.sizes import BySize
from mrcnic.sweep.table import FORMAT, Sweep
from mrcnic.sweep.task import REPORT, RESULTS, Task

INDEX, TABLE, PLOT = "sweep.json", "sweep.csv", "sweep.svg"
SIZES_TABLE, SIZES_PLOT = "slowdown-by-size.csv", "slowdown-by-size.svg"
_NAMES = (INDEX, TABLE, PLOT, SIZES_TABLE, SIZES_PLOT)
_POINTS = "points"


def _read(path: Path) -> dict[str, Any]:
    try:
        contents = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return contents if isinstance(contents, dict) else {}


class Store:
    """Deletes nothing, and replaces only the files of an earlier sweep."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        prepare_folder(folder, *_NAMES)
        index = _read(folder / INDEX)
        if index.keys() >= {"format", "dimensions", "rows"}:
            if index["format"] != FORMAT:
                raise InputError(
                    f"{folder / INDEX}: its format is not the {FORMAT} read here; upgrade mrcnic, or name"
                    " another folder"
                )
        elif taken := [name for name in _NAMES if (folder / name).exists()]:
            raise InputError(f"--out {folder}: {taken[0]} is not a sweep's; move it, or name another folder")
        prepare_folder(folder / _POINTS)

    @staticmethod
    def place_of(task: Task) -> str:
        return f"{_POINTS}/{task.digest}"

    def results(self, task: Task) -> dict[str, Any] | None:
        """The contents of its `results.json`, if that is whole and any report that is wanted is there."""
        place = self.folder / self.place_of(task)
        results = {} if task.report and not (place / REPORT).is_file() else _read(place / RESULTS)
        whole = results.keys() >= {"format", "ok", "problems", "totals", "jobs", "speed", "flows"}
        return results if whole and results["format"] == RESULTS_FORMAT else None

    def keep(self, task: Task, files: dict[str, str]) -> None:
        """`results.json` comes last, for it says that the run is done."""
        place = self.folder / self.place_of(task)
        prepare_folder(place)
        for name in sorted(files, key=lambda name: name == RESULTS):
            write_whole(place / Path(name).name, files[name])

    def write(self, sweep: Sweep, inputs: dict[str, Any], plot: str) -> None:
        """Slowdown by size too, if sizes differ or an earlier sweep's would be taken for this one's."""
        index = {"format": FORMAT} | inputs | asdict(sweep)
        write_whole(self.folder / INDEX, json.dumps(index, indent=1) + "\n")
        write_whole(self.folder / TABLE, sweep.as_csv())
        write_whole(self.folder / PLOT, plot)
        sizes = BySize(sweep, lambda row: _read(self.folder / row["folder"] / RESULTS))
        if sizes or (self.folder / SIZES_PLOT).exists():
            write_whole(self.folder / SIZES_TABLE, sizes.as_csv())
            write_whole(self.folder / SIZES_PLOT, sizes.as_svg())
