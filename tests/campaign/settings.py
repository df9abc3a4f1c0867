"""Random settings of NICs, QPs and switches. Times and windows are drawn in proportion to the round trip."""

from math import inf, log2

from mrcnic_firmware import Congestion, Dcqcn, Fabric, Pfc, QpOptions
from mrcnic_firmware.switch import Lossless
from mrcnic_hw.abi.commands import QP_CONTEXT, RETRY_FOR_EVER, TICK_NS
from mrcnic_hw.abi.config import MPR_UNIT
from mrcnic_hw.abi.fabric import PACKET_OVERHEAD_BYTES
from mrcnic_hw.abi.options import BALANCERS
from mrcnic_hw.abi.pfc import RC_DSCP, priority_of
from mrcnic_model.messages import MAX_PAUSE_TICKS

from .links import nic_link_settings, set_up_links
from .telemetry import set_up_csig

LOSSY_DSCP = 8
RC_PRIORITY = priority_of(RC_DSCP)


def coin(random, odds=0.5):
    return random.random() < odds


def draw_nic_settings(random, mix):
    """Those that all NICs of the case share."""
    nic = mix.bench.nic
    settings = {
        "backlog_bytes": random.choice([None, mix.pmtu, 8 * mix.pmtu, nic.lane_bytes, 4 * nic.lane_bytes]),
        "service_time": coin(random),
        "swap_entropy": coin(random),
        "control_pkey": random.choice([0, 0, random.randrange(1, 1 << 16)]),
        "crowded_bytes": random.choice([mix.pmtu, 4 * mix.pmtu, nic.lane_bytes // 2]),
        "crowded_penalty": random.choice([1, 16, 64, 127]),
    }
    if coin(random, 0.7):
        settings["fabric"] = Fabric(
            link_gbps=random.choice([None, mix.gbps]),
            base_rtt_ns=mix.rtt_ns,
            trims=random.choice([None, False, True]),
            memory_latency_ns=mix.memory_ns,
        )
    if nic.vlan and not mix.switched and coin(random):
        settings |= {"vlan": random.choice([0, random.randrange(4095)]), "vlan_priority": random.randrange(8)}
    if "pfc" in mix:
        settings["pfc"] = Pfc(link_gbps=mix.gbps, sent=(RC_PRIORITY, 5), quanta=_draw_quanta(random, mix))
    if nic.roce:
        rtt_ns = mix.rtt_ns
        settings["dcqcn"] = Dcqcn(
            line_gbps=mix.gbps,
            min_gbps=mix.gbps / 25,
            additive_gbps=mix.gbps / random.choice([10, 100]),
            hyper_gbps=mix.gbps / random.choice([5, 50]),
            initial_alpha=random.choice([1, random.random()]),
            g=random.choice([1 / 2, 1 / 16, 1 / 256]),
            fast_recovery_steps=random.randrange(4),
            clamp_target=coin(random),
            alpha_period_ns=random.uniform(0.5, 3) * rtt_ns,
            cut_period_ns=random.uniform(0, 2) * rtt_ns,
            increase_period_ns=random.choice([TICK_NS, rtt_ns, 3 * rtt_ns]),
            increase_bytes=random.choice([2, 10, 100]) * mix.pmtu,
            cnp_period_ns=random.uniform(0, 4) * rtt_ns,
        )
    return settings | nic_link_settings(random, mix)


def _draw_quanta(random, mix):
    """Long enough to be refreshed behind the longest frame."""
    return random.randint(4, 12) * (mix.bench.nic.pmtu // 64 + 40)


def draw_congestion(random, mix):
    rate, rtt_ns, packet = mix.gbps / 8 * mix.bench.nic.ports, mix.rtt_ns, mix.pmtu + PACKET_OVERHEAD_BYTES
    target_ns = max(2 * TICK_NS, rtt_ns * random.choice([0.1, 0.3, 1]))
    most_bytes = max(4 * packet, round(rate * rtt_ns * random.choice([0.5, 1.5, 4, 8])))
    paces = coin(random, 0.6)
    least_bytes = (
        random.choice([2, 16, packet // 8, packet // 2]) if paces else random.choice([1, 2, 4]) * packet
    )
    first_bytes = [None, random.randint(4 * packet, most_bytes)]
    if paces:
        first_bytes.append(max(least_bytes, packet // random.choice([2, 10, 30])))
    return Congestion(
        enabled=coin(random, 0.85),
        packet_bytes=packet * paces,
        learn_rtt=coin(random, 0.4),
        max_cwnd_bytes=most_bytes,
        initial_cwnd_bytes=random.choice(first_bytes),
        min_cwnd_bytes=least_bytes,
        base_rtt_ns=rtt_ns * random.choice([0.5, 1, 2]),
        target_ns=target_ns,
        cwnd_bytes_per_ns=rate * random.choice([1.5, 6]),
        headroom_bytes=random.choice([0, 8 * packet]),
        alpha_bytes_per_ns=min(packet / target_ns * random.choice([1, 4, 400]), 127),
        fi_bytes=packet * random.choice([1, 5, 50]),
        eta_bytes=packet * random.choice([0, 0.15, 2]),
        fi_scale=random.choice([0.25, 1, 8]),
        gamma=random.uniform(0.3, 1),
        max_md_jump=random.uniform(0.3, 0.9),
        adjust_bytes=packet * random.choice([0, 8, 50]),
        adjust_period_ns=rtt_ns * random.choice([0.5, 1, 4]),
        qa_gate=random.randrange(4),
        qa_threshold_ns=random.choice([inf, 2 * target_ns]),
        disable_qa=coin(random, 0.15),
        near_zero_ns=target_ns * random.choice([0.3, 0.8]),
    )


def longest_pause_ns(congestion, rtt_ns):
    """Between two packets of a paced QP at its least window, with the most jitter."""
    if congestion.controls == "rate":
        return 0
    cycle_ns = max(congestion.base_rtt_ns + congestion.target_ns, 4 * rtt_ns)
    return 3 * min(
        cycle_ns * congestion.packet_bytes / congestion.min_cwnd_bytes / 2, MAX_PAUSE_TICKS * TICK_NS
    )


def _time_ns(random, rtt_ns, field):
    """Now and then the longest that the field holds, at which the NIC's sums are widest."""
    longest_ns = TICK_NS * ((1 << QP_CONTEXT.fields[field].bits) - 1)
    return longest_ns if coin(random, 0.1) else rtt_ns * random.choice([0, 0.3, 1, 3])


def _before_wrap(random, bits):
    """Mostly just short of the wrap, or else of a carry into a random bit."""
    edge = 1 << (bits if coin(random, 0.8) else random.randint(9, bits))
    return edge - random.choice([1, random.randint(1, 20), random.randint(1, 200)])


def draw_common_options(random, mix, *, frail, rc):
    """What both ends of a connection have alike. Unless it is `frail`, it retries for ever."""
    nic = mix.bench.nic
    sack_bytes = random.choice([0, 2048, 4 * mix.pmtu, 20000])
    common = {
        "transport": "rc" if rc else "mrc",
        "pkey": random.choice([0xFFFF, random.randrange(0x8001, 0x10000)]),
        "pmtu": random.choice([mix.pmtu, mix.pmtu, max(256, mix.pmtu // 2)]),
        "dynamic_mpr": coin(random),
        "sack_bytes": sack_bytes,
        "peer_sack_bytes": random.choice([None, sack_bytes]),
        "retry_linear": random.choice([0, 2, 7]) if frail else 7,
        "retry_exponential": random.randrange(4) if frail else RETRY_FOR_EVER,
    }
    if nic.roce and coin(random, 0.3):
        lossless = {"dscp": RC_DSCP, "priority": RC_PRIORITY}
        common |= random.choice([lossless, lossless, {"dscp": LOSSY_DSCP, "priority": 1}])
    return common


def draw_bare_options(random, **common):
    """Every timer, gain and feature is the driver's default."""
    firsts = {"psn": _before_wrap(random, 24), "msn": _before_wrap(random, 24)}
    return QpOptions(**firsts, rqmsn=_before_wrap(random, 16), **common)


def draw_options(random, mix, congestion, *, frail, **common):
    """A long timeout leaves all recovery to the probes. A `frail` QP would be slow to give up."""
    nic, rtt_ns = mix.bench.nic, mix.rtt_ns
    timeout = max(0, round(log2((rtt_ns + 2 * mix.memory_ns) * random.choice([3, 5, 8]) / 1024)))
    probe_delay_ns = random.choice([None, None, *((1024 << timeout) * share for share in (0, 0.3, 0.7))])
    if probe_delay_ns != 0 and common["transport"] == "mrc" and not frail and coin(random):
        timeout += 4
    return QpOptions(
        send_entries=random.choice([8, 32, 64, 128]),
        receive_entries=64,
        mpr=random.choice([MPR_UNIT, nic.mpr, random.randrange(MPR_UNIT, nic.mpr + 1, MPR_UNIT)]),
        immediates=random.choice([nic.immediates, nic.immediates, random.randint(1, nic.immediates)]),
        psn=_before_wrap(random, 24),
        msn=_before_wrap(random, 24),
        rqmsn=_before_wrap(random, 16),
        balancer=random.choice([*BALANCERS, "skip", "recycle"]),
        entropy=random.getrandbits(32),
        seed=random.randrange(1, 1 << 16),
        trimmable=coin(random, 0.85),
        trim_nacks=coin(random, 0.85),
        window_nacks=coin(random),
        service_time=coin(random),
        flow_control=coin(random),
        restore_cwnd=coin(random, 0.7),
        timeout=timeout,
        reorder_window_ns=random.choice([None, rtt_ns * random.choice([0, 0.3, 1, 2])]),
        least_reorder_ns=_time_ns(random, rtt_ns, "reorder_ticks"),
        round_trip_ns=_time_ns(random, rtt_ns, "rtt_ticks"),
        probe_delay_ns=probe_delay_ns,
        path_probe_ns=rtt_ns * random.choice([0, 0.5, 2]),
        congestion=None if common.get("transport") == "rc" else congestion,
        dcqcn=coin(random, 0.8),
        ack_packets=random.choice([1, 2, 4, 16]),
        rnr_retry=random.choice([0, 0, 1, 7]),
        **common,
    )


def set_up_switch(random, mix, driver):
    """Short queues and slow ports, so that few senders fill them."""
    config = mix.bench.switch
    frame_bytes = mix.pmtu + 256
    driver.set_salt(random.getrandbits(32))
    set_up_links(random, mix, driver)
    set_up_csig(random, mix, driver)

    def draw_queue(most_bytes):
        queue_bytes = min(most_bytes, frame_bytes * random.choice([3, 6, 20]))
        low = round(queue_bytes * random.uniform(0, 0.5))
        return queue_bytes, (low, random.randint(low, queue_bytes))

    for port in range(config.ports):
        queue_bytes, ecn_bytes = draw_queue(config.queue_bytes)
        driver.set_port(
            port,
            queue_bytes=queue_bytes,
            control_queue_bytes=random.choice([512, 4096, config.control_queue_bytes]),
            ecn_bytes=ecn_bytes if coin(random, 0.9) else None,
            trim=coin(random, 0.8),
            last_hop=coin(random),
            dither=coin(random),
            bytes_per_cycle=random.choice([None, random.uniform(0.3, 1) * 125 * mix.gbps / mix.clock_mhz]),
        )
        for number in range(config.classes if config.classes > 1 else 0):
            settings = {"level": random.choice([0, 0, 1]), "weight": random.uniform(1, 3)}
            if number:
                queue_bytes, ecn_bytes = draw_queue(config.class_queue_bytes // 4)
                settings |= {"ecn_bytes": ecn_bytes, "ecn_probability": random.choice([0.2, 1])}
                if number in config.lossless and "pfc" in mix:
                    settings["lossless"] = _draw_lossless(random, mix, queue_bytes)
                else:
                    settings |= {"queue_bytes": queue_bytes, "trim": coin(random, 0.3)}
            driver.set_class(port, number, **settings)
    if config.classes > 1:
        driver.set_dscp_classes({RC_DSCP: config.classes - 1, LOSSY_DSCP: 1}, trimmable=[LOSSY_DSCP])
    if config.lossless:
        driver.set_pfc(storm_cycles=random.randint(100, 1000), recovery_cycles=random.randint(0, 500))


def _draw_lossless(random, mix, xoff_bytes):
    return Lossless(
        priority=RC_PRIORITY,
        xoff_bytes=xoff_bytes,
        gbps=mix.gbps,
        delay_ns=mix.delay_ns,
        clock_mhz=mix.clock_mhz,
        headroom_bytes=random.choice([2 * mix.pmtu, mix.bench.switch.class_queue_bytes // 2]),
        pause_quanta=_draw_quanta(random, mix),
    )
