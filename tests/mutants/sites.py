"""The places in Amaranth source that can take a fault, and the source with chosen faults written in."""

import ast
import hashlib
from collections import Counter
from dataclasses import dataclass

SEED = "mrcnic"
FAULTS = "_faults"
"""What changed source calls `tests.mutants.faults`."""

_JOINS = {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"}
_ORDERINGS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_EITHER_WAY = ("always", "never")
_EITHER_SIDE = ("left side lost", "right side lost")


@dataclass(frozen=True)
class Mutant:
    """`name` and `rank` follow from the class, the function, the nearest `with` and the code itself.

    So they outlast a move to another file.
    """

    name: str
    rank: int
    file: str
    line: int
    code: str
    fault: str

    @property
    def number(self):
        return int(self.name, 16)

    def __str__(self):
        return f"{self.name} {self.file}:{self.line} `{self.code}`: {self.fault}"


def candidates(file, source):
    """One mutant for each place. Only elaboration can tell which of them are hardware."""
    finder = _Rewriter(file, set())
    finder.visit(ast.parse(source))
    return finder.found


def rewritten(file, source, names):
    tree = _Rewriter(file, names).visit(ast.parse(source))
    after_docstring = ast.get_docstring(tree) is not None
    tree.body.insert(after_docstring, ast.parse(f"import tests.mutants.faults as {FAULTS}").body[0])
    return ast.unparse(ast.fix_missing_locations(tree))


def _call(function, *arguments):
    values = [each if isinstance(each, ast.AST) else ast.Constant(each) for each in arguments]
    return ast.Call(ast.Attribute(ast.Name(FAULTS, ast.Load()), function, ast.Load()), values, [])


def _is_equality(node):
    return isinstance(node, ast.Compare) and [type(op) for op in node.ops] in ([ast.Eq], [ast.NotEq])


class _Rewriter(ast.NodeTransformer):
    def __init__(self, file, names):
        self._file, self._names = file, names
        self._scopes, self._guard, self._seen = [], "", Counter()
        self.found = []

    def _site(self, node, faults):
        """Visits the node's children. Returns its mutant's number and fault, if that is to be written in."""
        code = ast.unparse(node)
        place = (SEED, *self._scopes, self._guard, code)
        self._seen[place] += 1
        digest = hashlib.sha256("\0".join((*place, str(self._seen[place]))).encode()).hexdigest()
        fault = faults[int(digest[8:16], 16) % len(faults)]
        # The leading letter keeps a name from being 0, which selects no fault.
        name = "abcdef"[int(digest[16:24], 16) % 6] + digest[:7]
        self.found.append(Mutant(name, int(digest[24:], 16), self._file, node.lineno, code, fault))
        self.generic_visit(node)
        return (int(name, 16), fault) if name in self._names else None

    def visit_FunctionDef(self, node):
        self._scopes.append(node.name)
        self.generic_visit(node)
        self._scopes.pop()
        return node

    visit_ClassDef = visit_FunctionDef

    def visit_With(self, node):
        outer, header = self._guard, ast.unparse(node.items[0])
        node.items = [self.visit(item) for item in node.items]
        self._guard = header
        node.body = [self.visit(statement) for statement in node.body]
        self._guard = outer
        return node

    def visit_BinOp(self, node):
        if type(node.op) in _JOINS:
            site = self._site(node, _EITHER_SIDE)
            return _call("join", *site, _JOINS[type(node.op)], node.left, node.right) if site else node
        if isinstance(node.op, ast.Add | ast.Sub):
            return self._wrap(node, ("one more", "one less"))
        return self.generic_visit(node)

    def visit_AugAssign(self, node):
        if type(node.op) not in _JOINS or not isinstance(node.target, ast.Name):
            return self.generic_visit(node)
        if site := self._site(node, _EITHER_SIDE):
            so_far = ast.Name(node.target.id, ast.Load())
            return ast.Assign(
                [node.target], _call("join", *site, f"i{_JOINS[type(node.op)]}", so_far, node.value)
            )
        return node

    def visit_UnaryOp(self, node):
        return (
            self._wrap(node, ("not inverted",))
            if isinstance(node.op, ast.Invert)
            else self.generic_visit(node)
        )

    def visit_Compare(self, node):
        if _is_equality(node):
            return self._wrap(node, _EITHER_WAY)
        if len(node.ops) > 1 or type(node.ops[0]) not in _ORDERINGS:
            return self.generic_visit(node)
        site = self._site(node, ("wrong when equal",))
        return (
            _call("order", site[0], _ORDERINGS[type(node.ops[0])], node.left, *node.comparators)
            if site
            else node
        )

    def visit_Call(self, node):
        called = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        if called == "eq" and len(node.args) == 1:
            faults = ("assigns one more", "assigns 0")[: 1 if ast.unparse(node.args[0]) == "0" else 2]
            site = self._site(node, faults)
            return _call("assignment", *site, node) if site else node
        # An equality is a place of its own, with the same faults.
        if called in ("If", "Elif", "Mux") and not _is_equality(node.args[0]):
            if site := self._site(node, _EITHER_WAY):
                node.args[0] = _call("value", *site, node.args[0])
            return node
        return self.generic_visit(node)

    def visit_Assign(self, node):
        if ast.unparse(node.targets[0]) != "m.next":
            return self.generic_visit(node)
        if site := self._site(node, ("not taken",)):
            return ast.With([ast.withitem(_call("transition", site[0], node.targets[0].value))], [node])
        return node

    def _wrap(self, node, faults):
        site = self._site(node, faults)
        return _call("value", *site, node) if site else node
