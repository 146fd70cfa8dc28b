import json
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import formulaic
import numpy as np
import pandas as pd
import pytest

from hrqlbayes.errors import DataError, ModelError, NotEstimableError
from hrqlbayes.models.formula import Encoding, aliased, as_formula, formula_variables


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 300
    return pd.DataFrame(
        {
            "age": rng.uniform(20, 80, n),
            "bmi": rng.uniform(18, 35, n),
            "month": rng.choice([0, 3, 12], n),
            "sex": pd.Categorical(rng.choice(["female", "male"], n)),
            "group": pd.Categorical(rng.choice(["usual", "a", "b"], n), ["usual", "a", "b"]),
            "pain/discomfort": pd.Categorical(rng.choice(["no", "yes"], n)),
            "âge (ans)": rng.uniform(20, 80, n),
        }
    )


@pytest.mark.parametrize(
    "formula",
    [
        "age + sex + C(month) * group",
        "group * C(month) * sex",
        "sex:age",
        "sex:group",
        "sex:group:C(month)",
        "age + sex:group:C(month) + group",
        "group / age",
        "(sex + group) / age + 1",
        "(age + sex + group + bmi)**3 - age:sex",
        "month * group + C(month):age",
        "log(age) + np.sqrt(bmi) + np.abs(age - 50) + np.log1p(month) + exp(-age / 100)",
        "I(age**2) + {bmi / 10} + I(age > 50) + I((age > 30) & (bmi <= 25)) + I(sex == 'male') + I(2**month)",
        "center(age) * sex + scale(bmi) + I(center(age)**2) + scale(log(age))",
        "poly(age, 3) * group + poly(bmi, degree=2, raw=True)",
        "bs(age, df=5):sex + bs(bmi, knots=[22, 28], degree=2) + cr(age, df=4, constraints='center')",
        "C(group, Treatment('a')) + C(month, contr.treatment(base=3))",
        "`pain/discomfort` * `âge (ans)` + log(`âge (ans)`) + C(`pain/discomfort`):bmi",
    ],
)
def test_columns_and_names_are_formulaic_s(frame, formula):
    expected = formulaic.model_matrix(formula, frame)
    encoding = Encoding(formula, frame, {})
    assert encoding.names == tuple(expected.columns[1:])
    matrix = encoding.matrix(frame)
    assert matrix.flags.c_contiguous and matrix.dtype == np.float64
    np.testing.assert_allclose(matrix, expected.to_numpy(dtype=float)[:, 1:], atol=1e-12)
    restored = pickle.loads(pickle.dumps(encoding))
    np.testing.assert_allclose(restored.matrix(frame.iloc[[7]]), matrix[[7]], atol=1e-12)
    assert encoding.matrix(frame.iloc[:0]).shape == (0, len(encoding.names))


@pytest.mark.parametrize("study", ["acupuncture", "behaviour-support", "breast-cancer"])
def test_names_in_the_reference_fits(reference_data, study):
    reference = json.loads((reference_data / study / "reference.json").read_text())
    rows = pd.read_csv(reference_data / study / "scores.csv").dropna(subset="age").astype({"time": float})
    encoding = Encoding(reference["covariates"], rows, reference["reference_levels"])
    assert {"Intercept", *encoding.names} == set(reference["fits"]["beta_gee_ar1"]["coef"])


def test_a_list_of_columns(frame):
    assert as_formula(None) is None
    assert as_formula([]) == "1"
    assert as_formula(["age", "pain/discomfort"]) == "age + `pain/discomfort`"
    awkward = ["a.b", "1", "0", ".", "y ~ x", "it's", 'say "a', "back\\", "class", "_quoted_0_", "C", "m²"]
    assert formula_variables(as_formula(awkward)) == tuple(awkward)
    encoding = Encoding(as_formula(["pain/discomfort", "âge (ans)"]), frame, {})
    assert encoding.names == ("pain/discomfort[T.yes]", "âge (ans)")
    assert Encoding("1", frame, {}).matrix(frame).shape == (300, 0)
    with pytest.raises(ModelError, match="must be text"):
        as_formula(["age", 3])


def test_variables():
    assert formula_variables("log(a.b) + C(`c d`, reference=2) * e + I(e > f) + g - g") == (
        "a.b",
        "c d",
        "e",
        "f",
    )


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x", "only the right side.*'x'"),
        ("x + (1|id)", "random_effects"),
        ("x - 1", "intercept"),
        ("-1 + x", "intercept"),
        ("0 + x", "intercept"),
        ("age + age**2", r"I\(age\*\*2\)"),
        ("factor(x, 3)", "may hold"),
        ("print(x)", "may hold"),
        ("__import__('math')", "may hold"),
        ("I(x.__class__)", "may hold"),
        ("x.sum()", "may hold"),
        ("np.cumsum(x)", "may hold"),
        ("{[v for v in x]}", "may hold"),
        ("x[0]", "may hold"),
        ("log(x, out=y)", "may hold"),
        ("I('a' * x)", "may hold"),
        ("C(x, levels=[1])", "may hold"),
        ("scale(x, _state=1)", "takes a column"),
        ("poly(x, y)", "plain values"),
        ("poly()", "may hold"),
        ("log(poly(x, 2))", "several columns"),
        ("x +", "cannot be read"),
        ("(x", "cannot be read"),
        ("x y", "cannot be read"),
        ("x + .", "may hold"),
        ("2:x", "may hold"),
        ("I(3)", "no column"),
        ("I(9**9**9)", "too large"),
        ("poly(x, 10**9)", "500 columns"),
        ("poly(x, 1000000000)", "500 columns"),
        ("bs(x, df=100):bs(y, df=100)", "500 columns"),
        ("(" + "+".join(f"x{i}" for i in range(40)) + ")**20", "500 columns"),
        ("*".join(f"x{i}" for i in range(20)), "500 columns"),
        ("+".join(f"x{i}" for i in range(3000)), "500 columns"),
        ("+".join(f"x{i}" for i in range(10**5)), "500 columns"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals_are_quick_and_helpful(formula, message):
    start = time.process_time()
    with pytest.raises(ModelError, match=message):
        formula_variables(formula)
    assert time.process_time() - start < 1


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("I(a == 1 | b == 1)", "parentheses"),
        ("I(age > 30 & age < 60)", "parentheses"),
        ("age + age*age", r"I\(age\*\*2\)"),
        ("arm * time * time", r"I\(time\*\*2\)"),
        ("age:age", r"I\(age\*\*2\)"),
        ("I(age > 50):bmi", r"add bmi.*I\(1 \* \(age > 50\)\)"),
        ("C(month, base=3)", "reference=3"),
        ("C(month, contr.treatment(3))", "reference=3"),
    ],
)
def test_what_r_would_read_otherwise_is_refused_but_opens_when_stored(formula, message):
    with pytest.raises(ModelError, match=message):
        as_formula(formula)
    assert formula_variables(formula)


def test_rs_spellings(frame):
    encoding = Encoding(as_formula("I(-age^2 + 1) + as.factor(month) + bmi + I(age > 50):bmi"), frame)
    age, bmi, month = frame["age"], frame["bmi"], frame["month"]
    expected = np.column_stack([1 - age**2, month == 3, month == 12, bmi, (age > 50) * bmi])
    np.testing.assert_allclose(encoding.matrix(frame), expected)


def test_the_limit_on_columns():
    assert len(formula_variables("+".join(f"x{i}" for i in range(500)))) == 500
    rows = pd.DataFrame({"id": np.arange(50_000)}).assign(a=lambda d: d.id % 30, b=lambda d: d.id % 31)
    with pytest.raises(ModelError, match=r"50,000 levels.*500 columns"):
        Encoding("C(id)", rows, {})
    with pytest.raises(ModelError, match="929 columns"):
        Encoding("C(a) * C(b)", rows, {})


def test_reference_levels(frame):
    rows = frame.astype({"month": float}).query("group != 'a'")
    encoding = Encoding("C(month) + group", rows, {"month": "3"})
    assert encoding.names == ("C(month)[T.0]", "C(month)[T.12]", "group[T.b]")
    assert encoding.factors == {"month": (3, 0, 12), "group": ("usual", "b")}
    assert Encoding("C(month, reference=12)", rows, {"month": 3}).factors == {"month": (12, 0, 3)}
    with pytest.raises(DataError, match="6 is not a level of 'month'"):
        Encoding("C(month)", rows, {"month": 6})
    with pytest.raises(NotEstimableError, match="'group' is constant"):
        Encoding("group", rows.query("group == 'b'"), {})


@pytest.mark.parametrize("month", [3, 3.0, "3"])
@pytest.mark.parametrize("group", [["b"], pd.Categorical(["b"], ["other", "b", "usual"])])
def test_prediction_uses_the_stored_coding(frame, month, group):
    encoding = Encoding("C(month) + group + center(age)", frame, {})
    row = encoding.matrix(pd.DataFrame({"group": group, "month": month, "age": 50}))
    np.testing.assert_allclose(row, [[1, 0, 0, 1, 50 - frame.age.mean()]])


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("group", "c", "'group', row 'second': 'c' is not among.*'usual', 'a', 'b'"),
        ("month", 6, "'month', row 'second': 6 is not among"),
        ("group", None, "'group', row 'second': the value is missing"),
        ("sex", "other", "'sex', row 'second': 'other'"),
        ("age", np.nan, "'age', row 'second': the value is missing"),
        ("age", "old", "'age', row 'second': 'old' is not a finite number"),
        ("age", np.inf, "'age', row 'second': inf"),
        ("age", -1, r"log\(age\).*row 'second', where 'age' is -1"),
        ("bmi", 60, "row 'second', where 'bmi' is 60.*extrapolation"),
    ],
)
def test_faulty_rows_are_named(frame, column, value, message):
    encoding = Encoding("group + C(month) + scale(log(age)) + bs(bmi, df=4) + I(sex == 'male')", frame, {})
    good = {"group": "a", "month": 3, "age": 40, "bmi": 25, "sex": "male"}
    rows = pd.DataFrame([good, good | {column: value}], index=["first", "second"])
    with pytest.raises(DataError, match=message.replace(r"log\(age\)", r"log\(age\)\)")):
        encoding.matrix(rows)
    with pytest.raises(DataError, match=f"needs a column '{column}'"):
        encoding.matrix(rows.iloc[:1].drop(columns=column))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("log(sex)", "levels are text"),
        ("I(sex == 'man')", "'female', 'male'"),
        ("I(age == 'old')", "holds numbers"),
        ("poly(month, 3)", "not estimable"),
        ("I(log(age - 50) > 1)", "no finite value"),
    ],
)
def test_terms_that_the_data_cannot_give(frame, formula, message):
    with pytest.raises(DataError, match=message):
        Encoding(formula, frame, {})


def test_a_natural_spline_does_not_repeat_the_intercept(frame):
    encoding = Encoding("cr(age, df=4)", frame, {})
    assert np.linalg.matrix_rank(np.column_stack([np.ones(300), encoding.matrix(frame)])) == 5


def test_threads(frame):
    encoding = Encoding("poly(age, 2) * group + bs(bmi, df=4)", frame, {})
    with ThreadPoolExecutor(4) as pool:
        pieces = list(pool.map(lambda i: encoding.matrix(frame.iloc[i : i + 10]), range(0, 300, 10)))
    np.testing.assert_allclose(np.vstack(pieces), encoding.matrix(frame))


def test_no_formula_needs_no_formulaic():
    code = (
        "import sys, pandas as pd; from hrqlbayes.models.formula import Encoding;"
        "rows = pd.DataFrame({'a': [1, 2]}); assert Encoding(None, rows, {}).matrix(rows).shape == (2, 0);"
        "assert 'formulaic' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def sentences(**columns):
    n = len(next(iter(columns.values())))
    return aliased(np.column_stack([np.ones(n), *columns.values()]), ["Intercept", *columns])


def test_aliased_columns_are_explained():
    a, b, c = np.random.default_rng(1).normal(size=(3, 200))
    zero, constant, twice, combined = sentences(
        a=a, zero=0 * a, constant=0 * a + 7, b=b, twice=2e6 * b, c=c, combined=3 + a - 1e-3 * c
    )
    assert "'zero'" in zero and "zero in every row" in zero
    assert "constant (7 in every row)" in constant
    assert twice.endswith("a multiple of 'b'.")
    assert combined.endswith("combination of 'Intercept', 'a', 'c'.")
    assert len(sentences(a=a[:2], b=b[:2], c=c[:2])) == 2


def test_aliasing_does_not_depend_on_units():
    rng = np.random.default_rng(2)
    year, z = rng.integers(2018, 2021, 500).astype(float), rng.normal(size=500)
    assert sentences(income=50_000 + 1000 * z, year=year, square=year**2, tiny=1e-12 * z**2) == []
    assert sentences(seconds=1.7e9 + 100 * z) == []
    assert len(sentences(year=year, square=year**2, centred=(year - 2019) ** 2)) == 1
    assert len(sentences(z=z, rounded=(z / 12).astype(np.float32))) == 1
