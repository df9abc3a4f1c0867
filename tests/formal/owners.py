"""Follow one QP, any QP, through a block that is built around an `Owner`."""

from amaranth.hdl import Mux, Signal

from mrcnic_hw.abi.commands import QP_CONTEXT
from mrcnic_hw.messages import argument


class FollowedQp:
    """The row of one QP, wherever it is. Every other QP's row may hold anything at any time.

    `set_up` is high as a `SET_QP` for it is taken, with `context`. `in_hand` is high while a handler has it.
    """

    def __init__(self, h, block):
        owner, inner = block._owner, h.inside(block._owner, "_load_and_store")
        self.in_state = h.machine(block)
        self.number = h.constant(len(owner.row))
        self.context = argument(block.command.p, QP_CONTEXT)
        contexts, idle = owner._settings_ram, self.in_state("IDLE")
        self.set_up = contexts.write_enable & (contexts.write_address == self.number)
        self.settings = h.watch(contexts, self.number)
        stored, loaded = h.watch(inner.states, self.number), inner.loaded & (owner.row == self.number)
        self.in_hand = loaded & ~idle
        self.state = Signal(owner.state.shape())
        h.m.d.comb += self.state.eq(Mux(loaded, owner.state, stored))

        h.lemma("clean_row_is_stored", stored == owner.state, when=loaded & ~inner.dirty)
        h.lemma("handler_has_a_row", inner.loaded & inner.dirty, when=~idle)
        h.lemma("dirty_row_is_loaded", inner.loaded, when=inner.dirty)
        choice = h.inside(owner, "_choose")
        h.lemma("one_is_chosen", choice.any_chosen == sum(owner.chosen.values()))
        self.commanding = choice.commanding
        command, index = block.command, block.command.p.index[: len(owner.row)]
        h.lemma("command_waits", command.valid & (index == owner.next_row), when=owner.chosen["command"])
        h.lemma("command_waits", command.valid & (index == owner.row), when=self.commanding)
        h.lemma("command_is_taken_once", ~owner.chosen["command"], when=idle & self.commanding)
