"""Whatever its inputs do, a block holds what it offers until that is taken.

The harness claims that of every stream. These blocks are here for that claim alone.
"""

import pytest

from mrcnic_hw.engine.dispatch import Dispatch
from mrcnic_hw.host.reader import WqeReader
from mrcnic_hw.lanes.reader import PayloadReader
from mrcnic_hw.lanes.wire.forms import Forms
from mrcnic_hw.lanes.wire.sealer import Sealer
from mrcnic_hw.link.queue import FrameQueue
from mrcnic_hw.link.tags import Tagger
from mrcnic_hw.switch.egress import Egress
from mrcnic_hw.transports.mrc.headers import MrcFormat
from tests.formal.harness import SMALLEST, SMALLEST_SWITCH, Harness
from tests.formal.solver import prove, reach

BLOCKS = {
    "dispatch": lambda: Dispatch(SMALLEST),
    "wqe_reader": lambda: WqeReader(SMALLEST),
    "payload_reader": lambda: PayloadReader(SMALLEST),
    "sealer": lambda: Sealer(SMALLEST.data_bits, Forms([MrcFormat()])),
    "tagger": lambda: Tagger(64),
    "frame_queue": lambda: FrameQueue(32, 4, waits=True),
    "egress": lambda: Egress(SMALLEST_SWITCH),
}


def streams(name):
    h = Harness(BLOCKS[name]())
    for stream, stalled in h.stalls.items():
        h.cover(stream, stalled)
    return h


@pytest.mark.signoff
@pytest.mark.parametrize("name", BLOCKS)
def test_outputs_hold(tmp_path, name):
    prove(streams(name), tmp_path, depth=2)
    reach(streams(name), tmp_path, depth=24)
