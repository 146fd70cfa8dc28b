"""One factor of a formula, such as ``log(age)`` or ``C(month)``: what it may hold, and its value.

formulaic would hand these to ``eval``. Formulas also come from stored files, so here a syntax tree is
held to a short list of operations and then walked, and no Python is ever run.
"""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.errors import ModelError, NotEstimableError

MAX_COLUMNS = 500
MAX_POWER = 20
ALLOWED = (
    "A formula may hold column names (in `back quotes` if they have spaces or signs); + - : * / ** and "
    "parentheses; C(x) or C(x, reference='level'); arithmetic and comparisons inside I(...) or {...}; "
    "log, log1p, exp, sqrt and abs; and center, scale, poly, bs and cr with plain numbers as arguments."
)
#: Stands for a back-quoted name while a formula is parsed.
PLACEHOLDER = re.compile(r"\b_quoted_[0-9]+_\b")

#: R's spellings, and ours for the same.
_FROM_R = {"^": "**", "factor(": "C(", "as.factor(": "C("}
_IN_R = re.compile(r"""'[^']*'|"[^"]*"|\^|^(?:as\.)?factor\((?=[^,]*$)""")

_OPERATORS: dict[type, Any] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power,
    ast.FloorDiv: np.floor_divide, ast.Mod: np.mod, ast.USub: np.negative, ast.UAdd: np.positive,
    ast.BitAnd: np.logical_and, ast.BitOr: np.logical_or, ast.Eq: np.equal, ast.NotEq: np.not_equal,
    ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal,
}  # fmt: skip
_FUNCTIONS: dict[str, Any] = {
    prefix + name: getattr(np, name)
    for name in ("log", "log1p", "log2", "log10", "exp", "sqrt", "abs")
    for prefix in ("", "np.")
} | {"I": np.positive}
#: formulaic's transforms that learn from the fitted rows, with their arguments in positional order.
_TRANSFORMS = {
    "center": (),
    "scale": ("center", "scale", "ddof"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "lower_bound", "upper_bound", "extrapolation"),
    "cr": ("df", "knots", "lower_bound", "upper_bound", "constraints", "extrapolation"),
}
_BASES = ("poly", "bs", "cr")
# Every model has an intercept, which an uncentred cr() would repeat. Outside its range, bs() gives NaN,
# so that the row can be named.
_DEFAULTS: dict[str, dict[str, Any]] = {"cr": {"constraints": "center"}, "bs": {"extrapolation": "na"}}
_WORDS = {"extrapolation": ("clip", "extend"), "constraints": ("center",)}


@dataclass(frozen=True)
class Factor:
    """A checked factor. ``node`` is None for a bare column and for ``C(column)``."""

    label: str
    variables: tuple[str, ...]
    node: ast.expr | None = None
    categorical: bool = False
    reference: Any = None
    width: int = 1


def too_large(cause: str) -> ModelError:
    return ModelError(
        f"{cause}, and the limit is {MAX_COLUMNS} columns. Use a simpler formula in covariates=. "
        "For irregular times, write a curve such as bs(time, df=4) in place of C(time)."
    )


def refused(part: str, hint: str = "") -> ModelError:
    return ModelError(f"{part[:200]!r} is not allowed in a formula. {hint}{ALLOWED}")


def read_factor(code: str, quoted: Mapping[str, str]) -> Factor:
    """Check the Python text of a factor, in which the keys of ``quoted`` stand for back-quoted names."""

    def restored(text: str) -> str:
        return PLACEHOLDER.sub(lambda match: f"`{quoted.get(match[0], match[0])}`", text)

    try:
        node = ast.parse(
            _IN_R.sub(lambda match: _FROM_R.get(match[0], match[0]), code.strip()), mode="eval"
        ).body
    except (SyntaxError, ValueError, MemoryError):
        raise refused(restored(code)) from None
    label = restored(ast.unparse(node))
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "C":
        column = _column(node.args[0]) if node.args else None
        if column is None:
            raise refused(label, "C() takes the name of a column. ")
        return Factor(label, (quoted.get(column, column),), None, True, _reference(node, label))
    variables: list[str] = []
    width = _width(node, label)
    node = _checked(node, label, quoted, variables, outermost=True)
    if not variables:
        raise refused(label, "It uses no column. ")
    return Factor(label, tuple(dict.fromkeys(variables)), node, width=width)


def _column(node: ast.expr) -> str | None:
    """The name in ``age`` or, as R users write them, ``age.group``."""
    if isinstance(node, ast.Attribute) and not node.attr.startswith("_"):
        stem = _column(node.value)
        return stem and f"{stem}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _literal(node: ast.expr, label: str) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError, OverflowError):
        hint = f"Write its arguments as plain values, within the limit of {MAX_COLUMNS} columns. "
        raise refused(label, hint) from None


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e300


def _reference(call: ast.Call, label: str) -> Any:
    """The level in ``C(x, reference=...)``, ``C(x, Treatment(...))`` or ``C(x, contr.treatment(...))``."""
    positional, keywords = call.args[1:], call.keywords
    if len(positional) == 1 and not keywords and isinstance(inner := positional[0], ast.Call):
        if ast.unparse(inner.func) not in ("Treatment", "contr.treatment"):
            raise refused(label)
        positional, keywords = inner.args, inner.keywords
    given = [_literal(node, label) for node in (*positional, *(keyword.value for keyword in keywords))]
    plain = all(isinstance(level, str) or _is_number(level) for level in given)
    if len(given) > 1 or not plain or any(keyword.arg not in ("reference", "base") for keyword in keywords):
        raise refused(label)
    return given[0] if given else None


def _options(call: ast.Call, label: str) -> dict[str, Any]:
    """The literal arguments of a transform, by name."""
    name = ast.unparse(call.func)
    known = _TRANSFORMS[name]
    nodes = dict(zip(known, call.args[1:], strict=False)) | {str(k.arg): k.value for k in call.keywords}
    if len(nodes) != len(call.args) - 1 + len(call.keywords) or set(nodes) - set(known):
        raise refused(label, f"{name}() takes {', '.join(('a column', *known))}. ")
    options = {key: _literal(node, label) for key, node in nodes.items()}
    for key, value in options.items():
        if key in _WORDS:
            valid, wanted = value in _WORDS[key], " or ".join(map(repr, _WORDS[key]))
        elif key == "knots":
            valid = isinstance(value, list | tuple) and all(map(_is_number, value))
            wanted = "a list of numbers"
        elif key in ("df", "degree"):
            valid, wanted = type(value) is int and value > 0, "a positive whole number"
        else:
            valid, wanted = _is_number(value), "a number"
        if not valid:
            raise ModelError(f"In {label}, {key} must be {wanted}, not {value!r}.")
    return _DEFAULTS.get(name, {}) | options


def _width(node: ast.expr, label: str) -> int:
    """How many columns a factor makes."""
    if not (isinstance(node, ast.Call) and (name := ast.unparse(node.func)) in _BASES):
        return 1
    options = _options(node, label)
    degree = options.get("degree", 3 if name == "bs" else 1)
    width = options.get("df", degree + len(options.get("knots", ())))
    if width > MAX_COLUMNS:
        raise too_large(f"{label} makes {width:,} columns")
    if degree > MAX_POWER:
        raise ModelError(f"{label} has degree {degree}, and the limit is {MAX_POWER}.")
    return width


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _check_power(exponent: ast.expr, label: str) -> None:
    parts = list(ast.walk(exponent))
    if any(isinstance(part, ast.Name) for part in parts):
        return
    large = (part.value > MAX_POWER for part in parts if isinstance(part, ast.Constant))  # type: ignore[operator]
    if any(isinstance(part, ast.Pow) for part in parts) or any(large):
        raise ModelError(f"The power in {label} is too large: the limit is a plain number up to {MAX_POWER}.")


def _checked(
    node: ast.expr, label: str, quoted: Mapping[str, str], variables: list[str], outermost: bool = False
) -> ast.expr:
    """A copy of the tree with columns under their true names, which are also added to ``variables``."""

    def check(child: ast.expr) -> ast.expr:
        return _checked(child, label, quoted, variables)

    if (column := _column(node)) is not None:
        variables.append(quoted.get(column, column))
        return ast.Name(variables[-1])
    match node:
        case ast.Constant(value) if _is_number(value):
            return node
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return ast.UnaryOp(op, check(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            checked = ast.BinOp(check(left), op, check(right))
            if isinstance(op, ast.Pow):
                _check_power(checked.right, label)
            return checked
        case ast.Compare(left, [ast.Eq() | ast.NotEq()] as ops, [right]) if _is_text(left) or _is_text(right):
            name, level = (right, left) if _is_text(left) else (left, right)
            if _column(name) is not None:
                return ast.Compare(check(name), ops, [level])
        case ast.Compare(left, ops, others) if all(type(op) in _OPERATORS for op in ops):
            return ast.Compare(check(left), ops, [check(other) for other in others])
        case ast.Call(func, [argument], []) if ast.unparse(func) in _FUNCTIONS:
            return ast.Call(func, [check(argument)], [])
        case ast.Call(ast.Name(function) as func, [argument, *rest], keywords) if function in _TRANSFORMS:
            if function in _BASES and not outermost:
                raise refused(
                    label, f"{function}() makes several columns, so it cannot stand inside another. "
                )
            _options(node, label)
            return ast.Call(func, [check(argument), *rest], keywords)
    raise refused(label)


@dataclass(frozen=True)
class Evaluator:
    """Computes checked factors on one set of rows.

    ``learnt`` holds what each transform took from the fitted rows (means, knots), and is filled by them.
    """

    numbers: Callable[[str], Floats]
    has_level: Callable[[str, Any], Floats]
    learnt: dict[str, dict[str, Any]]

    def columns(self, factor: Factor) -> dict[str, Floats]:
        """The columns of a numeric factor, by name."""
        if factor.node is None:
            return {factor.label: self.numbers(factor.variables[0])}
        with np.errstate(all="ignore"):
            value = self._value(factor.node, factor.label)
        if isinstance(value, dict):
            return {f"{factor.label}[{key}]": column for key, column in value.items()}
        return {factor.label: value}

    def _value(self, node: ast.expr, label: str) -> Any:
        def apply(function: Any, *arguments: ast.expr) -> Floats:
            values = [self._value(argument, label) for argument in arguments]
            # A comparison would turn the log of a negative number into a plain "no".
            return np.where(np.isnan(values[0]) | np.isnan(values[-1]), np.nan, function(*values))

        match node:
            case ast.Name(name):
                return self.numbers(name)
            case ast.Constant(value):
                return np.float64(value)  # type: ignore[arg-type]
            case ast.UnaryOp(op, operand):
                return apply(_OPERATORS[type(op)], operand)
            case ast.BinOp(left, op, right):
                return apply(_OPERATORS[type(op)], left, right)
            case ast.Compare(ast.Name(name), [test], [ast.Constant(str(level))]):
                same = self.has_level(name, level)
                return same if isinstance(test, ast.Eq) else 1 - same
            case ast.Compare(left, ops, others):
                pairs = zip(ops, [left, *others], others, strict=False)
                return np.prod(
                    np.broadcast_arrays(*(apply(_OPERATORS[type(o)], a, b) for o, a, b in pairs)), 0
                )
            case ast.Call(func, [argument]) if ast.unparse(func) in _FUNCTIONS:
                return apply(_FUNCTIONS[ast.unparse(func)], argument)
        assert isinstance(node, ast.Call)
        return self._transform(node, self._value(node.args[0], label), label)

    def _transform(self, call: ast.Call, x: Floats, label: str) -> Floats | dict[int, Floats]:
        from formulaic.transforms import TRANSFORMS

        name, key = ast.unparse(call.func), ast.dump(call)
        if not np.isfinite(x).all():
            # Passed on as it is, so that the faulty row is named rather than all that share its mean.
            return x
        width = _width(call, label)
        if key not in self.learnt and name != "center" and (distinct := len(np.unique(x))) <= width:
            raise NotEstimableError(
                f"{label} is not estimable: it needs more than {width} distinct values, and the data have "
                f"{distinct}. Simplify the term or leave it out."
            )
        state = dict(self.learnt.get(key, {}))
        try:
            value = TRANSFORMS[name](x, **_options(call, label), _state=state)
        except (ValueError, IndexError) as error:
            raise ModelError(f"{label} cannot be computed: {error}") from None
        self.learnt.setdefault(key, state)
        if name == "poly":
            first = 0 if _options(call, label).get("raw") else 1
            return dict(enumerate(np.asarray(value).T, first))
        return dict(value) if name in _BASES else value
