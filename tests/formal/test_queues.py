"""A queue gives out what it took in, once and in order."""

import pytest

from mrcnic_hw.lib.fifo import MAX_REGISTER_DEPTH, Fifo
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.lib.skid import Skid
from tests.formal.harness import Harness, fires, mutated
from tests.formal.solver import prove, reach, refute

signoff = pytest.mark.signoff
NUMBER_BITS = 7


def numbered(queue):
    """Number the items on their way in and on their way out, and follow the one of any number."""
    h = Harness(queue)
    entered, left = h.count(NUMBER_BITS, fires(queue.i)), h.count(NUMBER_BITS, fires(queue.o))
    number = h.constant(NUMBER_BITS)
    item = h.latch(queue.i.payload, when=fires(queue.i) & (entered == number))
    return h, entered, left, number, item


def fifo(depth):
    queue = Fifo(8, depth)
    h, entered, left, number, item = numbered(queue)
    held, ahead = distance(entered, left), distance(number, left)
    h.claim("in_order", queue.o.payload == item, when=queue.o.valid & (ahead == 0))
    h.claim("nothing_invented", held != 0, when=queue.o.valid)
    h.claim("level_is_right", (queue.level == held) & (queue.empty == (held == 0)))
    h.claim("nothing_stuck", queue.o.valid, when=h.past(held != 0, 2) & (left == h.past(left, 2)))
    h.cover("leaves_a_full_queue", fires(queue.o) & (ahead == 0) & ~queue.i.ready & (item != 0))

    if depth > MAX_REGISTER_DEPTH:
        inner, bits = h.inside(queue, "_in_ram"), depth.bit_length()
        row = h.watch(inner.rows, number[: bits - 1])
        h.lemma("pointers", (inner.written == entered[:bits]) & (inner.read == (left + queue.o.valid)[:bits]))
        h.lemma("fits", held <= depth + queue.o.valid)
        h.lemma("kept", row == item, when=(ahead >= queue.o.valid) & (ahead < held))
    return h


def skid():
    queue = Skid(8)
    h, entered, left, number, item = numbered(queue)
    held = distance(entered, left)
    h.claim("in_order", queue.o.payload == item, when=(held == 1) & (left == number))
    h.claim("passes_through", queue.o.payload == queue.i.payload, when=held == 0)
    h.claim("holds_one", (held == ~queue.i.ready) & (queue.o.valid == queue.i.valid | held[0]))
    h.cover("leaves_late", fires(queue.o) & (held == 1) & (left == number) & (item != 0))
    return h


# One register, RAM whose free row is always written, and RAM where it is not.
@pytest.mark.parametrize("depth", [pytest.param(1, marks=signoff), 4, pytest.param(32, marks=signoff)])
def test_fifo(tmp_path, depth):
    prove(fifo(depth), tmp_path, depth=4)


@signoff
@pytest.mark.parametrize("depth", [1, 4])
def test_fifo_is_covered(tmp_path, depth):
    reach(fifo(depth), tmp_path, depth=10)


def test_a_fifo_that_writes_while_full_is_caught(tmp_path):
    with mutated(Fifo, "_in_ram", "self.i.ready if eager", "1 if eager"):
        refute(fifo(4), tmp_path, "in_order", depth=12)


@signoff
def test_skid(tmp_path):
    prove(skid(), tmp_path, depth=2)
    reach(skid(), tmp_path, depth=4)
