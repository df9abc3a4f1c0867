"""What the options of a run's switches did, from their counters."""

from collections.abc import Iterator

from mrcnic.report.link_options import link_figures
from mrcnic.report.text import count
from mrcnic.run import Results
from mrcnic_hw.abi.rules import MAX_RULES, hits_counter


def option_figures(results: Results) -> Iterator[tuple[str, str]]:
    """A label and some words for each that was built."""
    yield from link_figures(results)
    counters = results.counters.get("switch", {})
    if "csig_frames" in counters:
        tags = count(counters["csig_frames"], "tag")
        yield "CSIG", f"{tags} left a switch, {counters['csig_written']:,} raised to its load"
    if "dropped_by_rule" in counters:
        numbers = [number for number in range(MAX_RULES) if f"rule.{number}.at" in results.settings]
        hits = [f"rule {at + 1} took {count(counters.get(hits_counter(at), 0), 'frame')}" for at in numbers]
        yield "Rules", f"{', '.join(hits)}; {counters['dropped_by_rule']:,} dropped"
    if "arn_frames_out" in counters:
        notices = f"{count(counters['arn_frames_out'], 'notice')} sent, {counters['arn_frames_in']:,} heard"
        yield "ARN", f"{notices}; {count(counters['dropped_unroutable'], 'frame')} met a dead end"
    if "grants_out" in counters:
        names = ("grants_out", "requests_repeated", "slots_expired", "containers_flushed")
        rest = "{:,} grants; {:,} requests repeated, {:,} slots expired, {:,} containers flushed"
        yield (
            "Scheduled",
            f"{count(counters['containers_out'], 'container')} on {rest.format(*map(counters.get, names))}",
        )
