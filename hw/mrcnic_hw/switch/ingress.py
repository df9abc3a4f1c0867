"""The input half of a port."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.scheduled import Kind
from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.lib.axi import MacBeat
from mrcnic_hw.switch.account import Balance
from mrcnic_hw.switch.admission import Admission, Outcome
from mrcnic_hw.switch.arn.notices import Avoidance, Notice, NoticeReader
from mrcnic_hw.switch.backlog import ADMISSION_CYCLES, Backlog
from mrcnic_hw.switch.classifier import Classifier
from mrcnic_hw.switch.csig.keeper import Keeper
from mrcnic_hw.switch.mesh import Load, Offer, Room, Settings, each, port_number
from mrcnic_hw.switch.parser import Parser
from mrcnic_hw.switch.pauses import PAUSES, PauseReader
from mrcnic_hw.switch.router import Router
from mrcnic_hw.switch.rules.matcher import ACTIONS, Matcher
from mrcnic_hw.switch.scheduled.tags import tag_of
from mrcnic_hw.switch.usids import UsidPopper
from mrcnic_hw.switch.writer import Writer


class Ingress(wiring.Component):
    """Parse, route and admit frames, and write them to their outputs. It takes a beat in every cycle.

        beats -+-> Parser -+-> Router -----+-> Admission
               |           +-> Classifier -+       |
               |           +-> UsidPopper ---+     |
               +-> Backlog ------------------+-> Writer -> offer

    With `csig` the beats first pass a `Keeper`, and with rules a `Matcher`.

    Members
    -------
    number, settings, link_up, rooms, beats : In
    offer : Out(Offer)
    admitting, outcome : Out
        A frame is being decided, and a cycle later the counter that it steps.
    busy : Out
    loads : In, only with `adaptive`
    overflows : Out, only with classes
    balances : In, and pauses : Out, only with lossless classes
        A pause comes with `admitting`.
    hits : Out, only with rules
    avoidance : In, and heard : Out, only with `arn`
        A notice comes with `admitting`.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self._config = config
        lossless = {"balances": In(Balance(config)).array(config.lossless_classes), "pauses": Out(PAUSES)}
        heard = stream.Signature(Notice(config), always_ready=True)
        super().__init__(
            {
                "number": In(port_number(config)),
                "settings": In(Settings(config)),
                "link_up": In(config.ports),
                "rooms": In(Room(config)).array(config.ports),
                "beats": In(stream.Signature(MacBeat(config.data_bits))),
                "offer": Out(Offer(config)),
                "admitting": Out(1),
                "outcome": Out(Outcome(config)),
                "busy": Out(1),
                **({"loads": In(Load(config)).array(config.ports)} if config.adaptive else {}),
                **({"overflows": Out(config.classes)} if config.classes > 1 else {}),
                **(lossless if config.lossless else {}),
                **({"hits": Out(config.rules)} if config.rules else {}),
                **({"avoidance": In(Avoidance(config)), "heard": Out(heard)} if config.arn else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.parser = parser = Parser(config)
        m.submodules.router = router = Router(config)
        m.submodules.classifier = classifier = Classifier(config)
        m.submodules.admission = admission = Admission(config)
        m.submodules.popper = popper = UsidPopper()
        m.submodules.backlog = backlog = Backlog(config)
        m.submodules.writer = writer = Writer(config)
        for block in (router, classifier, admission):
            wiring.connect(m, wiring.flipped(self.settings), block.settings)
        beat, valid = self.beats.payload, self.beats.valid
        if config.csig:
            m.submodules.keeper = keeper = Keeper(config)
            m.d.comb += [keeper.i.payload.eq(beat), keeper.i.valid.eq(valid), keeper.o.ready.eq(1)]
            beat, valid = keeper.o.payload, keeper.o.valid
        if config.rules:
            m.submodules.matcher = matcher = Matcher(config)
            m.d.comb += [matcher.beat.eq(beat), matcher.beat_valid.eq(valid)]
            beat, valid = matcher.passed, matcher.passed_valid
        for taker in (parser, backlog):
            m.d.comb += [taker.beat.eq(beat), taker.beat_valid.eq(valid)]
        wiring.connect(m, parser.parsed, router.parsed, classifier.parsed, popper.parsed)
        wiring.connect(m, writer.offer, wiring.flipped(self.offer))

        m.d.comb += [
            self.beats.ready.eq(1),
            router.link_up.eq(self.link_up),
            router.previewing.eq(parser.previewing),
            router.preview.eq(parser.preview),
            popper.take.eq(backlog.take_destination),
            admission.number.eq(self.number),
            *each(admission.rooms, self.rooms),
            admission.valid.eq(classifier.valid),
            admission.candidate.eq(classifier.candidate),
            admission.port.eq(router.port),
            admission.routable.eq(router.routable),
            admission.srv6.eq(router.srv6),
            backlog.destination_available.eq(popper.available),
            backlog.ends_runt.eq(parser.ends_runt),
            backlog.release.eq(classifier.valid & ~classifier.candidate.runt),
            writer.start.eq(backlog.release),
            writer.target.eq(admission.target),
            writer.limit.eq(admission.limit),
            writer.rewrite.eq(admission.rewrite),
            writer.destination.eq(popper.destination),
            writer.valid.eq(backlog.valid),
            writer.beat.eq(backlog.data),
            writer.ending.eq(backlog.ending),
            writer.admitted.eq(admission.admitted),
            self.admitting.eq(admission.valid),
            self.outcome.eq(admission.outcome),
            self.busy.eq(parser.busy | classifier.busy | backlog.busy | admission.outcome.as_value().any()),
        ]
        if config.csig:
            self._keep_tags(m, keeper, admission, writer)
        if config.adaptive:
            m.d.comb += [router.number.eq(self.number), *each(router.loads, self.loads)]
        if config.classes > 1:
            m.d.comb += self.overflows.eq(admission.overflows)
        if config.lossless:
            m.submodules.pause_reader = pause_reader = PauseReader()
            wiring.connect(m, pause_reader.pauses, wiring.flipped(self.pauses))
            wiring.connect(m, parser.parsed, pause_reader.parsed)
            m.d.comb += [admission.is_pause.eq(self.pauses.valid), *each(admission.balances, self.balances)]
        if config.rules:
            self._apply_rules(m, matcher, router, admission)
        if config.edge_ports:
            tag = tag_of(beat.data)
            m.d.comb += [router.sprayed.eq(tag.kind == Kind.DATA), router.turn.eq(tag.turn)]
        if config.arn:
            m.submodules.notice_reader = notice_reader = NoticeReader(config)
            wiring.connect(m, notice_reader.heard, wiring.flipped(self.heard))
            wiring.connect(m, parser.parsed, notice_reader.parsed)
            m.d.comb += [
                notice_reader.listening.eq(self.settings.arn.as_value().bit_select(self.number, 1)),
                router.avoidance.eq(self.avoidance),
                admission.is_notice.eq(self.heard.valid),
            ]
        return m

    def _keep_tags(self, m: Module, keeper: Keeper, admission: Admission, writer: Writer) -> None:
        m.d.comb += [
            keeper.ethertype.eq(self.settings.csig.ethertype),
            keeper.admitting.eq(admission.valid),
            keeper.runt.eq(admission.candidate.runt),
            keeper.trimmed.eq(admission.rewrite.trimmed),
            writer.limit.csig.eq(keeper.tag),
        ]
        with m.If(keeper.busy):
            m.d.comb += self.busy.eq(1)

    def _apply_rules(self, m: Module, matcher: Matcher, router: Router, admission: Admission) -> None:
        wiring.connect(m, wiring.flipped(self.settings), matcher.settings)
        actions = matcher.verdict.actions
        for cycle in range(ADMISSION_CYCLES):
            earlier, actions = actions, Signal(ACTIONS, name=f"actions{cycle}")
            m.d.sync += actions.eq(earlier)
        m.d.comb += [
            router.hashing.eq(matcher.verdict.hashing),
            router.key.eq(matcher.verdict.key),
            admission.refused.eq(actions.drop),
            self.hits.eq(matcher.hits),
        ]
        with m.If(actions.classed):
            number = actions.traffic_class
            m.d.comb += admission.candidate.traffic_class.eq(Mux(number < self._config.classes, number, 0))
        with m.If(matcher.busy):
            m.d.comb += self.busy.eq(1)
