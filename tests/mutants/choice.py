"""The mutants of a run: the first in rank that are real logic. No test has any say in it."""

import gc
import inspect
import json
from collections import defaultdict

from amaranth.hdl import Fragment, _ir, _nir

from mrcnic.cache import cached
from mrcnic_hw.export.pins import Top

from .faults import SELECTED
from .subject import HERE, digest, given, run_on

SHORTLIST = 3
"""Places examined for each mutant wanted. Many are plain Python."""


def choose(subject):
    shortlist = subject.ranked()[: SHORTLIST * subject.count]
    copy = subject.copy_with(shortlist)

    def build(folder):
        print("Finding which places are real logic", flush=True)
        if run_on(copy, ["-m", __name__], (subject.designs, folder / "live.json"), folder):
            raise SystemExit("the changed source could not be elaborated")

    ingredients = [copy.name, digest([HERE / "choice.py"]), inspect.getsource(subject.designs)]
    live = set(json.loads((cached("census", ingredients, build) / "live.json").read_text()))
    return [mutant for mutant in shortlist if mutant.number in live][: subject.count]


def live_numbers(component):
    """Of the faults from which a path leads to an output of the component, bit by bit."""
    top = Top(component, taps=False)
    netlist = _ir.build_netlist(Fragment.get(top, None), ports=[SELECTED, *top.signals.values()])
    writers = defaultdict(list)
    for cell in netlist.cells:
        if isinstance(cell, _nir.SyncWritePort):
            writers[cell.memory].append(cell)

    reached, nets = set(), list(netlist.top.input_nets())
    while nets:
        if (net := nets.pop()).is_const or net in reached:
            continue
        reached.add(net)
        cell = netlist.cells[net.cell]
        nets += [source for source, _ in cell.comb_edges_to(net.bit)]
        if isinstance(cell, _nir.FlipFlop):
            nets.append(cell.data[net.bit])
        elif isinstance(cell, _nir.SyncReadPort | _nir.AsyncReadPort):
            nets += cell.input_nets()
            for writer in writers[cell.memory]:
                nets += [writer.data[net.bit], writer.en[net.bit], *writer.addr]

    selected = netlist.signals[SELECTED]
    return {
        sum(net.const << bit for bit, net in enumerate(cell.inputs[0]))
        for cell in (netlist.cells[index] for index in {net.cell for net in reached})
        if isinstance(cell, _nir.Operator) and cell.inputs[1:] == (selected,)
    }


if __name__ == "__main__":
    gc.disable()
    designs, file = given()
    file.write_text(json.dumps(sorted({number for design in designs() for number in live_numbers(design)})))
