"""Random settings of the link options, for the benches that have them. Some are too tight to work well."""

from mrcnic_firmware import Llr
from mrcnic_hw.abi.commands import TICK_NS


def draw_llr(random, mix):
    """Each device has its own, or one time in six sends its frames unprotected."""
    if not random.randrange(6):
        return None
    timeout_ns = max(TICK_NS, mix.rtt_ns * random.choice([0.3, 1, 1, 2]))
    ack_delay_ns = timeout_ns * random.choice([0, 0.1, 0.3])
    return Llr(timeout_ns=timeout_ns, ack_delay_ns=ack_delay_ns, retries=random.choice([0, 2, 7]))


def nic_link_settings(random, mix):
    return {"llr": draw_llr(random, mix)} if mix.bench.nic.llr_bytes else {}


def set_up_links(random, mix, driver):
    if mix.bench.switch.llr_bytes:
        driver.set_llr(draw_llr(random, mix), clock_mhz=mix.clock_mhz)
