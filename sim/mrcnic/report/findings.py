"""Why a run took as long as it did: what stands out in it, a sentence or two for each."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from math import inf

import numpy

from mrcnic.report.switch_options import option_figures
from mrcnic.report.text import count, figure
from mrcnic.report.view import View, badness, top
from mrcnic.run.series import directions
from mrcnic.run.slowdown import Tail

SHOWN_FAULTS = 5
NOTABLE = 1.25
"""A link or a flow stands out if it is this far from its like."""
LEAST_LOAD = 25
"""In percent. Below it, uneven links slow nothing down."""


def findings(view: View) -> list[str]:
    if not view.series:
        return []
    every = (_faults, _options, _silence, _evs, _queues, _pauses, _resends, _links, _tail)
    return [sentence for finder in every for sentence in finder(view)]


def _faults(view: View) -> Iterator[str]:
    goodput, settings = view.series["goodput_gbps"], view.results.settings
    total, time_us = goodput.values.sum(axis=0), goodput.time_us
    flowing = time_us[total > 0]
    steady = (time_us > flowing.min(initial=inf)) & (time_us < flowing.max(initial=0))
    faults = list(enumerate(zip(view.network.faults, view.results.faults, strict=False)))
    for number, (fault, outcome) in sorted(faults, key=lambda entry: -entry[1][1].hits)[:SHOWN_FAULTS]:
        start_us, stop_us = fault.from_ns / 1000, fault.until_ns / 1000
        place = settings.get(f"fault.{number}.at", "all")
        words = f"Fault {number + 1} ({fault.kind}) on {count(len(fault.links), 'link')}"
        plane = settings.get(f"fault.{number}.plane")
        words += f" at {place}" * (place != "all") + f" in plane {plane}" * (plane is not None)
        words += f", from {figure(start_us)} us"
        words += f" to {figure(stop_us)} us" if stop_us < view.end_us else " on"
        words += f", hit {count(outcome.hits, 'frame')}."
        before, during = steady & (time_us < start_us), (time_us > start_us) & (time_us < stop_us)
        if outcome.hits and before.sum() >= 4 and during.any():
            rates = figure(total[before].mean()), figure(total[during].mean())
            words += " Goodput was {} Gb/s before, and {} Gb/s during it.".format(*rates)
        if outcome.last_data_drop_us is not None:
            words += f" It last dropped data at {figure(outcome.last_data_drop_us)} us."
        yield words
    if hidden := faults[SHOWN_FAULTS:]:
        yield f"{count(len(hidden), 'more fault')} hit fewer frames: see results.json."


def _options(view: View) -> Iterator[str]:
    return (f"{label}: {words}." for label, words in option_figures(view.results))


def _silence(view: View) -> Iterator[str]:
    """The longest stretch in which flows were under way and nothing arrived."""
    goodput = view.series["goodput_gbps"]
    flows = view.results.flow_array()
    begun = numpy.searchsorted(numpy.sort(flows["start_us"]), goodput.time_us)
    ended = numpy.searchsorted(numpy.sort(flows["finish_us"]), goodput.time_us)
    silent = (begun > ended) & ~goodput.values.any(axis=0)
    longest = max(
        (list(run) for flag, run in groupby(range(len(silent)), silent.item) if flag), key=len, default=[]
    )
    length_us = len(longest) * view.interval_us
    if length_us > max(view.end_us / 20, 2 * view.plan.nscc.base_rtt_ns / 1000):
        start_us = longest[0] * view.interval_us
        yield f"Nothing arrived anywhere for {figure(length_us)} us from {figure(start_us)} us."
    if timeouts := view.results.totals["timeouts"]:
        plan = view.plan
        each_us = figure(
            1.024 * 2 ** min(plan.options_for(each.transport).timeout or 0 for each in plan.connections)
        )
        yield f"Senders waited out {count(timeouts, 'timeout')} of {each_us} us or more."


def _evs(view: View) -> Iterator[str]:
    if (bad := view.series.get("evs_bad")) and (total := bad.values.sum(axis=0)).max() > 0:
        every = len(bad.subjects) * view.plan.qp.evs
        yield (
            f"Losses took up to {max(1, round(total.max())):,} of {every:,} EVs out of use, at "
            f"{figure(bad.time_us[total.argmax()])} us; {round(total[-1]):,} were still out at the end."
        )


def _queues(view: View) -> Iterator[str]:
    queues, totals = view.series["queue_bytes"], view.results.totals
    trims, marks = view.totals("trims"), view.totals("marks")
    for row in top(trims if trims.any() else marks, 1):
        sender = directions(view.network)[row][0]
        limit = view.plan.port_settings(sender, 0).data_queue_bytes
        deepest = queues.values[row].max()
        words = f"The worst queue was {queues.subjects[row]}: it reached {figure(deepest / 1000)} KB"
        if view.plan.switches[sender.node - view.network.hosts].config.classes == 1:
            words += f" ({deepest / limit:.0%} of its limit)"
        words += f" as a mean over {view.interval_us:g} us, and made "
        shares = [(trims[row], trims.sum(), "trim"), (marks[row], marks.sum(), "ECN mark")]
        yield words + " and ".join(f"{a:,.0f} of {count(b, noun)}" for a, b, noun in shares if b) + "."
    if (drops := view.series.get("switch_drops")) and drops.values.any() and totals["dropped"]:
        each = drops.values.sum(axis=1)
        worst = f"{each.max():,} of them in {drops.subjects[each.argmax()]}"
        last_us = figure(drops.time_us[drops.values.any(axis=0)][-1])
        yield f"Switches dropped {count(each.sum(), 'data frame')}, {worst}. The last was at {last_us} us."


def _pauses(view: View) -> Iterator[str]:
    pauses = view.totals("pauses")
    for row in top(pauses, 1):
        worst = f"{pauses[row]:,.0f} of them on {view.series['pauses'].subjects[row]}"
        yield f"{count(pauses.sum(), 'PFC frame')} paused or resumed a link, {worst}."


def _resends(view: View) -> Iterator[str]:
    resent, sent = view.results.totals["retransmits"], view.results.totals["data_packets"]
    if resent and sent:
        yield f"Resends added {count(resent, 'packet')} to {sent:,}, or {figure(100 * resent / sent)}%."


def _links(view: View) -> Iterator[str]:
    names, load = view.series["link_gbps"].subjects, view.mean_load
    for row in top(load, 1):
        yield f"The busiest link, {names[row]}, was {figure(min(load[row], 100))}% full over the run."
    uplinks = defaultdict(list)
    for row, (a, b) in enumerate(directions(view.network)):
        if 0 < view.tiers[a.node] < view.tiers[b.node]:
            uplinks[a.node].append(row)
    rows = max(uplinks.values(), key=lambda rows: load[rows].max(), default=None)
    if rows and load[rows].max() > max(NOTABLE * load[rows].mean(), LEAST_LOAD):
        row = rows[load[rows].argmax()]
        usual = f"that switch's {len(rows)} uplinks were {load[rows].mean():.0f}% full on average"
        yield f"The load was uneven: {names[row]} was {min(load[row], 100):.0f}% full, and {usual}."


def _tail(view: View) -> Iterator[str]:
    flows = [flow for flow in view.results.flows if flow.slowdown]
    if len(flows) > 1:
        worst, median = max(flows, key=badness), Tail.of(flows).median
        which, usual = ("median", median) if median else ("least", min(map(badness, flows)))
        if badness(worst) > NOTABLE * usual:
            yield (
                f"The slowest flow, {worst.id} (host{worst.src} to host{worst.dst}), took "
                f"{badness(worst):.2f} times as long as it would alone;"
                f" the {which} of all flows is {usual:.2f}."
            )
