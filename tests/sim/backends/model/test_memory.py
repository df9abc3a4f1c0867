import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrcnic.backends.base import SinkReport
from mrcnic.backends.model.memory import Memory, pattern

ORDINARY = range(0x4000)
SINK = 0x5001


def test_the_pattern_is_splitmix64():
    # The first output of Vigna's generator from the states 0 and 1234567.
    assert pattern(0, 0, 8) == 0xE220A8397B1DCDAF.to_bytes(8, "little")
    assert pattern(0, 8 * 1234567, 8) == (6457827717110365317).to_bytes(8, "little")
    assert pattern(3, 5, 20) == pattern(0, 3 << 35, 32)[5:25]


def test_ordinary_memory_reads_back_across_pages():
    memory = Memory(ORDINARY)
    memory.write(4090, bytes(range(200)) * 30)
    assert memory.read(4088, 6004) == (bytes(2) + bytes(range(200)) * 30 + bytes(2), True)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 10)), max_size=12))
def test_a_sink_knows_what_is_missing_whatever_the_order_and_overlap(writes):
    memory = Memory(ORDINARY)
    memory.add_sink(SINK, 50, 7)
    for offset, length in writes:
        memory.write(SINK + offset, pattern(7, offset, length))
    written = {at for offset, length in writes for at in range(offset, offset + length)}
    assert memory.sink_report(SINK) == SinkReport(missing_bytes=50 - len(written), wrong_bytes=0)


@given(st.integers(0, 39_999), st.sampled_from([1, 4096, 20_000]), st.integers(0, 19_999))
def test_any_stretch_of_a_long_buffer_has_its_own_bytes(offset, length, damaged):
    memory, length = Memory(ORDINARY), min(length, 40_000 - offset)
    memory.add_sink(SINK, 40_000, 7)
    memory.add_source(SINK + 50_000, 40_000, 7)
    data = bytearray(memory.read(SINK + 50_000 + offset, length)[0])
    assert data == pattern(7, offset, length)
    data[damaged % length] ^= 1
    memory.write(SINK + offset, bytes(data))
    assert memory.sink_report(SINK) == SinkReport(missing_bytes=40_000 - length, wrong_bytes=1)


@given(st.sampled_from([7, 8]), st.integers(0, 20), st.integers(-9, 45), st.integers(1, 30))
def test_an_excerpt_is_judged_as_its_bytes_are(seed, source_offset, sink_offset, length):
    def outcome(form):
        memory = Memory(ORDINARY)
        memory.add_sink(SINK, 50, 7)
        memory.add_source(SINK + 100, 50, seed)
        excerpt = memory.excerpt(SINK + 100 + source_offset, length)
        assert (bytes(excerpt), True) == memory.read(SINK + 100 + source_offset, length)
        taken = [memory.write(at, form(excerpt)) for at in (SINK + sink_offset, SINK + source_offset, 4090)]
        return taken, memory.sink_report(SINK), memory.stray_bytes, memory.read(4090, length)

    assert outcome(lambda excerpt: excerpt) == outcome(bytes)


def test_an_excerpt_of_another_pattern_or_place_is_wrong():
    memory = Memory(ORDINARY)
    memory.add_sink(SINK, 16, 7)
    memory.add_source(SINK + 16, 16, 7)
    memory.add_source(SINK + 32, 16, 8)
    assert [memory.excerpt(at, 8) for at in (0, SINK, SINK + 28, SINK + 44)] == [None] * 4
    memory.write(SINK, memory.excerpt(SINK + 24, 8))
    memory.write(SINK + 8, memory.excerpt(SINK + 40, 8))
    assert memory.sink_report(SINK) == SinkReport(missing_bytes=0, wrong_bytes=16)


def test_wrong_and_stray_bytes_are_counted():
    memory = Memory(ORDINARY)
    memory.add_sink(SINK, 10, 7)
    memory.add_source(SINK + 12, 4, 8)
    memory.write(SINK - 3, b"abc" + pattern(7, 0, 9) + bytes([pattern(7, 9, 1)[0] ^ 1]) + b"defg")
    assert (memory.sink_report(SINK), memory.stray_bytes) == (SinkReport(0, 1), 7)
    assert memory.read(SINK + 11, 6) == (b"\0" + pattern(8, 0, 4) + b"\0", False)


@pytest.mark.parametrize("address", [0x3FFF, SINK - 4, SINK + 9])
def test_buffers_may_not_overlap(address):
    memory = Memory(ORDINARY)
    memory.add_sink(SINK, 10, 7)
    with pytest.raises(ValueError, match="overlaps"):
        memory.add_source(address, 5, 1)


@pytest.mark.parametrize("add", [Memory.add_source, Memory.add_sink])
def test_an_empty_buffer_is_refused(add):
    with pytest.raises(ValueError, match="the buffer at 0x5001 is empty"):
        add(Memory(ORDINARY), SINK, 0, 7)


@pytest.mark.parametrize("address", [0, SINK - 1, SINK + 1])
def test_only_a_buffer_that_begins_there_is_removed(address):
    memory = Memory(ORDINARY)
    memory.add_source(SINK, 10, 7)
    with pytest.raises(KeyError, match="no buffer begins"):
        memory.remove_buffer(address)
    assert memory.read(0, 1)[1] and memory.read(SINK, 10)[1]
    memory.remove_buffer(SINK)
    assert not memory.read(SINK, 10)[1]


def test_a_buffer_that_was_just_used_is_gone_once_it_is_removed():
    memory = Memory(ORDINARY)
    memory.add_sink(SINK, 10, 7)
    memory.add_source(SINK + 12, 4, 8)
    assert memory.write(SINK, pattern(7, 0, 4)) and memory.read(SINK + 12, 4)[1]
    assert memory.read(SINK, 4) == (bytes(4), False) and not memory.write(SINK + 12, b"a")
    for address in (SINK, SINK + 12):
        memory.remove_buffer(address)
    assert not memory.write(SINK, pattern(7, 0, 4)) and memory.read(SINK + 12, 4) == (bytes(4), False)
