"""The link options at one port, which a NIC's ports have too."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring

from mrcnic_hw.abi.switch import SwitchConfig, link_blocks
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.link import llr
from mrcnic_hw.link.ends import behind

_TAPS = {"llr": llr.TAP}


def link_taps(config: SwitchConfig) -> dict[str, Tap]:
    return {block.name: Tap.of(_TAPS[block.name]) for block in link_blocks(config)}


def add_link_ends(
    m: Module, config: SwitchConfig, port: wiring.Component
) -> tuple[stream.Interface, stream.Interface, Value]:
    """Returns what stands for `m_axis` and for `s_axis`, and whether they are busy."""
    ends: dict[str, wiring.Component] = {}
    if config.llr_bytes:
        ends["llr"] = retry = llr.Retry(config.data_bits, config.llr_bytes, config.max_frame_bytes)
        m.d.comb += retry.llr.eq(port.settings.llr)
    for name, end in ends.items():
        m.submodules[name] = end
        tap, cycles = end.taps[name], getattr(port.settings, f"{name}_tick").cycles
        left = Signal.like(cycles, name=f"{name}_left")
        m.d.sync += left.eq(Mux(end.busy & left.any(), left - 1, cycles))
        m.d.comb += [
            end.tick.eq(end.busy & ~left.any()),
            end.carrier.eq(port.link_up.bit_select(port.number, 1)),
            *(port.steps[counter].eq(getattr(end.count, counter)) for counter in end.count.signature.members),
            port.taps[name].valid.eq(tap.valid),
            port.taps[name].data.eq(tap.data),
        ]
    streams = behind(m, ends.values(), wiring.flipped(port.m_axis), wiring.flipped(port.s_axis))
    return *streams, Cat(end.busy for end in ends.values()).any()
