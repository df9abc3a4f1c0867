"""The output of each frame: by uSID, by hop field, by load or by hash."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.switch import DETOUR, DETOUR_MASKS, HOP_FIELD, ROUTE, SwitchConfig
from mrcnic_hw.lib.layout import copy_fields, subset
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.switch import words
from mrcnic_hw.switch.arn.notices import Avoidance
from mrcnic_hw.switch.balancer import Balancer
from mrcnic_hw.switch.header import HEADER_BITS, Header
from mrcnic_hw.switch.live import nth_port, population, ports_of_group
from mrcnic_hw.switch.mesh import Load, Settings, each, port_number
from mrcnic_hw.switch.parser import PARSED

LANE_MULTIPLIERS = (0x9E37, 0x85EB, 0xC2B3, 0xA54F)
FINAL_MULTIPLIER = 0xD6E9
HOP_BITS = (1 << HOP_FIELD.fields["width"].bits) - 1


def _mix(value: Value, multiplier: int) -> Value:
    product = value * multiplier
    return product[16:32] ^ product[:16]


def _newest(m: Module, ram: Ram) -> Value:
    """The row that was read a cycle ago, even if it was being written."""
    collided, newer = Signal(), Signal.like(ram.write_data)
    m.d.sync += collided.eq(ram.write_enable & (ram.write_address == ram.read_address))
    m.d.sync += newer.eq(ram.write_data)
    return Mux(collided, newer, ram.read_data)


class Router(wiring.Component):
    """Find a group of ports and pick one. Three cycles of latency, one frame a cycle; it never stalls.

    A frame whose hashed port is not live takes one of the live ones, by a second hash, so the others keep
    their ports. A row that is read while it is written gives the new row.

    Members
    -------
    settings : In(Settings)
    link_up : In
    previewing, preview : In
        The header a cycle early, so that the multipliers of the hash can start from registers.
    parsed : In(PARSED)
    port, routable : Out
    srv6 : Out
        A uSID named the port, or failed to.
    number, loads : In, only with `adaptive`
    hashing, key : In, only with rules
        With `preview`: hash that in place of the ports and the flow label.
    avoidance : In, only with `arn`
        Those ports are not live for that row, unless no other is.
    sprayed, turn : In, only with edges
        With `preview`: take the live port that is so many 256ths along them.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self._config = config
        self._second_cycle = Signal(name="second_cycle")
        rations = {**subset(DETOUR, "share"), "rationed": config.ports} if config.adaptive else {}
        self._row = data.StructLayout({**subset(ROUTE, "first", "count"), "live": config.ports, **rations})
        adaptive = {"number": In(port_number(config)), "loads": In(Load(config)).array(config.ports)}
        super().__init__(
            {
                **(adaptive if config.adaptive else {}),
                **({"hashing": In(1), "key": In(16)} if config.rules else {}),
                **({"avoidance": In(Avoidance(config))} if config.arn else {}),
                **({"sprayed": In(1), "turn": In(8)} if config.edge_ports else {}),
                "settings": In(Settings(config)),
                "link_up": In(config.ports),
                "previewing": In(1),
                "preview": In(HEADER_BITS),
                "parsed": In(PARSED),
                "port": Out(port_number(config)),
                "routable": Out(1),
                "srv6": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        header, third_cycle = Header(self.parsed.header), Signal()
        m.d.sync += [self._second_cycle.eq(self.parsed.valid), third_cycle.eq(self._second_cycle)]
        group, srv6 = self._find_group(m, header)
        (fraction, second_fraction), hop = self._hash(m, Header(self.preview)), self._hop(m, header)
        steered = self.settings.hop_field.width.any() & (hop < group.count)
        member, bits = Mux(steered, hop, (fraction * group.count)[16:]), len(self.port)
        # Only as wide as a port number, since it follows a multiplier.
        port, too_large = group.first[:bits] + member[:bits], (group.first | member)[bits:].any()
        if self._config.edge_ports:
            sprayed, turn = self._delay_turn(m)
            second_fraction = Mux(sprayed, turn << 8, second_fraction)
        other = nth_port(m, group.live, (second_fraction * population(m, group.live))[16:])
        with m.If(third_cycle):
            m.d.sync += self.srv6.eq(srv6)
            with m.If(srv6 | steered):
                exists = group.count.any() & ~too_large & (port < self._config.ports)
                m.d.sync += [self.port.eq(port), self.routable.eq(exists)]
            with m.Else():
                is_live = ~too_large & group.live.bit_select(port, 1)
                if self._config.edge_ports:
                    is_live &= ~sprayed
                m.d.sync += [self.port.eq(Mux(is_live, port, other)), self.routable.eq(group.live.any())]
        if self._config.adaptive:
            self._adapt(m, third_cycle, group, named=srv6 | steered)
        return m

    def _delay_turn(self, m: Module) -> tuple[Value, Value]:
        """Until the third cycle."""
        both = Cat(self.sprayed, self.turn)
        for cycle in range(3):
            earlier, both = both, Signal(len(both), name=f"turn{cycle}")
            m.d.sync += both.eq(earlier)
        return both[0], both[1:]

    def _adapt(self, m: Module, valid: Value, group: data.View, *, named: Value) -> None:
        """Overrule the hash, but not a sender that has `named` the port."""
        m.submodules.balancer = balancer = Balancer(self._config)
        m.d.comb += [
            balancer.number.eq(self.number),
            balancer.slack_cells.eq(self.settings.adaptive.slack_cells),
            *each(balancer.loads, self.loads),
            balancer.valid.eq(valid),
            *(getattr(balancer, name).eq(group[name]) for name, _ in self._row),
        ]
        with m.If(valid & self.settings.adaptive.enable & ~named):
            m.d.sync += self.port.eq(balancer.port)

    def _find_group(self, m: Module, header: Header) -> tuple[data.View, Value]:
        config, route, srv6 = self._config, self.settings.route, self.settings.srv6
        m.submodules.routes = routes = Ram(self._row, config.routes)
        m.d.comb += [
            *copy_fields(routes.write_data, route.payload),
            routes.write_address.eq(route.p.row),
            routes.write_enable.eq(route.valid & (route.p.row < config.routes)),
            *routes.read(header.row, when=self.parsed.valid),
        ]
        row, had_carrier = self._add_detours(m, routes), Signal.like(self.link_up)
        m.d.sync += had_carrier.eq(self.link_up)
        listed, has_usid, named_port = Signal(), Signal(), Signal(16)
        with m.If(self.parsed.valid):
            m.d.sync += [
                listed.eq((header.row < self.settings.route_rows.rows) & (header.row < config.routes)),
                has_usid.eq(srv6.enable & header.ipv6 & (header.locator == srv6.locator)),
                named_port.eq(header.word(words.SRV6_USID) - srv6.first_usid),
            ]
        group, by_usid, live = Signal(self._row), Signal(), row.live & had_carrier
        if config.arn:
            preferred = live & ~self._avoided(m, header)
            live = Mux(preferred.any(), preferred, live)
        with m.If(self._second_cycle):
            m.d.sync += [group.eq(0), by_usid.eq(has_usid)]
            with m.If(has_usid):
                m.d.sync += [group.first.eq(named_port), group.count.eq(named_port < config.ports)]
            with m.Elif(listed):
                m.d.sync += [group.eq(row), group.live.eq(live)]
        return group, by_usid

    def _add_detours(self, m: Module, routes: Ram) -> data.View:
        """Write them with each row. Returns the row that was read."""
        written, given, route = routes.write_data, self.settings.detour, self.settings.route.p
        withdrawn, rationed = (given.as_value()[low:] for low in DETOUR_MASKS.values())
        m.d.comb += written.live.eq(ports_of_group(route.first, route.count, self._config.ports) & ~withdrawn)
        if self._config.adaptive:
            m.d.comb += [written.share.eq(given.share), written.rationed.eq(rationed)]
        return self._row(_newest(m, routes))

    def _avoided(self, m: Module, header: Header) -> Value:
        m.submodules.avoided = avoided = Ram(self._config.ports, self._config.routes)
        m.d.comb += avoided.write(self.avoidance.row, self.avoidance.ports, when=self.avoidance.valid)
        m.d.comb += avoided.read(header.row, when=self.parsed.valid)
        return Mux(self.avoidance.ready, _newest(m, avoided), 0)

    def _hash(self, m: Module, header: Header) -> tuple[Value, Value]:
        """Two unrelated fractions of 16 bits."""
        low, high = self.settings.hash.salt[:16], self.settings.hash.salt[16:]
        port, rest = header.source_port, header.label[:16] ^ header.label[16:] ^ header.destination_port
        if self._config.rules:
            port, rest = Mux(self.hashing, self.key, port), Mux(self.hashing, 0, rest)
        terms = (header.folded_source ^ low, header.folded_destination ^ high, port ^ high, rest ^ low)
        keys, lanes = (
            [Signal(16, name=f"{name}{index}", reset_less=True) for index in range(len(terms))]
            for name in ("key", "lane")
        )
        with m.If(self.previewing):
            m.d.sync += [key.eq(term) for key, term in zip(keys, terms, strict=True)]
        with m.If(self.parsed.valid):
            for lane, key, multiplier in zip(lanes, keys, LANE_MULTIPLIERS, strict=True):
                m.d.sync += lane.eq(_mix(key, multiplier))
        fraction, second_fraction = Signal(16, reset_less=True), Signal(16, reset_less=True)
        with m.If(self._second_cycle):
            joined = lanes[0] ^ lanes[1] ^ lanes[2] ^ lanes[3]
            m.d.sync += [fraction.eq(_mix(joined, FINAL_MULTIPLIER)), second_fraction.eq(joined)]
        return fraction, second_fraction

    def _hop(self, m: Module, header: Header) -> Value:
        field = self.settings.hop_field
        entropy, hop = Signal(32, reset_less=True), Signal(HOP_BITS, reset_less=True)
        with m.If(self.parsed.valid):
            m.d.sync += entropy.eq(Cat(header.source_port, header.label))
        with m.If(self._second_cycle):
            m.d.sync += hop.eq(entropy >> field.offset & (1 << field.width) - 1)
        return hop
