"""The target's RTL alone."""

import pytest
from amaranth.sim import Simulator

from mrcnic_hw.transports.uet.target.core import Target
from mrcnic_hw.transports.uet.target.messages import Errand

from .test_wild_peers import CONFIGS


@pytest.mark.parametrize("size", ["narrow", pytest.param("wide", marks=pytest.mark.signoff)])
def test_a_controller_hears_only_of_packets_that_have_a_context(size):
    target, heard = Target(CONFIGS[size]), []
    requests, arrivals = target.requests, target.advising.arrivals

    async def offer(context):
        for stream in (target.replies, target.entries, target.verdicts):
            context.set(stream.ready, 1)
        for errand, row in ((Errand.REFUSE, 0), (Errand.CLEAR, 2), (Errand.DROP, 0), (Errand.CLEAR, 3)):
            context.set(requests.payload, {"errand": errand, "qp": row})
            context.set(requests.valid, 1)
            await context.tick().until(requests.ready)
        context.set(requests.valid, 0)
        await context.tick().repeat(40)

    async def listen(context):
        async for _, _, valid, row in context.tick().sample(arrivals.valid, arrivals.p.qp):
            heard.extend([row] * valid)

    simulator = Simulator(target)
    simulator.add_clock(1e-8)
    simulator.add_testbench(offer)
    simulator.add_testbench(listen, background=True)
    simulator.run_until(1e-5)
    assert heard == [2, 3]
