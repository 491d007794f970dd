"""Several functions, and state, on the command line."""

import json
from pathlib import Path

import numpy as np
import pytest

import models
from command import error_of, succeed

pytestmark = pytest.mark.usefixtures("in_empty_folder")

LOG = models.parse(
    "(float[s] x, float[t] past) => (float y, float[u] present)",
    "present = Concat<axis=0>(past, x)  y = ReduceSum<keepdims=0>(present)",
)


@pytest.fixture(autouse=True)
def compiled(in_empty_folder):
    Path("a.onnx").write_bytes(models.mlp())
    Path("k=v.onnx").write_bytes(LOG)
    succeed("compile", "score=a.onnx", "log=k=v.onnx", "--state", "past=present", "-o", "m.supple")


def test_a_run_takes_and_writes_the_state():
    np.savez("in.npz", x=np.float32([4]), past=np.float32([1, 2]))
    succeed("run", "m.supple", "--function", "log", "--inputs", "in.npz", "-o", "out.npz")
    assert {name: x.tolist() for name, x in np.load("out.npz").items()} == {
        "y": 7,
        "present": [1, 2, 4],
    }


def test_each_function_is_inspected_and_timed():
    text = succeed("inspect", "m.supple")
    assert "function score" in text
    assert "past: f32[t], read and written, grows in place along axis 0" in text
    report = json.loads(succeed("inspect", "m.supple", "--function", "log", "--json"))
    assert report["functions"] == ["score", "log"]
    assert [port["name"] for port in report["inputs"]] == ["x"]
    assert "median" in succeed("bench", "m.supple", "--function", "log", "--size", "t=100")


def test_the_text_of_a_module_compiles():
    succeed("opt", "score=a.onnx", "log=k=v.onnx", "--state", "past=present", "-o", "m.sir")
    succeed("compile", "m.sir", "-o", "again.supple")
    assert "grows in place" in succeed("inspect", "again.supple", "--function", "log")


def test_a_file_with_an_equals_sign_is_still_a_file():
    succeed("compile", "k=v.onnx", "-o", "one.supple")
    assert "past: f32[t]" in succeed("inspect", "one.supple")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bench", "m.supple"], 'choose from "score", "log"'),
        (["bench", "m.supple", "--function", "nope"], 'no function "nope"'),
        (["compile", "a=a.onnx", "a=a.onnx", "-o", "n.supple"], 'two functions are called "a"'),
        (["compile", "a=a.onnx", "b=missing.onnx", "-o", "n.supple"], "missing.onnx"),
        (["compile", "a.onnx", "--state", "past*=present*", "-o", "n.supple"], "no such input"),
    ],
)
def test_mistakes_are_named(arguments, message):
    assert message in error_of(*arguments)
