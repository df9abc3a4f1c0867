"""The link options at one port, which a NIC's ports have too."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring

from mrcnic_hw.abi.cbfc import channel_name
from mrcnic_hw.abi.switch import SwitchConfig, link_blocks
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.link import cbfc, llr
from mrcnic_hw.link.ends import behind
from mrcnic_hw.switch.egress import Egress
from mrcnic_hw.switch.ingress import Ingress
from mrcnic_hw.switch.mesh import each


def link_taps(config: SwitchConfig) -> dict[str, Tap]:
    fields = {"llr": llr.TAP, "cbfc": cbfc.tap_fields(config.lossless_classes)}
    return {block.name: Tap.of(fields[block.name]) for block in link_blocks(config)}


def add_link_ends(
    m: Module, config: SwitchConfig, port: wiring.Component, ingress: Ingress, egress: Egress
) -> tuple[stream.Interface, stream.Interface, Value]:
    """Returns what stands for `m_axis` and for `s_axis`, and whether they are busy."""
    ends: dict[str, wiring.Component] = {}
    if config.llr_bytes:
        ends["llr"] = retry = llr.Retry(config.data_bits, config.llr_bytes, config.max_link_bytes)
        m.d.comb += retry.llr.eq(port.settings.llr)
    if config.cbfc:
        ends["cbfc"] = credits = cbfc.Credits(config.data_bits, config.lossless_classes)
        m.d.comb += [
            *credits.settings_from(port.settings),
            *each(credits.held, (balance.held_cells for balance in ingress.balances)),
            egress.starved[config.lossless.start :].eq(credits.blocked),
        ]
        last_hop = port.settings.cbfc_last_hop.credits
        for number, channel in enumerate(credits.channels):
            used = getattr(port.settings, channel_name(number)).credits.any()
            with m.If(used & port.settings.port.last_hop & last_hop.any()):
                m.d.comb += channel.credits.eq(last_hop)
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
