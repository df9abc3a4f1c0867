"""Spells out for mypyc what the model's source leaves unsaid. Every statement stays on its line.

- A module's name in capitals is `Final`, so that it is folded or kept in a C variable.
- A member of an enumeration is looked up once.
- A class's own attributes are `ClassVar`, unless its methods assign them. `__slots__` go.
- A dataclass gets an `__init__` that can be compiled, and takes any truth value for a `bool`.
- `x in (a, *b)` gets a list, since mypyc would crash.
- A subclass of `bytes` stays a class of Python's.
"""

import ast
import re
from collections import Counter
from collections.abc import Container, Iterator

_IMPORTS = "import dataclasses as _dataclasses, typing as _typing, mypy_extensions as _mypyc"
MIXINS = ("ResponderState",)
"""Each is some class's second base."""
EXTENDED = ("NicChecker",)
"""The campaigns have a subclass."""
_NOT_PLAIN = ("Enum", "IntEnum", "NamedTuple", "Protocol")


def enumerations(source: str) -> Iterator[str]:
    """The members of those that a module defines, as `Class.MEMBER`."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.ClassDef) and any(ast.unparse(base).endswith("Enum") for base in node.bases):
            for each in node.body:
                if isinstance(each, ast.Assign):
                    yield f"{node.name}.{ast.unparse(each.targets[0])}"


def with_hints(source: str, members: Container[str], *, compiled: bool = True) -> str:
    """A module that is not `compiled` only lends its constants to those that are."""
    tree, text = ast.parse(source), _Text(source)
    if not tree.body:
        return source
    text.append(tree.body[0], _IMPORTS)
    _mark_constants(tree, text)
    if compiled:
        _wrap_stars(tree, text)
        classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
        parents = {ast.unparse(base) for node in classes for base in node.bases}
        for node in classes:
            _hint_class(node, text, has_heirs=node.name in parents)
        _name_members(tree, text, members)
    return text.edited()


class _Text:
    """Edits that add no line. Where they overlap, the outer one wins."""

    def __init__(self, source: str) -> None:
        self._lines = [line.encode() for line in [*source.splitlines(), ""]]
        self._edits: list[tuple[int, int, int, int, str]] = []

    def replace(self, node: ast.stmt | ast.expr, text: str) -> None:
        assert node.end_lineno and node.end_col_offset
        self._edits.append((node.lineno, node.col_offset, node.end_lineno, node.end_col_offset, text))

    def append(self, node: ast.stmt, statement: str) -> None:
        assert node.end_lineno and node.end_col_offset
        end = node.end_lineno, node.end_col_offset
        self._edits.append((*end, *end, f"; {statement}"))

    def rewrite(self, number: int, text: str) -> None:
        self._lines[number - 1] = text.encode()

    def fill(self, number: int, text: str) -> bool:
        """Put it on that line, if the line is blank."""
        if blank := not self._lines[number - 1].strip():
            self.rewrite(number, text)
        return blank

    def edited(self) -> str:
        outermost: list[tuple[int, int, int, int, str]] = []
        for edit in sorted(self._edits, key=lambda each: (each[:2], -each[2], -each[3])):
            if not outermost or edit[:2] >= outermost[-1][2:4]:
                outermost.append(edit)
        lines = self._lines
        for first, start, last, end, text in reversed(outermost):
            joined = lines[first - 1][:start] + text.encode() + lines[last - 1][end:]
            lines[first - 1 : last] = [joined, *[b""] * (last - first)]
        return b"\n".join(lines).decode()


def _bindings(node: ast.stmt) -> list[tuple[str, str]]:
    """Each name that a simple assignment binds, with its value. None, if it is anything else."""
    if not isinstance(node, ast.Assign):
        return []
    target, value = node.targets[0], node.value
    if len(node.targets) == 1 and isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        pairs = list(zip(target.elts, value.elts, strict=False))
    else:
        pairs = [(each, value) for each in node.targets]
    names = [(name.id, ast.unparse(each)) for name, each in pairs if isinstance(name, ast.Name)]
    return names if len(names) == len(pairs) else []


def _mark_constants(tree: ast.Module, text: _Text) -> None:
    stores = Counter(
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )
    constants = {name for name, count in stores.items() if name.isupper() and count == 1}
    for node in tree.body:
        if isinstance(node, ast.AnnAssign):
            annotation = ast.unparse(node.annotation)
            if node.value and ast.unparse(node.target) in constants and "Final" not in annotation:
                text.replace(node.annotation, f"_typing.Final[{annotation}]")
        elif isinstance(node, ast.Assign) and len(node.targets) == 1:
            bindings = _bindings(node)
            if bindings and all(name in constants and "TypeVar" not in value for name, value in bindings):
                text.replace(node, "; ".join(f"{name}: _typing.Final = {value}" for name, value in bindings))


def _name_members(tree: ast.Module, text: _Text, members: Container[str]) -> None:
    """Within functions. Each is bound on a blank line before the first definition that uses it."""
    bound: set[str] = set()
    for node in tree.body:
        if not isinstance(node, ast.ClassDef | ast.FunctionDef):
            continue
        functions = [node] if isinstance(node, ast.FunctionDef) else node.body
        bodies = (each for f in functions if isinstance(f, ast.FunctionDef) for each in f.body)
        uses = [
            (each, member)
            for statement in bodies
            for each in ast.walk(statement)
            if isinstance(each, ast.Attribute) and isinstance(each.value, ast.Name)
            if (member := f"{each.value.id}.{each.attr}") in members and each.value.id != node.name
        ]
        names = {member: "_" + member.replace(".", "__") for _, member in uses}
        new = "; ".join(
            f"{name}: _typing.Final = {each}" for each, name in names.items() if each not in bound
        )
        first = min(each.lineno for each in (node, *node.decorator_list))
        if new and not (text.fill(first - 1, new) or text.fill(first - 2, new)):
            continue
        bound.update(names)
        for use, member in uses:
            text.replace(use, names[member])


def _wrap_stars(tree: ast.Module, text: _Text) -> None:
    for node in ast.walk(tree):
        for each in node.comparators if isinstance(node, ast.Compare) else ():
            if isinstance(each, ast.Tuple) and any(isinstance(item, ast.Starred) for item in each.elts):
                text.replace(each, f"list({ast.unparse(each)})")


def _hint_class(node: ast.ClassDef, text: _Text, *, has_heirs: bool) -> None:
    bases = [ast.unparse(base) for base in node.bases]
    if any(base in _NOT_PLAIN for base in bases):
        return
    if node.name in MIXINS:
        text.fill(node.lineno - 1, "@_mypyc.trait")
    if node.name in EXTENDED:
        text.fill(node.lineno - 1, "@_mypyc.mypyc_attr(allow_interpreted_subclasses=True)")
    if "bytes" in bases:
        text.fill(node.lineno - 1, "@_mypyc.mypyc_attr(native_class=False)")
        return
    own = _class_attributes(node)
    for decorator in node.decorator_list:
        if ast.unparse(decorator).startswith("dataclass"):
            _hint_dataclass(node, decorator, text, has_heirs=has_heirs)
            if own:  # mypyc would take them for fields, so they move to a base class.
                if bases or not text.fill(
                    decorator.lineno - 1, f"class _{node.name}: {'; '.join(own.values())}"
                ):
                    raise SyntaxError(f"the dataclass {node.name} has class attributes, and no room for them")
                text.rewrite(node.lineno, f"class {node.name}(_{node.name}):")
                own = dict.fromkeys(own, "pass")
    for statement, hinted in own.items():
        text.replace(statement, hinted)


def _class_attributes(node: ast.ClassDef) -> dict[ast.stmt, str]:
    """The statements that give a class its own attributes, each as it should read."""
    attributes = (each for each in ast.walk(node) if isinstance(each, ast.Attribute))
    assigned = {each.attr for each in attributes if isinstance(each.ctx, ast.Store)}
    own: dict[ast.stmt, str] = {}
    for each in node.body:
        if isinstance(each, ast.AnnAssign) and "ClassVar" in ast.unparse(each.annotation):
            own[each] = ast.unparse(each)
        elif bindings := _bindings(each):
            statements = [
                f"{name} = {value}" if name in assigned else f"{name}: _typing.ClassVar = {value}"
                for name, value in bindings
                if name != "__slots__"
            ]
            own[each] = "; ".join(statements) or "pass"
    return own


def _hint_dataclass(node: ast.ClassDef, decorator: ast.expr, text: _Text, *, has_heirs: bool) -> None:
    """Its `__init__` goes on the blank line after it, unless a field needs more than a plain default."""
    options = {each.arg: ast.unparse(each.value) for each in getattr(decorator, "keywords", ())}
    options.pop("slots", None)
    fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
    fields = [each for each in fields if "ClassVar" not in ast.unparse(each.annotation)]
    inherits = has_heirs or any(not ast.unparse(base).startswith("Generic") for base in node.bases)
    plain = not any(isinstance(each.value, ast.Call | ast.Lambda) for each in fields)
    names = [ast.unparse(each.target) for each in fields]
    flags = [name for name, each in zip(names, fields, strict=True) if ast.unparse(each.annotation) == "bool"]
    declared = (re.sub(r": bool(?=$| =)", ": object", ast.unparse(each)) for each in fields)
    parameters = ", ".join(["self", *["*"] * ("kw_only" in options), *declared])
    body = [f"self.{name} = {f'bool({name})' if name in flags else name}" for name in names]
    body += ["self.__post_init__()"] * any(getattr(each, "name", "") == "__post_init__" for each in node.body)
    init = f"    def __init__({parameters}) -> None: {'; '.join(body)}"
    assert node.end_lineno
    if fields and plain and not (inherits or "frozen" in options) and text.fill(node.end_lineno + 1, init):
        options["init"] = "False"
        if node.bases:  # mypyc cannot make a dataclass of a generic class. `dataclasses.fields` still works.
            known = f"vars(_dataclasses.make_dataclass('{node.name}', {names}))['__dataclass_fields__']"
            text.replace(decorator, "_mypyc.mypyc_attr()")
            text.append(fields[0], f"__dataclass_fields__: _typing.ClassVar = {known}")
        for each in fields:  # The defaults would be stored twice in each new object.
            text.replace(each, f"{ast.unparse(each.target)}: {ast.unparse(each.annotation)}")
        if node.bases:
            return
    text.replace(decorator, f"dataclass({', '.join(f'{name}={value}' for name, value in options.items())})")
