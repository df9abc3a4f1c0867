"""The cases that have passed, kept so that an interrupted campaign goes on where it was."""

import hashlib
import json
from collections import Counter
from pathlib import Path

from mrcnic.cache import cache_root

FORMAT = 1
ROOT = Path(__file__).resolve().parents[2]
_SOURCES = ("hw", "firmware/mrcnic_firmware", "sim", "tests/campaign", "tests/hw/switch/frames.py")


def sources_digest(root=ROOT):
    """Of everything that decides what a case does."""
    digest = hashlib.sha256()
    for source in map(root.joinpath, _SOURCES):
        for path in sorted([source, *source.rglob("*")]):
            if path.suffix in (".py", ".h", ".cpp"):
                digest.update(f"{path.relative_to(root)}\0".encode() + path.read_bytes() + b"\0")
    return digest.hexdigest()[:20]


class Record:
    """One line for each case, in a file that is named by the sources. A torn line is passed over."""

    def __init__(self, digest, folder=None):
        self.path = (folder or cache_root()) / f"campaign-{digest}.jsonl"
        self.done, self.counts, self.cpu_s = set(), Counter(), 0.0
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        for line in self.path.read_text().splitlines():
            try:
                self._take(json.loads(line))
            except json.JSONDecodeError:
                continue

    def add(self, bench, number, counts, cpu_s):
        bins = [[*each, count] for each, count in counts.items()]
        entry = {"format": FORMAT, "bench": bench, "number": number, "cpu_s": cpu_s, "bins": bins}
        with self.path.open("a") as file:
            file.write("\n" + json.dumps(entry))
        self._take(entry)

    def _take(self, entry):
        if entry["format"] == FORMAT and (case := (entry["bench"], entry["number"])) not in self.done:
            self.done.add(case)
            self.counts.update({(group, name): count for group, name, count in entry["bins"]})
            self.cpu_s += entry["cpu_s"]
