"""What plain `inspect` prints in place of formulas and lists that are too long to read."""

import json
import re
from pathlib import Path

import pytest

import models
from command import succeed

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def described(content, *flags):
    Path("model.onnx").write_bytes(content)
    succeed("compile", "model.onnx", "-o", "model.supple")
    text = succeed("inspect", "model.supple", *flags)
    assert all(len(line) < 260 for line in text.splitlines() if not line.startswith("cpu: "))
    return text, json.loads(succeed("inspect", "model.supple", "--json"))


def value_of(formula, **sizes):
    functions = {"select": lambda condition, a, b: a if condition else b}
    return eval(formula.replace("/", "//"), functions, sizes)


def pyramid():
    """Each level halves the image, and so adds a term to every formula."""
    body = " ".join(f"x{i + 1} = Conv<strides=[2,2], pads=[1,1,1,1]>(x{i}, k)" for i in range(6))
    return models.parse("(float[n,4,h,w] x0) => (float[n,4,?,?] x6)", body, k=(4, 4, 3, 3))


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        ([], {"h": 224, "n": 1, "w": 224}),
        (["--size", "n=3", "--dim", "h=9..70", "--dim", "w=300.."], {"h": 70, "n": 3, "w": 300}),
    ],
)
def test_a_long_formula_becomes_its_growth_and_one_value(flags, sizes):
    text, report = described(pyramid(), *flags)
    given = [f"{name}={size}" for name, size in sizes.items()]
    exact = succeed("inspect", "model.supple", "--json", *(f"--size={each}" for each in given))
    values = {
        "arena bytes": json.loads(exact)["arena_peak"]["bytes"],
        "operations": value_of(report["operations"], **sizes),
        "bytes moved": value_of(report["bytes"], **sizes),
    }
    for label, value in values.items():
        summary = f"{label}: O(h*n*w); --json has the whole formula\n"
        assert f"{summary}  which is {value} at {' '.join(given)}\n" in text


def test_a_value_that_overflows_is_left_out():
    text, _ = described(pyramid(), "--size", "n=2000000000000000")
    assert "operations: O(h*n*w); --json has the whole formula\nbytes moved" in text


PADDING = " + ".join(f"{k}*(n%{k})" for k in range(100, 120))


@pytest.mark.parametrize(
    ("size", "growth"),
    [
        ("n*n*m + n*m + 7*m*m", "m^2 + m*n^2"),
        ("n*min(m, 512)", "n"),
        ("min(n*m, n)", "n"),
        ("max(n - m*m, 0)", "n"),
        ("-min(n - m*m, 0)", "m^2"),
        ("select(n >= 5, n, m)", "m + n"),
        ("(n*m + 3)/4", "m*n"),
        ("n%m", "m + n"),
        ("0", "1"),
    ],
)
def test_the_growth_is_an_upper_bound(size, growth):
    body = f"y = expand(s, shape=[{size} + {PADDING}])"
    Path("m.sir").write_text(f"fn main(x: f32[n, m], s: f32[]) {{\n{body}\nreturn y\n}}")
    found = re.search(r"  output: f32\[O\((.*)\)\]\n", succeed("inspect", "m.sir"))
    assert sorted(found[1].split(" + ")) == sorted(growth.split(" + "))


def test_a_kernel_of_many_nodes_names_the_first():
    body = " ".join(f"x{i + 1} = {'Relu' if i % 2 else 'Neg'}(x{i})" for i in range(24))
    text, report = described(models.parse("(float[n] x0) => (float[n] x24)", body))
    (kernel,) = report["kernels"]
    shown, others = re.search(r"  (node .*), \.\.\. \((\d+) more\)\n", text).groups()
    assert kernel["origin"].startswith(shown)
    assert shown.count("node ") + int(others) == kernel["origin"].count("node ")
