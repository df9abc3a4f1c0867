"""Random settings of the link options, for the benches that have them. Some are too tight to work well."""

from mrcnic_firmware import Cbfc, Channel, Llr
from mrcnic_hw.abi.commands import TICK_NS
from mrcnic_hw.abi.pfc import RC_DSCP, priority_of


def draw_llr(random, mix):
    """Each device has its own, or one time in six sends its frames unprotected."""
    if not random.randrange(6):
        return None
    timeout_ns = max(TICK_NS, mix.rtt_ns * random.choice([0.3, 1, 1, 2]))
    ack_delay_ns = timeout_ns * random.choice([0, 0.1, 0.3])
    return Llr(timeout_ns=timeout_ns, ack_delay_ns=ack_delay_ns, retries=random.choice([0, 2, 7]))


def draw_credits(random, mix):
    """Likewise. RC's class is the only channel."""
    credit_bytes = mix.pmtu * random.choice([0, 1, 2, 4, 8, 30])
    cbfc = Cbfc(
        report_bytes=credit_bytes // random.choice([2, 8]),
        probe_ns=max(TICK_NS, mix.rtt_ns * random.choice([0.5, 1, 2])),
        last_hop_bytes=mix.pmtu * random.choice([0, 2, 20]),
        probes=random.choice([1, 3, 15]),
    )
    return {
        "cbfc": cbfc,
        "channels": [Channel(credit_bytes=credit_bytes, dscp=RC_DSCP, priority=priority_of(RC_DSCP))],
    }


def nic_link_settings(random, mix):
    settings = {"llr": draw_llr(random, mix)} if mix.bench.nic.llr_bytes else {}
    return settings | (draw_credits(random, mix) if mix.bench.nic.cbfc else {})


def set_up_links(random, mix, driver):
    if mix.bench.switch.llr_bytes:
        driver.set_llr(draw_llr(random, mix), clock_mhz=mix.clock_mhz)
    if mix.bench.switch.cbfc:
        driver.set_cbfc(**draw_credits(random, mix), clock_mhz=mix.clock_mhz)
