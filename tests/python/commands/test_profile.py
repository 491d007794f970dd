"""Profiles, traces and counts."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import models
from command import succeed
from samples import ROOT

pytestmark = pytest.mark.usefixtures("in_empty_folder")

LAYER = models.parse(
    "(float[n,48] x) => (float[n,64] y)", "a = MatMul(x, w)  y = Relu(a)", w=(48, 64)
)


def traced(content, *flags, command=("run", "-o", "out.npz")):
    Path("model.onnx").write_bytes(content)
    printed = succeed(*command, "model.onnx", *flags, "--profile", "--trace", "trace.json")
    return printed, json.loads(Path("trace.json").read_text())["traceEvents"]


def test_rates_are_the_counts_over_the_time():
    printed, (event,) = traced(LAYER, "--size", "n=300")
    operations, moved = 300 * 64 * (2 * 48 + 1), 4 * (300 * 48 + 48 * 64 + 300 * 64)
    assert (event["args"]["operations"], event["args"]["bytes"]) == (operations, moved)
    head, row, total = printed.splitlines()
    assert head.split()[:5] == ["ms", "%", "calls", "GFLOP/s", "GB/s"]
    assert row.endswith(event["name"])
    assert "(MatMul)" in row
    assert "(Relu)" in row
    expected = [count / event["dur"] / 1e3 for count in (operations, moved)]
    for rates in [row.split()[3:5], total.split()[1:3]]:
        assert [float(rate) for rate in rates] == pytest.approx(expected, abs=0.01)


def test_a_library_call_has_counts_too():
    _, events = traced(LAYER, "--size", "n=30", "--offload", "onednn")
    assert "onednn" in [event["cat"] for event in events]
    assert sum(event["args"]["operations"] for event in events) == 30 * 64 * (2 * 48 + 1)


@pytest.mark.parametrize("command", [("run", "-o", "out.npz"), ("bench",)])
def test_the_formulas_add_up_to_a_trace_of_a_loop(command):
    np.save("lengths.npy", np.array([9, 9], np.int32))
    flags = ["--size", "t=9", "--input", "lengths=lengths.npy"]
    _, events = traced(models.lstm("forward"), *flags, command=command)
    assert len(events) > 9
    for earlier, later in itertools.pairwise(events):
        assert earlier["ts"] + earlier["dur"] <= later["ts"] + 1e-3
        assert earlier["ph"] == "X"
    report = json.loads(succeed("inspect", "model.onnx", "--json"))
    names = {"t": 9, "n": 2, "select": lambda condition, a, b: a if condition else b}
    for count in ["operations", "bytes"]:
        formula = report[count].replace("/", "//").replace("&&", "and").replace("||", "or")
        assert eval(formula, names) == sum(event["args"][count] for event in events)


def test_sizes_from_data_are_counted_as_they_come():
    content = models.parse(
        "(float[n] x) => (float[1,k] y)", "i = NonZero(x)  f = Cast<to=1>(i)  y = Exp(f)"
    )
    np.save("x.npy", np.array([0, 1, 1, 0, 1], np.float32))
    _, events = traced(content, "--input", "x=x.npy")
    assert events[-1]["args"]["operations"] == 3
    report = json.loads(succeed("inspect", "model.onnx", "--json"))
    assert report["operations"] is None
    assert all(kernel["operations"] for kernel in report["kernels"])


def test_a_file_of_format_1_has_times_but_no_rates():
    model = ROOT / "tests/fixtures/format1/model.supple"
    printed = succeed("run", model, "--random", "-o", "out.npz", "--profile", "--trace", "t.json")
    assert printed.splitlines()[1].split()[3:5] == ["-", "-"]
