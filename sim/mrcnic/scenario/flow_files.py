"""Which reader takes a file of flows."""

from pathlib import Path

from mrcnic.scenario.matrix import Matrix, read_matrix
from mrcnic.scenario.messages import read_trace
from mrcnic.scenario.schema import WorkloadTable


def is_flow_file(path: Path) -> bool:
    """Otherwise it is taken for a scenario."""
    return path.suffix.lower() in (".cm", ".tm", ".goal")


def read_flow_file(workload: WorkloadTable) -> Matrix | None:
    if workload.file is None:
        return None
    path = Path(workload.file)
    return read_trace(path) if path.suffix.lower() == ".goal" else read_matrix(path, workload.time_unit)
