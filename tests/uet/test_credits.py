"""Receiver credits."""

import pytest

from mrcnic.run import run_plan
from mrcnic.scenario import load_plan
from mrcnic.scenario.load import plan_from
from mrcnic.scenario.schema import BadKeyError
from mrcnic_firmware import QpOptions, Status
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.controllers import slots_of
from mrcnic_hw.abi.rccc import OWED_WINDOWS, SILENT_GRANTS, SILENT_TURNS
from mrcnic_hw.abi.uet import Control, NackCode, PdsType
from tests.bench.launch import require_verilator
from tests.shared import shared_path

from . import packets
from .packets import FIRST_PSN, JOB, control, write
from .test_rules import Sender, Target, losing, put_trimmed

ASKING = PdsType.RUD_CC_REQUEST
PACKET_UNITS = 2


def granting(hosts, **settings):
    target = Target(hosts)
    profile = hosts.nics[1].congestion_profile("rccc", **settings)
    hosts.nics[1].listen(JOB + 1, options=QpOptions(congestion=profile))
    hosts.run(20)
    return target


def asking(hosts, blind_packets, **settings):
    profile = hosts.nics[0].congestion_profile(
        "rccc", blind_bytes=256 * PACKET_UNITS * blind_packets, **settings
    )
    return Sender(hosts, congestion=profile)


def grants(hosts):
    """To whom, and the total."""
    headers = (packet.headers for packet in hosts.packets)
    return [(each.dpdcid, each.ctl_payload >> 8) for each in headers if each.ctl_type == Control.CREDIT]


def test_senders_are_paid_in_turn_at_the_set_rate_and_never_beyond_what_they_want(make_hosts):
    hosts = make_hosts()
    target = granting(hosts, grant_bytes=4 * 256, unit_ns=5000)
    target.take(*(write(0, target.key, pds_type=ASKING, spdcid=n, credit_target=3 + n) for n in (1, 2, 3)))
    for count in (1, 2, 3):
        assert len(grants(hosts)) == count
        hosts.run(20)
    hosts.run(100)
    assert grants(hosts) == [(1, 4), (2, 4), (3, 4), (2, 5), (3, 6)]


def test_a_sender_that_uses_no_credit_leaves_most_of_it_to_one_that_does(make_hosts):
    hosts = make_hosts()
    target, paid = granting(hosts, grant_bytes=256, unit_ns=8000), []
    silent, busy = (write(0, target.key, pds_type=ASKING, spdcid=n, credit_target=100) for n in (1, 2))
    for sent in (silent, *[busy] * (SILENT_TURNS - 1)):
        target.take(sent)
        paid += [whom for whom, _ in grants(hosts)]
    assert paid.count(1) == SILENT_GRANTS and paid.count(2) > SILENT_TURNS // 2


def test_a_target_owes_only_so_much_whatever_is_asked(make_hosts):
    hosts = make_hosts()
    target = granting(hosts, max_cwnd_bytes=40 * 256, grant_bytes=8 * 256)
    target.take(write(0, target.key, pds_type=ASKING, credit_target=(1 << 23) - 1))
    hosts.run(100)
    assert max(total for _, total in grants(hosts)) == OWED_WINDOWS * 40


def test_a_trimmed_syn_opens_a_context_and_a_credit_request_draws_the_total_again(make_hosts):
    hosts = make_hosts()
    target = granting(hosts)
    put_trimmed(hosts, write(0, target.key, pds_type=ASKING, credit_target=3))
    hosts.run(8)
    (nack,) = (packet.headers for packet in hosts.packets if packet.headers.pds_type == PdsType.NACK)
    assert nack.nack_code == NackCode.TRIMMED_LAST_HOP and grants(hosts) == [(packets.INITIATOR_ID, 3)]
    for wanted, total in ((1, 3), (5, 5)):
        (credit,) = target.take(control(Control.CREDIT_REQUEST, dpdcid=nack.spdcid, ctl_payload=wanted))
        assert credit.ctl_payload >> 8 == total


@pytest.mark.parametrize("in_ack", [False, True])
def test_a_sender_waits_for_credit_though_all_is_answered_and_ignores_an_old_grant(make_hosts, in_ack):
    hosts = make_hosts()
    sender, hosts.fate = asking(hosts, 3, patience_ns=1e6), lambda _: False
    sender.post(0, 16)

    def answer(packets_paid):
        hosts.run(8)
        ids, units = {"dpdcid": sender.sent(ASKING)[0].spdcid}, PACKET_UNITS * packets_paid
        count = len(sender.sent(ASKING))
        sent = [packets.ack(count - 1, pds_type=PdsType.ACK, **ids)]
        if in_ack:
            sent.append(packets.ack(count - 1, cc_type=1, credit=units, **ids))
        else:
            sent.append(control(Control.CREDIT, spdcid=packets.TARGET_ID, ctl_payload=units << 8, **ids))
        for each in sent:
            hosts.put(packets.frame(2, 1, *each), host=0)
        hosts.run(150)
        totals = sorted(each.credit_target // PACKET_UNITS for each in sender.sent(ASKING))
        assert totals == list(range(1, len(totals) + 1))
        return len(totals)

    assert answer(0) in (3, 4), "one more may leave while the controller works"

    def acknowledge(packet):
        got = packet.headers
        ack = packets.ack(got.psn - FIRST_PSN, pds_type=PdsType.ACK, dpdcid=got.spdcid)
        hosts.put(packets.frame(2, 1, *ack), host=0)

    hosts.fate = acknowledge
    assert answer(5) == answer(1) in (8, 9)
    assert hosts.counter(0, "timeouts") == 0


def test_a_sender_whose_grants_are_lost_goes_on_account(make_hosts):
    hosts = make_hosts()
    sender = asking(hosts, 2, patience_ns=30_000)
    lost = losing(hosts, lambda each: each.ctl_type == Control.CREDIT, 3)
    sender.post(0, 16)
    assert sender.statuses(1) == [Status.OK] and sender.sink.read() == sender.source.read()
    assert len(lost) == 3 and hosts.simulation.now_ns > 30_000


def test_what_a_closed_context_was_owed_is_not_lost_to_the_next(make_hosts):
    hosts = make_hosts(idle_ns=10_000)
    sender = asking(hosts, 2, patience_ns=1e7)
    lost = losing(hosts, lambda each: each.ctl_type == Control.CREDIT, 100)
    for first in (0, 2, 4):
        sender.post(first, 2)
        assert sender.statuses(1) == [Status.OK]
        hosts.run(40)
    assert lost and sorted(each.credit_target for each in sender.sent(ASKING)) == [2, 2, 2, 4, 4, 4]


def test_credits_are_refused_where_nothing_could_carry_them():
    with pytest.raises(BadKeyError, match="MRC carries no credits"):
        plan_from({"nic": {"cc": "rccc"}}, "t")
    with pytest.raises(ValueError, match="which MRC cannot use"):
        slots_of(NicConfig(uet=1, controllers=("rccc",)))
    assert list(slots_of(NicConfig(controllers=("nscc", "rccc")))) == ["nscc"]


@pytest.mark.parametrize("backend", ["model", pytest.param("rtl", marks=pytest.mark.signoff)])
@pytest.mark.parametrize("nscc", [False, True])
def test_an_incast_resends_no_more_than_it_sent_blind(backend, nscc):
    if backend == "rtl":
        require_verilator()
    tables = {
        "fabric": {"hosts": 8, "leaves": 2, "spines": 2},
        "workload": {"kind": "incast", "bytes": 300_000},
    }
    plan = plan_from(tables | {"nic": {"transport": "uet", "cc": "rccc"}, "rccc": {"nscc": nscc}}, "t")
    results = run_plan(plan, backend=backend, check=backend == "rtl")
    assert results.ok, results.problems
    assert 0 < results.totals["retransmits"] < 7 * plan.controllers["rccc"].blind_bytes / plan.qp.pmtu
    assert results.completion_us < 1.2 * results.ideal_us and results.totals["timeouts"] == 0


@pytest.mark.signoff
def test_an_incast_of_128_resends_little_and_keeps_up_with_htsim(tmp_path, record_property):
    flows = (f"{32 + 7 * n}->0 id {n + 1} start 0 size 1000000\n" for n in range(128))
    (matrix := tmp_path / "incast.cm").write_text("Nodes 1024\nConnections 128\n" + "".join(flows))
    overrides = ["host.latency_ns=0", "nic.transport=uet", "nic.cc=rccc"]
    plan = load_plan(matrix, topo=shared_path("htsim") / "upstream/leaf_spine_1024.topo", overrides=overrides)
    results = run_plan(plan, backend="model")
    resends = results.totals["retransmits"] / results.totals["data_packets"]
    record_property("us, resends for each packet", (results.completion_us, resends))
    assert results.ok and resends <= 0.15 and results.completion_us <= 1.05 * 10_550


def test_contexts_that_trimmed_syns_have_opened_fill_the_pool(make_hosts):
    hosts = make_hosts()
    target = granting(hosts)
    for n in range(hosts.nics[1].sizes["qps"]):
        put_trimmed(hosts, write(0, target.key, pds_type=ASKING, spdcid=1 + n))
    hosts.run(20)
    assert [each.nack_code for each in target.take(write(0, target.key))] == [NackCode.NO_CONTEXT]
