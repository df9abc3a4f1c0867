"""The score of a run, from its records and the table of equivalent mutants."""

import tomllib
from collections import Counter

from .ledger import KILLS, SOUND

GOAL = 0.98


def report(subject, mutants, ledger):
    """The lines to print, and whether the goal is met. A mutant with no record counts as a survivor."""
    kills, explained = ledger.kills(), tomllib.loads(subject.equivalents.read_text())
    fates = {
        mutant: "killed" if mutant.name in kills else "equivalent" if mutant.name in explained else "survived"
        for mutant in mutants
    }
    columns = ("killed", "equivalent", "survived")
    lines = ["| Source | Mutants | Killed | Equivalent | Survived |", "|---|---|---|---|---|"]
    for block in [*sorted({_block(mutant) for mutant in mutants}), "All"]:
        counts = Counter(fate for mutant, fate in fates.items() if block in (_block(mutant), "All"))
        lines.append(f"| {block} | {counts.total()} | {' | '.join(str(counts[fate]) for fate in columns)} |")

    ways = Counter(kills[mutant.name].outcome for mutant in mutants if mutant.name in kills)
    sound = Counter(record.outcome for (name, _), record in ledger.records.items() if name == SOUND)
    changing = counts["killed"] + counts["survived"]
    lines += [
        "",
        f"Killed: {counts['killed']} of the {changing} not equivalent, {counts['killed'] / changing:.1%}. "
        f"{ways['hung']} of them hung and {ways['crashed']} crashed.",
        f"With no fault: {sound['passed']} tests passed and {sound['skipped']} were skipped.",
    ]
    faults = [f"Too few mutants: {len(mutants)} of {subject.count}"] * (len(mutants) < subject.count)
    faults += [
        f"Listed as equivalent, but killed by {kills[mutant.name].test}: {mutant}"
        for mutant in mutants
        if mutant.name in kills and mutant.name in explained
    ]
    faults += [
        f"With no fault, {test} {record.outcome}: {record.detail}"
        for (name, test), record in ledger.records.items()
        if name == SOUND and record.outcome in KILLS
    ]
    tries = Counter(name for name, _ in ledger.records)
    lines += [f"Survived {tries[each.name]} tests: {each}" for each in mutants if fates[each] == "survived"]
    unused = sorted(explained.keys() - {mutant.name for mutant in mutants})
    lines += [f"Listed as equivalent, but no longer chosen: {name}" for name in unused]
    return lines + faults, not faults and counts["killed"] >= GOAL * changing


def _block(mutant):
    return f"`{mutant.file.partition('/')[0]}`"
