"""What the link options of a run did, from the counters of its NICs and switches together."""

from collections import Counter
from collections.abc import Iterator

from mrcnic.report.text import count
from mrcnic.run import Results


def link_figures(results: Results) -> Iterator[tuple[str, str]]:
    """A label and some words for each that was built."""
    totals: Counter[str] = Counter()
    for counters in results.counters.values():
        totals.update(counters)
    if "llr_replayed" in totals:
        causes = f"{count(totals['llr_nacks'], 'NACK')} and {count(totals['llr_timeouts'], 'timeout')}"
        words = f"{count(totals['llr_replayed'], 'frame')} replayed after {causes}"
        if flushes := totals["llr_flushes"]:
            words += f"; {count(flushes, 'flush', 'es')}, then {totals['llr_unprotected']:,} unprotected"
        yield "Link retry", words
    if "cbfc_messages" in totals:
        words = (
            f"{count(totals['cbfc_stalls'], 'wait')} for credit, {count(totals['cbfc_messages'], 'message')}"
        )
        if repairs := totals["cbfc_repairs"]:
            words += f", of which {repairs:,} made good a loss"
        if silences := totals["cbfc_silences"]:
            words += f"; a silent peer was given up {count(silences, 'time')}"
        yield "Credits", words
