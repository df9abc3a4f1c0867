"""What `--check` runs: the lock step with the model, and the monitor of the pins."""

from mrcnic.checks.pins.violation import Violation
from mrcnic_model.mismatch import Mismatch

CHECK_FAILURES = (Mismatch, Violation)


def problem_of(failure: Mismatch | Violation) -> str:
    return f"the RTL and the model differ at {failure}" if isinstance(failure, Mismatch) else str(failure)
