"""Which reader takes a file of flows."""

from pathlib import Path

from mrcnic.errors import InputError
from mrcnic.scenario.flow_list import is_flow_list, read_flow_list
from mrcnic.scenario.link_list import is_link_list
from mrcnic.scenario.matrix import Matrix, read_matrix
from mrcnic.scenario.messages import read_trace
from mrcnic.scenario.schema import BadKeyError, WorkloadTable
from mrcnic.scenario.text import read_text

_MATRIX_SUFFIXES = (".cm", ".tm")


def is_flow_file(path: Path) -> bool:
    """Otherwise it is taken for a scenario."""
    if path.suffix.lower() in (*_MATRIX_SUFFIXES, ".goal"):
        return True
    if path.suffix.lower() == ".toml" or not path.is_file():
        return False
    if is_link_list(path):
        raise InputError(
            f"{path}: this is a list of ns-3's links; pass it with --topo, beside a list of flows"
        )
    if path.suffix and not read_text(path).strip():
        raise InputError(f"{path}: the file is empty; write it again, or end a scenario's name in .toml")
    return is_flow_list(path)


def read_flow_file(workload: WorkloadTable) -> Matrix | None:
    if workload.file is None:
        return None
    path = Path(workload.file)
    if path.suffix.lower() == ".goal":
        return read_trace(path)
    if path.suffix.lower() in _MATRIX_SUFFIXES or not is_flow_list(path):
        return read_matrix(path, workload.time_unit)
    if workload.time_unit:
        raise BadKeyError(
            "workload.time_unit", "has no effect, since ns-3's starts are in seconds; remove it"
        )
    return read_flow_list(path)
