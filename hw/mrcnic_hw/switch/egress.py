"""The output half of a port."""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.switch.arbiter import Arbiter
from mrcnic_hw.switch.csig.stamper import Stamper
from mrcnic_hw.switch.marker import Marker
from mrcnic_hw.switch.mesh import (
    Offer,
    Settings,
    class_rooms,
    each,
    port_number,
    queue_number,
    queue_settings,
    shown_members,
    total,
)
from mrcnic_hw.switch.queue import Queue
from mrcnic_hw.switch.reader import Reader
from mrcnic_hw.switch.scheduler import Scheduler


class Egress(wiring.Component):
    """Queue, schedule, mark and send the frames that any input offers to this port.

        offers -+-> control Queue -----------+-> Scheduler
                +-> data Queues -> Arbiter --+       |
                +-------------------------------> Reader -> Marker -> beats

    With one class there is no arbiter. With `csig`, a `stamper` follows the marker.

    Members
    -------
    number, settings, offers : In
    room, beats : Out
    departing, queue : Out
        One cycle for each frame, and the queue that it leaves.
    leaving : Out
        The frame that departs is not bad, and so will come out.
    marked, marked_class : Out
    busy : Out
    load : Out, only with `adaptive`
    paused, halted : In, and release, drained : Out, only with lossless classes
        The classes that may not depart, and that nothing may. Every frame that has departed is out.
    starved : In, only with `cbfc`
        The classes that have no credit.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self._config = config
        self.stamper = Stamper(config) if config.csig else None
        lossless = {"paused": In(config.classes), "halted": In(1), "drained": Out(1)}
        lossless |= {"starved": In(config.classes)} if config.cbfc else {}
        super().__init__(
            {
                "number": In(port_number(config)),
                "settings": In(Settings(config)),
                "offers": In(Offer(config)).array(config.ports),
                **shown_members(config),
                "beats": Out(stream.Signature(Beat(config.data_bits))),
                "departing": Out(1),
                "leaving": Out(1),
                "queue": Out(queue_number(config)),
                "marked": Out(1),
                "marked_class": Out(range(config.classes)),
                "busy": Out(1),
                **(lossless if config.lossless else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, offers = self._config, self.offers
        *classes, control = queues = self._add_queues(m)
        m.submodules.scheduler = scheduler = Scheduler(config)
        m.submodules.reader = reader = Reader(config)
        m.submodules.marker = marker = Marker(config, max(len(queue.depth_cells) for queue in classes))
        for block in (scheduler, marker):
            wiring.connect(m, wiring.flipped(self.settings), block.settings)
        data, queue = self._merge(m, classes, scheduler.is_control)
        wiring.connect(m, data, scheduler.data)
        wiring.connect(m, control.frames, scheduler.control)
        wiring.connect(m, self.stamper.o if self.stamper else marker.beats, wiring.flipped(self.beats))

        for follower in (reader, marker):
            m.d.comb += [
                follower.number.eq(self.number),
                follower.departing.eq(scheduler.departing),
                follower.queue.eq(self.queue),
            ]
        m.d.comb += [
            scheduler.free.eq(reader.free & ~self.halted if config.lossless else reader.free),
            *each(reader.written, (offer.written for offer in offers)),
            *each(reader.rows, (offer.row for offer in offers)),
            *each(reader.beats, (offer.data for offer in offers)),
            reader.frame.eq(scheduler.frame),
            reader.advance.eq(marker.advance),
            *each(marker.depths_cells, (queue.depth_cells for queue in classes)),
            marker.charge.eq(data.p.charge),
            marker.valid.eq(reader.valid),
            marker.data.eq(reader.data),
            marker.end.eq(reader.end),
            marker.last.eq(reader.last),
            self.departing.eq(scheduler.departing),
            self.leaving.eq(scheduler.departing & ~scheduler.frame.bad),
            self.queue.eq(queue),
            self.marked.eq(marker.marked),
            self.marked_class.eq(marker.marked_class),
        ]
        queued = Cat(queue.depth_cells.any() for queue in queues).any()
        m.d.comb += self.busy.eq(queued | scheduler.busy | reader.busy | self.beats.valid)

        if self.stamper:
            self._stamp(m, self.stamper, queues, scheduler, marker)
        if config.adaptive:
            m.d.comb += self.load.cells.eq(total([queue.depth_cells for queue in queues]))
        if config.lossless:
            m.d.comb += self.drained.eq(~reader.busy & ~self.beats.valid)
            m.d.sync += self.release.eq(0)
            with m.If(self.departing):
                m.d.sync += [*copy_fields(self.release, scheduler.frame), self.release.queue.eq(self.queue)]
        return m

    def _stamp(
        self, m: Module, stamper: Stamper, queues: list[Queue], scheduler: Scheduler, marker: Marker
    ) -> None:
        m.submodules.stamper = stamper
        wiring.connect(m, marker.beats, stamper.i)
        m.d.comb += [
            *(getattr(stamper, name).eq(getattr(self, name)) for name in ("number", "leaving", "queue")),
            *(getattr(stamper, name).eq(getattr(self.settings, name)) for name in ("csig", "csig_port")),
            *each(stamper.depths_cells, (queue.depth_cells for queue in queues)),
            stamper.charge.eq(scheduler.frame.charge),
            stamper.tag.eq(scheduler.frame.csig),
            stamper.advance.eq(marker.advance),
        ]
        with m.If(stamper.busy):
            m.d.comb += self.busy.eq(1)

    def _add_queues(self, m: Module) -> list[Queue]:
        config, offers, port = self._config, self.offers, self.settings.port
        names = ["data", *(f"class{number}" for number in range(1, config.classes)), "control"]
        settings = queue_settings(config, self.settings)
        limits = [*(each_class.data_limit_cells for each_class in settings), port.control_limit_cells]
        queues = [Queue(config, number) for number in range(len(names))]
        for number, queue in enumerate(queues):
            m.submodules[names[number]] = queue
            m.d.comb += [
                queue.identity.valid.eq(1),
                queue.identity.port.eq(self.number),
                queue.identity.queue.eq(number),
                queue.limit_cells.eq(limits[number]),
                *each(queue.admitted, (offer.admitted for offer in offers)),
                *each(queue.charges, (offer.charge for offer in offers)),
                *each(queue.stored, (offer.stored for offer in offers)),
                *each(queue.descriptors, (offer.descriptor for offer in offers)),
            ]
        m.d.sync += self.room.control_cells.eq(queues[-1].room_cells)
        for room, queue, given in zip(class_rooms(config, self.room), queues, settings, strict=False):
            m.d.sync += [room.data_cells.eq(queue.room_cells), *copy_fields(room, given)]
        return queues

    def _merge(self, m: Module, classes: list[Queue], is_control: Value) -> tuple[stream.Interface, Value]:
        """The data as one stream, and the number of the queue that the scheduler is choosing."""
        if len(classes) == 1:
            return classes[0].frames, is_control
        m.submodules.arbiter = arbiter = Arbiter(self._config)
        wiring.connect(m, wiring.flipped(self.settings), arbiter.settings)
        for queue, frames in zip(classes, arbiter.classes, strict=True):
            wiring.connect(m, queue.frames, frames)
        if self._config.lossless:
            m.d.comb += arbiter.paused.eq(self.paused | self.starved if self._config.cbfc else self.paused)
        return arbiter.frames, Mux(is_control, len(classes), arbiter.chosen)
