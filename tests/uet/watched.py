"""The model back end under the monitor of the pins, without its deadlines."""

from mrcnic.backends.model import ModelSimulation
from mrcnic.checks.pins import events
from mrcnic.checks.pins.adapter import RING_BUS, Adapter, RegisterAnswer, RegisterWrite, described
from mrcnic.checks.pins.monitor import Monitor


class WatchedModel(ModelSimulation):
    def __init__(self, setup, **_):
        super().__init__(setup)
        for number, host in enumerate(self.hosts):
            self._watch(f"host{number}", host, setup)

    def _watch(self, name, host, setup):
        cycle_ns = 1000 / setup.clock_mhz
        adapter = Adapter(Monitor(described(name, setup.nic, cycle_ns)), setup.nic)

        def see(kind, *fields):
            adapter.see(kind(int(self.now_ns / cycle_ns), *fields))

        def before(method, look):
            original = getattr(host, method)
            setattr(host, method, lambda *arguments: (look(*arguments), original(*arguments))[1])

        def access(it):
            bus = RING_BUS if it.master is None else it.master
            if it.data is None:
                see(events.MemoryRead, bus, it.address, host.read(it.address, it.length)[0])
            else:
                see(events.MemoryWrite, bus, it.address, bytes(it.data))

        before("write_register", lambda *write: (see(RegisterWrite, *write), see(RegisterAnswer)))
        before("receive", lambda port, frame: see(events.FrameIn, port.number, bytes(frame)))
        before("_send", lambda port, frame: see(events.FrameOut, port.number, bytes(frame)))
        before("finish_access", access)
