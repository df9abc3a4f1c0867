"""What the sources say about attributes and members, and the pages' tables."""

import ast
import inspect
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from types import ModuleType


def attribute_docs(owner: type | ModuleType) -> dict[str, str]:
    """The string that follows each assignment in a class or a module."""
    body = ast.parse(inspect.getsource(owner)).body
    if isinstance(body[0], ast.ClassDef):
        body = body[0].body
    docs = {}
    for pair in pairwise(body):
        match pair:
            case (
                ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)),
                ast.Expr(value=ast.Constant(value=str(doc))),
            ):
                docs[name] = " ".join(doc.split())
    return docs


def member_docs(component: type) -> dict[str, str]:
    """The indented text under each name in a docstring's `Members`."""
    section = inspect.cleandoc(component.__doc__ or "").partition("Members\n-------\n")[2]
    return {
        name: " ".join(doc.split())
        for names, doc in re.findall(r"^(\w+(?:, \w+)*).*((?:\n .*)+)", section, flags=re.M)
        for name in names.split(", ")
    }


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [titles, ["---"] * len(titles), *rows]
    return "\n".join(f"| {' | '.join(str(cell) for cell in line)} |" for line in lines)
