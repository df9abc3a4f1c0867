import random
from dataclasses import replace

import pytest

from mrcnic_firmware import Congestion, DriverError, QpOptions, QueueFull, Status, Write
from mrcnic_hw.abi.commands import QpState


def outcomes(completions):
    return [(completion.wr_id, completion.status) for completion in completions]


@pytest.mark.parametrize("ip", [4, 6])
def test_a_write_moves_its_bytes_and_no_others(pair, ip):
    sender, _ = pair.connect(ip=ip, receiver={"pmtu": 1024})
    data = random.Random(1).randbytes(pair.source.size)
    pair.source.write(data)
    sender.post(pair.write(9001, offset=3, wr_id=77))
    (completion,) = pair.completions()
    assert (completion.qp_number, completion.wr_id, completion.status) == (sender.number, 77, Status.OK)
    assert pair.sink.read() == bytes(3) + data[3:9004] + bytes(pair.sink.size - 9004)
    assert pair.nics[0].counters()["data_packets"] == 9, "the smaller PMTU holds for both ends"


def test_immediates_arrive_in_order_across_every_wrap(pair):
    start = {"psn": 0xFFFFFA, "msn": 0xFFFFFC, "rqmsn": 0xFFFD}
    sender, receiver = pair.connect(sender=start, send_entries=8, receive_entries=8)
    for batch in range(pair.cqs[0].entries // 4):
        numbers = range(5 * batch, 5 * batch + 5)
        receiver.post_receives(*(1000 + n for n in numbers))
        sender.post(*(pair.write(n % 7, immediate=n, wr_id=n) for n in numbers))
        assert outcomes(pair.completions()) == [(n, Status.OK) for n in numbers]
        received = [(c.receive, c.wr_id, c.immediate, c.length) for c in pair.completions(1)]
        assert received == [(True, 1000 + n, n, n % 7) for n in numbers]


def test_a_cq_that_is_exactly_large_enough_loses_nothing(pair):
    pair.cqs[0] = pair.nics[0].create_cq(32)
    early, _ = pair.connect(send_entries=8, receive_entries=8)
    early.post(*[pair.write()] * 8)
    assert len(pair.completions()) == 8
    late, _ = pair.connect(send_entries=8, receive_entries=8)
    for qp in (early, late):
        qp.fail()
    for _ in range(2):
        for qp in (early, late):
            qp.post(*[pair.write()] * 8)
            qp.post_receives(*range(8))
        assert len(pair.completions()) == 32
    assert pair.nics[0].counters()["cq_overflows"] == 0


def test_receives_may_be_posted_before_connecting(pair):
    sender, receiver = (
        nic.create_qp(cq, QpOptions(rqmsn=9)) for nic, cq in zip(pair.nics, pair.cqs, strict=True)
    )
    receiver.initialize()
    receiver.post_receives(5)
    with pytest.raises(DriverError, match="is in RESET, and must be in RTS or ERROR to send"):
        sender.post(Write())
    sender.connect(receiver.attributes)
    receiver.connect(sender.attributes)
    sender.post(Write(immediate=0))
    assert outcomes(pair.completions(1)) == [(5, Status.OK)]
    with pytest.raises(DriverError, match="is in RTS"):
        sender.connect(receiver.attributes)


def test_a_batch_that_does_not_fit_posts_nothing(pair):
    sender, receiver = pair.connect(send_entries=8, receive_entries=8, receiver={"immediates": 2})
    receiver.post_receives(*range(6))
    sender.post(*(pair.write(wr_id=n) for n in range(5)))
    with pytest.raises(QueueFull, match="room for 3 of its 8 entries, not 4"):
        sender.post(*[pair.write()] * 4)
    with pytest.raises(QueueFull, match="room for 2 more immediates, not 3"):
        sender.post(*[pair.write(immediate=1)] * 3)
    with pytest.raises(QueueFull, match="receive ring"):
        receiver.post_receives(*range(3))
    with pytest.raises(ValueError, match="at most 2147483648 bytes"):
        sender.post(pair.write(), pair.write(2**31 + 1))
    with pytest.raises(ValueError, match="immediate"):
        sender.post(pair.write(), pair.write(immediate=2**32))
    sender.post(pair.write(wr_id=5, immediate=1), pair.write(wr_id=6, immediate=2))
    assert (sender.send_room, sender.immediate_room, receiver.receive_room) == (1, 0, 2)
    assert outcomes(pair.completions()) == [(n, Status.OK) for n in range(7)]
    assert (sender.send_room, sender.immediate_room) == (8, 2)


def test_unsignaled_writes_are_silent_and_cannot_jam_the_ring(pair):
    sender, _ = pair.connect(send_entries=8)
    sender.post(*[pair.write(signaled=False)] * 8)
    assert pair.completions() == []
    assert sender.send_room == 8
    sender.post(pair.write(signaled=False), pair.write(signaled=False, wr_id=4, local_key=0))
    assert outcomes(pair.completions()) == [(4, Status.LOCAL_PROTECTION_ERROR)]


def test_a_revoked_key_does_not_reach_the_next_user_of_its_row(pair):
    sender, _ = pair.connect()
    nic, stale = pair.nics[1], pair.write(wr_id=1)
    pair.source.write(b"intruder")
    pair.sink.destroy()
    successors = [nic.register(pair.sink.address, 8, remote_write=True) for _ in range(nic.sizes["regions"])]
    assert stale.remote_key not in [region.key for region in successors]
    sender.post(stale, pair.write(wr_id=2))
    assert outcomes(pair.completions()) == [(1, Status.REMOTE_ACCESS_ERROR), (2, Status.FLUSHED)]
    assert successors[0].read() == bytes(8)


def test_a_virtual_address_is_translated(pair):
    sender, _ = pair.connect()
    window = pair.nics[1].register(pair.sink.address + 100, 50, address=1 << 60, remote_write=True)
    pair.source.write(b"abcdefgh")
    sender.post(pair.write(remote_address=window.address + 5, remote_key=window.key))
    assert outcomes(pair.completions()) == [(0, Status.OK)]
    assert pair.sink.read(105, 8) == window.read(5, 8) == b"abcdefgh"


def test_failing_flushes_both_rings_and_shows_in_the_query(pair):
    sender, _ = pair.connect(psn=40, congestion=Congestion(max_cwnd_bytes=12345))
    report = sender.query()
    assert (report["send_state"], report["next_psn"], report["cwnd"]) == (QpState.READY, 40, 12345)
    sender.post_receives(1)
    sender.fail()
    sender.post(pair.write(wr_id=2))
    assert sorted(outcomes(pair.completions())) == [(1, Status.FLUSHED), (2, Status.FLUSHED)]
    assert sender.query()["send_state"] is sender.query()["receive_state"] is QpState.ERROR


def test_inflight_is_signed(pair):
    sender, _ = pair.connect()
    sender.post(pair.write(8))
    pair.completions()
    assert -256 < sender.query()["inflight"] < 0, "received bytes are reported rounded up"


@pytest.mark.parametrize("posted", [3, 8])
def test_destroying_under_traffic_accounts_for_all_work_and_frees_the_qp(pair, posted):
    sender, receiver = pair.connect(send_entries=8, sack_bytes=8192)
    sender.post_receives(100)
    sender.post(*(pair.write(20_000, wr_id=n, signaled=False) for n in range(posted)))
    pair.simulation.advance(pair.simulation.now_ns + 2000)
    sender.destroy()
    sender.destroy()
    assert sorted(outcomes(pair.cqs[0].poll())) == [(n, Status.FLUSHED) for n in (*range(posted), 100)]
    with pytest.raises(DriverError, match="destroyed"):
        sender.post(pair.write())
    assert pair.completions() == []
    assert pair.nics[0].counters()["rx_unknown_qp"] > 0, "the replies to it found it gone"
    receiver.destroy()

    for _ in range(pair.nics[0].sizes["qps"] - 1):
        pair.nics[0].create_qp(pair.cqs[0]).destroy()
    successor, _ = pair.connect()
    assert successor.index == sender.index and successor.number != sender.number
    successor.post(pair.write(wr_id=9))
    assert outcomes(pair.completions()) == [(9, Status.OK)]


def test_destroying_after_unsignaled_success_reports_nothing(pair):
    sender, _ = pair.connect()
    sender.post(pair.write(signaled=False))
    assert pair.completions() == []
    sender.destroy()
    assert pair.completions() == []


def test_peers_must_agree_on_the_ip_version(pair):
    own = pair.nics[0].create_qp(pair.cqs[0])
    peer = pair.nics[1].create_qp(pair.cqs[1])
    with pytest.raises(ValueError, match="IPv6 and its peer IPv4"):
        own.connect(replace(peer.attributes, ip=pair.nics[1].ipv4))
    own.connect(peer.attributes)
