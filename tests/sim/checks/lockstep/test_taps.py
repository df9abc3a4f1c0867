from mrcnic.checks.lockstep.taps import unpacker


def test_fields_are_cut_and_signs_extended():
    unpack = unpacker({"row": (0, 4, False), "state.inflight": (4, 8, True)})
    assert unpack(0xF80F) == {"row": 15, "state.inflight": -128}
    assert unpack(0x07F0) == {"row": 0, "state.inflight": 127}
