"""supple.backend, and the onnx package's node tests through it.

`./dev python tests/python/importer/test_backend.py` writes known_refusals.txt anew.
"""

import multiprocessing
import os
import re
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.case.node import collect_testcases

import models
import supple
import supple.backend
from command import BUILD

ROOT = Path(__file__).resolve().parents[3]
REFUSALS = Path(__file__).with_name("known_refusals.txt")
HEADER = "# The node tests that Supple refuses, and why. test_backend.py writes this file.\n"
# The expected values of these come from NumPy's random numbers, so only their types can match.
RANDOM = ("test_bernoulli", "test_training_dropout")
# Its reference counts a window's overhang in the divisor. Supple agrees with ONNX Runtime instead.
DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
# These cast whole numbers that are out of range, which ONNX leaves undefined, so the expected
# values depend on the release of ml_dtypes. Supple keeps the low bits, as ONNX Runtime does.
WRAPPING = re.compile(r"test_cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?")


@cache
def node_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {test.name: test for test in collect_testcases(None)}


def as_numpy(value):
    if isinstance(value, list):
        return [as_numpy(element) for element in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def assert_same(got, expected, test):
    if expected is None:
        assert got is None
    elif isinstance(expected, list):
        assert isinstance(got, list)
        assert len(got) == len(expected)
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, test)
    else:
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if test.name.startswith(RANDOM) and "zero_ratio" not in test.name:
            return
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(got, expected)
            return
        # The references round after each step, and Supple only after an operator's last.
        rounding = {"float16": 2**-9, "bfloat16": 2**-6}.get(expected.dtype.name, 1e-6)
        got, expected = got.astype(np.float64), expected.astype(np.float64)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(got, expected, test.rtol, max(test.atol, rounding * scale))


def by_onnx_runtime(model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {v.name: x for v, x in zip(model.graph.input, inputs, strict=True)})


def verdict(name):
    test = node_tests()[name]
    try:
        prepared = supple.backend.prepare(test.model, threads=1)
        for inputs, outputs in test.data_sets:
            got = prepared.run(as_numpy(list(inputs)))
            expected = by_onnx_runtime(test.model, inputs) if name in DISPUTED else outputs
            if WRAPPING.fullmatch(name):
                whole = as_numpy(inputs[0]).astype(np.int8)
                expected = [whole.astype(as_numpy(outputs[0]).dtype)]
            assert_same(list(got), as_numpy(list(expected)), test)
    except supple.Error as error:
        return "refused", " ".join(str(error).split())
    except AssertionError as error:
        return "wrong", str(error)
    return "passed", ""


def run_node_tests():
    """The refusals and the wrong results, each with its message. A crash raises an exception."""
    names = sorted(node_tests())
    found = {"passed": {}, "refused": {}, "wrong": {}}
    # Forked workers inherit the tests, which are slow to collect.
    fork = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), fork) as pool:
        for name, (kind, note) in zip(names, pool.map(verdict, names, chunksize=16), strict=True):
            found[kind][name] = note
    return found["refused"], found["wrong"]


def test_node_tests_pass_or_are_known_refusals():
    refused, wrong = run_node_tests()
    assert wrong == {}
    known = {line.split(":")[0] for line in REFUSALS.read_text().splitlines()[1:]}
    assert {name: why for name, why in refused.items() if name not in known} == {}
    assert known - set(refused) == set()


SUM = models.parse("(float[n,m] x, int64[1] axes) => (float[a,b] y)", "y = ReduceSum(x, axes)")


def test_constants_replace_inputs():
    x = models.normal(2, 3)
    vm = supple.VM(supple.compile(SUM, constants={"axes": np.array([1])}))
    models.assert_close(vm.run([x])[0], x.sum(1, keepdims=True))
    with pytest.raises(supple.Error, match="axis"):
        supple.compile(SUM, constants={"axis": np.array([1])})


def test_other_axes_compile_again():
    prepared = supple.backend.prepare(onnx.load_from_string(SUM))
    for axis, rows in [(0, 2), (0, 5), (1, 5)]:
        x = models.normal(rows, 3)
        outputs = prepared.run({"x": x, "axes": np.array([axis])})
        models.assert_close(outputs["y"], x.sum(axis, keepdims=True))


def test_run_node():
    x = models.normal(4)
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    (y,) = supple.backend.run_node(node, [x, np.float32(0)])
    models.assert_close(y, np.minimum(x, 0))


def test_only_the_cpu_is_a_device():
    assert supple.backend.supports_device("CPU")
    with pytest.raises(supple.Error, match="CUDA"):
        supple.backend.prepare(onnx.load_from_string(SUM), "CUDA")


def test_supple_alone_does_not_import_onnx():
    code = "import sys, supple; sys.exit('onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=BUILD / "python", check=True)


def test_the_list_of_operators_is_current():
    printed = subprocess.check_output([BUILD / "bin/supple", "operators"], text=True)
    assert (ROOT / "docs/reference/operators.md").read_text() == printed


if __name__ == "__main__":
    refused, wrong = run_node_tests()
    REFUSALS.write_text(HEADER + "".join(f"{name}: {why}\n" for name, why in refused.items()))
    print(f"{len(node_tests())} tests: {len(refused)} refused, {len(wrong)} wrong")
    for name, why in wrong.items():
        print(f"{name}: {why}")
    sys.exit(bool(wrong))
