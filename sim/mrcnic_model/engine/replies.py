"""Hands replies to the lanes without ever holding up the receive side."""

from mrcnic_model.lib.owner import Owner, Sampled, Shared, lowest_port
from mrcnic_model.messages import Addressed, Reply


class Replies(Owner):
    KIND = "replies"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._lanes = [shared.queues[f"transmit{port}", "reply"] for port in range(shared.config.ports)]

    def on_responder(self, reply: Reply | Addressed, sampled: Sampled) -> None:
        if sampled.room:
            stays = sampled.up >> reply.port & 1 or not sampled.up
            self._lanes[reply.port if stays else lowest_port(sampled.up)].append(reply)
        else:
            self._counters["replies_dropped"] += 1

    def on_ledger(self, reply: Reply | Addressed, sampled: Sampled) -> None:
        self.on_responder(reply, sampled)

    def on_dispatch(self, reply: Reply, sampled: Sampled) -> None:
        self.on_responder(reply, sampled)
