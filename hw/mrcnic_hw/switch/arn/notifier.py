"""The sweep of a switch's routes, which applies what its neighbours have said and finds what to tell them."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.arn import PERIODS_PER_AGE
from mrcnic_hw.abi.switch import DETOUR_MASKS, SETTLE_CYCLES, SwitchConfig
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.switch.arn.notices import Avoidance, Notice, notice_words
from mrcnic_hw.switch.live import ports_of_group
from mrcnic_hw.switch.mesh import Settings


class Notifier(wiring.Component):
    """Visit every row, one a cycle, after a change of carrier, after news, and each period while any is lost.

    A row is lost if it leads to a neighbour, and each of its ports is dark or has said that it is lost.
    The first round after reset only clears what the inputs avoid. No row is read while a RAM is written.

    Members
    -------
    settings, link_up : In
    heard : In, one for each port
    avoidance : Out
    notice, wanted : Out
        The ports that have yet to begin it. The round waits for those that keep their carrier.
    sending : In
    busy : Out

    The tap `arn_visit` comes with each row, and `arn_age` when what has not been heard again grows older.
    """

    def __init__(self, config: SwitchConfig) -> None:
        if not config.arn:
            raise ValueError("a notifier needs arn = 1")
        self._config = config
        self.taps = {"arn_visit": Tap.of({"telling": 1}), "arn_age": Tap.of({})}
        super().__init__(
            {
                "settings": In(Settings(config)),
                "link_up": In(config.ports),
                "heard": In(stream.Signature(Notice(config), always_ready=True)).array(config.ports),
                "avoidance": Out(Avoidance(config)),
                "notice": Out(Notice(config)),
                "wanted": Out(config.ports),
                "sending": In(config.ports),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, route, row_bits = self._config, self.settings.route, len(self.notice.lost).bit_length() - 1
        carriers = [self.link_up]
        for cycle in range(SETTLE_CYCLES):
            carriers.append(Signal(config.ports, name=f"carrier{cycle}", init=(1 << config.ports) - 1))
            m.d.sync += carriers[-1].eq(carriers[-2])

        # `row` is read, and a cycle later `visited` is judged.
        running, row, reading = Signal(init=1), Signal(range(config.routes)), Signal()
        visiting, visited, was_routing = Signal(), Signal.like(row), Signal()
        ends_word = visiting & visited[:row_bits].all()
        writing = route.valid | was_routing | Cat(each.valid for each in self.heard).any()
        waiting = ends_word | (self.wanted | self.sending).any()
        m.d.comb += reading.eq(running & ~writing & ~waiting)
        m.d.sync += [
            was_routing.eq(route.valid),
            visiting.eq(reading),
            visited.eq(row),
            row.eq(row + reading),
        ]
        with m.If(reading & row.all()):
            m.d.sync += running.eq(0)

        m.submodules.routes = routes = Ram(config.ports, config.routes)
        withdrawn = self.settings.detour.as_value()[DETOUR_MASKS["withdrawn"] :]
        allowed = ports_of_group(route.p.first, route.p.count, config.ports) & ~withdrawn
        m.d.comb += routes.write(route.p.row, allowed, when=route.valid & (route.p.row < config.routes))
        m.d.comb += routes.read(row, when=reading)
        refusing, remembers, news = self._remember(m, row[row_bits:], visited[:row_bits], reading)

        telling, has_lost, avoidance = Signal(), Signal(), self.avoidance
        m.d.sync += [avoidance.valid.eq(visiting), avoidance.row.eq(visited), avoidance.ports.eq(refusing)]
        cleared, neighbours = Signal(), self.settings.arn.as_value()[: config.ports]
        m.d.sync += avoidance.ready.eq(cleared)
        m.d.comb += self.taps["arn_visit"].report(visiting & cleared, telling=telling)
        m.d.sync += self.wanted.eq(self.wanted & ~self.sending & carriers[-1])
        with m.If(visiting):
            listed = telling & (visited < self.settings.route_rows.rows)
            good = routes.read_data & carriers[-1] & ~refusing
            lost = Cat(self.notice.lost[1:], listed & (routes.read_data & neighbours).any() & ~good.any())
            m.d.sync += [self.notice.lost.eq(lost), self.notice.word.eq(visited[row_bits:])]
            with m.If(ends_word & lost.any()):
                m.d.sync += [self.wanted.eq(neighbours & carriers[-1]), has_lost.eq(1)]
            with m.If(~cleared):
                m.d.sync += [avoidance.ports.eq(0), cleared.eq(visited.all())]

        under_way = running | visiting | waiting
        changed = news | (carriers[-1] != carriers[-2])
        with m.If(self._schedule(m, changed, active=remembers | has_lost, under_way=under_way)):
            m.d.sync += [running.eq(1), telling.eq(self.settings.arn.period_cycles.any()), has_lost.eq(0)]
        with m.If(under_way | avoidance.valid | (carriers[0] != carriers[-1])):
            m.d.comb += self.busy.eq(1)
        return m

    def _remember(self, m: Module, word: Value, place: Value, reading: Value) -> tuple[Value, Value, Value]:
        """The ports that have lost the visited row; whether anything is remembered; and whether news came.

        A word of a port's RAM counts only while it is `fresh` or `stale`, so it needs no initial contents.
        """
        words, refusing, known, news = notice_words(self._config), Signal(self._config.ports), [], []
        for port, heard in enumerate(self.heard):
            m.submodules[f"heard{port}"] = said = Ram(len(heard.p.lost), max(words, 2))
            m.d.comb += [
                *said.write(heard.p.word, heard.p.lost, when=heard.valid),
                *said.read(word, when=reading),
            ]
            fresh, stale = (Signal(words, name=f"{name}{port}") for name in ("fresh", "stale"))
            newest, counts = Mux(heard.valid, 1 << heard.p.word, 0), Signal(name=f"counts{port}")
            m.d.sync += [fresh.eq(fresh | newest), counts.eq((fresh | stale).bit_select(word, 1))]
            with m.If(self.taps["arn_age"].valid):
                m.d.sync += [fresh.eq(newest), stale.eq(fresh)]
            m.d.comb += refusing[port].eq(counts & said.read_data.bit_select(place, 1))
            known.append(fresh | stale)
            news.append(newest & ~known[-1])
        return refusing, Cat(known).any(), Cat(news).any()

    def _schedule(self, m: Module, changed: Value, *, active: Value, under_way: Value) -> Value:
        """Whether a round begins. Only a period's round ages anything."""
        period, due, was_on = self.settings.arn.period_cycles, Signal(), Signal()
        waited, periods, beginning = Signal.like(period), Signal(range(PERIODS_PER_AGE)), Signal()
        over = active & (waited >= period)
        m.d.comb += [beginning.eq((due | over) & ~under_way), self.busy.eq(due | active)]
        m.d.sync += [was_on.eq(period.any()), due.eq(due & ~beginning | changed | period.any() & ~was_on)]
        m.d.sync += waited.eq(Mux(active | under_way, waited + ~over, 0))
        with m.If(beginning & over):
            m.d.sync += [waited.eq(0), periods.eq(periods + 1)]
            m.d.comb += self.taps["arn_age"].valid.eq(periods.all())
        return beginning
