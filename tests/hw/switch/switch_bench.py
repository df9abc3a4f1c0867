"""The kit's switch or lone port, with no MACs, and the sums that its counters must keep."""

from mrcnic.testbench import RtlSwitch
from tests.bench import Bench, described, parameters


class SwitchRig(RtlSwitch):
    """Set things through `driver`, and then await `written`."""

    KIND = "switch"

    @classmethod
    async def start(cls, dut, max_cycles=20_000):
        bench, config = await Bench.start(dut, max_cycles=max_cycles), parameters()
        rig = cls(bench, design=described(cls.KIND, config), number=config.ports - 1, macs=False)
        await rig.open()
        return rig

    def write_register(self, address, value):
        self.registers.write_register(address, value)

    def route_hosts_to_their_own_ports(self):
        self.driver.set_routes([range(port, port + 1) for port in self.plugs])

    def set_port(self, port, **settings):
        limits = {name: getattr(self.config, name) for name in ("queue_bytes", "control_queue_bytes")}
        self.driver.set_port(port, **limits | settings)

    async def sent(self):
        await self.bench.until(lambda: all(plug.source.idle for plug in self.plugs.values()))

    async def drained(self):
        await self.sent()
        await self.bench.cycles(1)
        await self.bench.until(lambda: self.bench.get("idle"))

    async def counters(self):
        """Once everything has left. They must be the model's, and add up."""
        await self.bench.finish()
        counters = await super().counters()
        assert counters == dict(self.checks.model.counters)
        dropped = sum(count for name, count in counters.items() if name.startswith("dropped"))
        consumed = counters.get("pause_frames_in", 0) + counters.get("arn_frames_in", 0)
        assert counters["frames_in"] == counters["forwarded"] + counters["trimmed"] + dropped + consumed
        sent = (
            counters["frames_out"] + counters.get("pause_frames_out", 0) + counters.get("arn_frames_out", 0)
        )
        assert sent == sum(len(plug.received) for plug in self.plugs.values())
        return counters


class PortRig(SwitchRig):
    """The last port of a switch, whose other ports are silent. Route nothing to those."""

    KIND = "switch-port"

    @property
    def number(self):
        return self.config.ports - 1
