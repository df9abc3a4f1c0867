"""How the NIC's top is put together."""

import gc
from dataclasses import replace
from functools import cache

import pytest
from amaranth.hdl import Fragment, Signal, Value
from amaranth.hdl._ast import SignalSet
from amaranth.lib.wiring import In

from mrcnic_hw.abi.config import PROFILES
from mrcnic_hw.engine.core import Engine
from mrcnic_hw.nic import Nic
from mrcnic_hw.transports.mrc.transport import Mrc
from mrcnic_hw.transports.table import TRANSPORT_CLASSES, transports_of
from mrcnic_model.nic import Nic as ModelNic
from mrcnic_model.transports.table import TRANSPORT_CLASSES as MODEL_CLASSES

NARROW = PROFILES["ecp5"]
CONFIGS = {
    "mrc": NARROW,
    "both": replace(NARROW, roce=1, lane_ports=1, vlan=1, passthrough_bytes=2048),
    "rc": replace(NARROW, roce=1, mrc=0),
    "uet": replace(NARROW, uet=1, mrc=0),
}
UNSHARED = {"transmit.backed_up", "receive.ended"}
OF_THE_ENDPOINT = {"transmit.endpoint", "completions.endpoint", "dispatch.addresses"}
LEFT_OPEN = {
    "mrc": set(),
    "both": UNSHARED,
    "rc": OF_THE_ENDPOINT,
    "uet": OF_THE_ENDPOINT | {"requester.returned", "paths.peers"},
}


def open_inputs(nic, top):
    """The blocks' members with an input that the top does not drive, but for those that may be left."""
    driven = SignalSet()
    for statements in top.statements.values():
        driven |= statements._lhs_signals()
    return {
        f"{name.rstrip('0123456789')}.{path[0]}"
        for name, block in nic.blocks.items()
        for path, member, value in block.signature.flatten(block)
        if member.flow == In and isinstance(signal := Value.cast(value), Signal)
        if len(signal) and signal not in driven and path != ("allowed",)
    }


@cache
def built(transports):
    nic = Nic(CONFIGS[transports])
    return nic, Fragment.get(nic, None)


@pytest.mark.parametrize("transports", CONFIGS)
def test_no_input_of_a_block_is_forgotten(transports):
    assert open_inputs(*built(transports)) == LEFT_OPEN[transports]


@pytest.mark.parametrize("transports", CONFIGS)
def test_the_model_has_an_owner_for_each_tap_and_none_of_a_transport_left_out(transports):
    (nic, _), owners = built(transports), ModelNic(CONFIGS[transports]).owners
    assert {tap.removesuffix("_state").removesuffix("_pool") for tap in nic.taps} - {
        "registers",
        "health",
    } <= set(owners)
    of_transport = {
        "mrc": {"responder", "endpoint"},
        "uet": {"uet_initiator", "uet_contexts", "uet_target"},
        "rc": {"rc_requester", "rc_responder"},
    }
    for name, own in of_transport.items():
        expected = own if name in CONFIGS[transports].transports else set()
        assert own & set(owners) == own & set(nic.taps) == expected
    assert any(tap.startswith("merged") for tap in nic.taps) == (transports in ("both", "uet"))
    assert ("requester" in nic.taps) == ("paths" in owners) == (transports != "rc")


@pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")
def test_transports_whose_blocks_have_the_same_names_are_refused():
    with pytest.raises(ValueError, match="two transports have a block named"):
        Engine(NARROW, transports_of(NARROW) + transports_of(NARROW))
    gc.collect()


@pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")
@pytest.mark.parametrize("name", ["ledger", "completer"])
def test_a_transports_block_may_not_be_named_as_the_engines_or_the_hosts(monkeypatch, name):
    class Clashing(Mrc):
        def __init__(self, config, core):
            super().__init__(config, core)
            self.add(name, self.blocks.pop("endpoint"))

    monkeypatch.setitem(TRANSPORT_CLASSES, "mrc", Clashing)
    with pytest.raises(ValueError, match=f"two blocks are named {name}"):
        Nic(NARROW)
    gc.collect()


def test_the_model_refuses_owners_of_the_same_name(monkeypatch):
    monkeypatch.setitem(MODEL_CLASSES, "rc", type("Twin", (MODEL_CLASSES["mrc"],), {}))
    with pytest.raises(ValueError, match="two owners are named"):
        ModelNic(CONFIGS["both"])
