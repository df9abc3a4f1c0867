"""Runs cases on the model, each into a folder under the working one, and prints whether that was compiled."""

import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from mrcnic.cli import main

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
_FABRIC = "fabric.hosts=4 fabric.leaves=2 fabric.spines=2"
_PERMUTATION = f"{_FABRIC} workload.kind=permutation workload.bytes=200000"
_INCAST = f"{_FABRIC} workload.kind=incast workload.bytes=300000 fabric.queue_bytes=30000"
_FAULTS = 'fault=[{kind="loss"},{kind="corrupt"},{kind="duplicate"},{kind="reorder"}]'
_SMALL = "fabric.hosts=2 fabric.leaves=0 flow=[{bytes=40000,message_bytes=64,immediate=true}]"
QUICK = {
    "trimmed": _INCAST,
    "faults": f"{_PERMUTATION} {_FAULTS} fabric.planes=2",
    "small": _SMALL,
    "rc": f"{_INCAST} nic.transport=rc fabric.pfc=true",
    "uet": f"{_INCAST} nic.transport=uet nic.cc=rccc",
    "plug-in": f"{_INCAST} nic.cc=dctcp",
}
ALL = QUICK | {
    **{f"faults-{each}": f"{_PERMUTATION} {_FAULTS} nic.transport={each}" for each in ("rc", "uet")},
    **{f"small-{each}": f"{_SMALL} nic.transport={each}" for each in ("rc", "uet")},
    **{
        each: f"{_PERMUTATION} {_FAULTS} fabric.routing={each}"
        for each in ("srv6", "structured-ev", "adaptive")
    },
    "ecp5": f"{_PERMUTATION} nic.profile=ecp5 fabric.planes=2 fabric.link_gbps=1",
    "down": f'{_PERMUTATION} fabric.arn=true fault=[{{kind="down",at="leaf0-spine0",from_us=5}}]',
    "flap": f'{_PERMUTATION} fabric.planes=2 fault=[{{kind="flap",at="host1",plane=0,until_us=50}}]',
    "llr": f'{_PERMUTATION} fabric.llr=true fault=[{{kind="bit-errors",ber=1e-6}}]',
    "cbfc": f"{_INCAST} nic.transport=rc fabric.cbfc=true",
    "scheduled": f"{_PERMUTATION} nic.transport=rc fabric.scheduled=true",
    "telemetry": f"{_INCAST} nic.cc=telemetry",
    "dropped": f"{_INCAST} fabric.trim=false",
    # Enough hosts for nodes to run ahead.
    "large": f"fabric.hosts=96 fabric.leaves=8 workload.kind=permutation workload.bytes=20000 {_FAULTS}",
    "rule": f'{_PERMUTATION} rule=[{{match=["psn=10"],drop=true,once=true}}]',
}


def run(name):
    options = [word for setting in ALL[name].split() for word in ("--set", setting)]
    options += ["--plugin", str(EXAMPLES / "dctcp.py")] * (name == "plug-in")
    Path("empty.toml").touch()
    sys.argv = ["mrcnic", "run", "empty.toml", "--backend", "model", "--out", name, *options]
    # A capture has the frames built, so it is left out of some.
    sys.argv += ["--capture", "0"] * (list(ALL).index(name) % 2)
    with redirect_stdout(StringIO()) as output:
        try:
            main()
        except SystemExit as end:
            assert not end.code, (name, output.getvalue())


if __name__ == "__main__":
    for each in sys.argv[1:] or ALL:
        run(each)
    print("interpreted" if sys.modules["mrcnic_model.nic"].__file__.endswith(".py") else "compiled")
