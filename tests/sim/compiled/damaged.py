"""As a program: what `--check` says of runs whose traces each have one bit flipped."""

import json
from random import Random

from mrcnic.backends.rtl.checking import Checks
from mrcnic.run import run_plan
from mrcnic.scenario.load import plan_from

RUNS = 40
SCENARIO = {
    "fabric": {"hosts": 2, "leaves": 1, "spines": 0},
    "flow": [{"bytes": 2000, "message_bytes": 100}],
}


def problems(seed):
    random, follow = Random(seed), Checks.follow
    victim = random.randrange(3)

    def damaging(checks, node, trace):
        if node == victim and (contents_bytes := int.from_bytes(trace[-8:], "little")):
            trace[random.randrange(contents_bytes)] ^= 1 << random.randrange(8)
        follow(checks, node, trace)

    Checks.follow = damaging
    try:
        return run_plan(plan_from(SCENARIO, "damaged"), backend="rtl", check=True, jobs=1).problems
    finally:
        Checks.follow = follow


if __name__ == "__main__":
    print(json.dumps(list(map(problems, range(RUNS)))))
