"""Why a trace cannot run to its end."""

from collections import Counter

from mrcnic.scenario.ranks import Ranks
from mrcnic.scenario.trace import ANY, Operation, Trace

_SHOWN_STEPS = 6


def explain_stuck(ranks: Ranks) -> str:
    """Follow what waits for what, until it comes round or reaches a receive for which there is no send."""
    trace, operations = ranks.trace, ranks.trace.operations
    posted = set(ranks.turns)
    blocked = {index for index, waits in enumerate(ranks.waits) if waits}
    awaited: dict[int, int] = {}
    for unmet, edges in ((blocked | posted, trace.after_end), (blocked, trace.after_start)):
        awaited |= {later: earlier for earlier in unmet for later in edges.get(earlier, ())}
    senders: dict[tuple[int, int, int], int] = {}
    for index in sorted(blocked, reverse=True):
        if (send := operations[index]).kind == "send":
            senders |= {(send.peer, src, tag): index for src in (send.rank, ANY) for tag in (send.tag, ANY)}
    for index in sorted(posted):
        receive = operations[index]
        if (envelope := (receive.rank, receive.peer, receive.tag)) not in senders:
            return f"{trace.place(index)}: {unmatched(trace, receive)}"
        awaited[index] = senders[envelope]

    steps: dict[int, int] = {}
    index = min(posted or blocked)
    while index not in steps:
        steps[index], index = len(steps), awaited[index]
    cycle = list(steps)[steps[index] :]
    shown = [f"{_name(operations[each])} on line {operations[each].line}" for each in cycle[:_SHOWN_STEPS]]
    shown.append(
        "the first" if len(cycle) <= _SHOWN_STEPS else f"{len(cycle) - _SHOWN_STEPS:,} more in a ring"
    )
    return f"{trace.place(index)}: deadlock: {shown[0]} waits for {', which waits for '.join(shown[1:])}"


def unmatched(trace: Trace, lone: Operation) -> str:
    """What is wrong with a send that no receive takes, or with a receive that no send is left for."""
    is_send = lone.kind == "send"
    other, toward, back = ("recv", "to", "from") if is_send else ("send", "from", "to")
    peer = "any rank" if lone.peer == ANY else f"rank {lone.peer}"
    tag = "any tag" if lone.tag == ANY and not is_send else f"tag {lone.tag}"
    words = f"unmatched message: {_name(lone)} {toward} {peer} with {tag} has no {other} left for it"
    tags = Counter(
        each.tag
        for each in trace.operations
        if each.kind == other and each.peer == lone.rank and lone.peer in (each.rank, ANY)
    )
    if lone.peer == ANY or lone.tag in tags or not tags:
        return f"{words}; add one, or remove this"
    listed = ", ".join(map(str, list(tags)[:_SHOWN_STEPS])) + ", ..." * (len(tags) > _SHOWN_STEPS)
    return f"{words}; those of {peer} {back} rank {lone.rank} have tag {listed}"


def _name(operation: Operation) -> str:
    return f"rank {operation.rank}'s {operation.kind}"
