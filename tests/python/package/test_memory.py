"""Ranges, buckets, proofs and the VM's memory, from Python."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import models
import supple
from models import normal

X = normal(5, 37)
MEAN = models.parse("(float[n,3] x) => (float[1,3] y)", "y = ReduceMean<axes=[0]>(x)")


@pytest.fixture(scope="module")
def mlp():
    return supple.compile(models.mlp())


def test_outputs_may_be_supplied(mlp):
    vm = supple.VM(mlp)
    rows = np.zeros((7, 10), np.float32)
    out = [rows[1:6]]
    assert vm.run({"x": X}, out=out)[0] is out[0]
    np.testing.assert_array_equal(out[0], vm.run([X])[0])
    assert not rows[[0, 6]].any()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ([], "memory for 0 outputs instead of 1"),
        ([np.zeros((4, 10), np.float32)], r"is f32\[4, 10\], but the model gives f32\[5, 10\]"),
        ([np.zeros((5, 10))], r'"y" is f64\[5, 10\]'),
        ([np.zeros((10, 5), np.float32).T], "C-contiguous"),
        ([np.zeros((5, 10), ">f4")], "byte order"),
        ([np.frombuffer(bytes(200), np.float32).reshape(5, 10)], "writable"),
        ([[0.0]], "NumPy array"),
        ([X.ravel()[:50].reshape(5, 10)], 'overlaps input "x"'),
    ],
)
def test_unfit_outputs_are_refused(mlp, out, message):
    with pytest.raises(supple.Error, match=message):
        supple.VM(mlp).run([X], out=out)


def test_memory_can_be_limited_and_released(mlp):
    vm = supple.VM(mlp)
    (expected,) = vm.run([X])
    usage = vm.memory_usage()
    assert usage["held_bytes"] >= usage["arena_bytes"] >= 5 * 70 * 4
    need = usage["needed_bytes"]
    assert need == usage["arena_bytes"] + expected.nbytes
    vm.release_memory()
    assert vm.memory_usage()["held_bytes"] == 0

    np.testing.assert_array_equal(supple.VM(mlp, memory_limit=need).run([X])[0], expected)
    with pytest.raises(supple.Error, match="above 0"):
        supple.VM(mlp, memory_limit=0)
    vm = supple.VM(mlp, memory_limit=need - 1)
    with pytest.raises(supple.Error, match=f"at least {need} bytes.* limit is {need - 1}"):
        vm.run([X])
    models.assert_close(vm.run([X[:2]])[0], expected[:2])


def test_without_the_plan_temporaries_are_on_the_heap():
    vm = supple.VM(supple.compile(models.mlp(), disable_pass=["plan-memory"]))
    models.assert_matches_onnxruntime(vm, models.mlp(), {"x": X})
    assert vm.memory_usage()["arena_bytes"] == 0
    assert vm.memory_usage()["heap_bytes"] >= 5 * 70 * 4


@pytest.mark.parametrize("sizes", [(2, 5), (None, 5), 5])
def test_sizes_outside_a_range_are_refused(sizes):
    vm = supple.VM(supple.compile(models.mlp(), dim={"n": sizes}))
    models.assert_matches_onnxruntime(vm, models.mlp(), {"x": X})
    with pytest.raises(supple.Error, match=r"\b6\b"):
        vm.run([normal(6, 37)])


def test_buckets_come_from_a_log(mlp, tmp_path):
    vm = supple.VM(mlp, shape_log=tmp_path / "log")
    for n in [2, 5, 2, 3, 5]:
        vm.run([X[:n]])
    assert (tmp_path / "log").read_text() == "n=2\nn=5\nn=2\nn=3\nn=5\n"
    executable = supple.compile(
        models.mlp(), buckets_from=tmp_path / "log", bucket_count=2, pad=True, pad_value={"x": 1}
    )
    assert executable.buckets == {"n": [2, 5]}
    vm = supple.VM(executable)
    for n in range(7):
        models.assert_matches_onnxruntime(vm, models.mlp(), {"x": normal(n, 37)})
        out = np.empty((n, 10), np.float32)
        vm.run([normal(n, 37)], out=[out])
        np.testing.assert_array_equal(out, vm.run([normal(n, 37)])[0])


def test_padding_that_changes_results_needs_trust():
    options = {"buckets": {"n": [4]}, "pad": True, "pad_value": {"x": 5}}
    with pytest.raises(supple.Error, match="ReduceMean"):
        supple.compile(MEAN, **options)
    vm = supple.VM(supple.compile(MEAN, trust_padding=True, **options))
    np.testing.assert_array_equal(vm.run([np.ones((2, 3), np.float32)])[0], [[3, 3, 3]])


def test_a_proof_is_reported(mlp):
    assert mlp.proof is None
    proof = supple.compile(models.lookup(), prove=True).proof
    assert proof.proved > 0
    assert proof.guarded > 0
    assert proof.unknown == []
    assert str(proof).startswith(f"{proof.proved} obligations proved")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pad": True}, "pad needs buckets"),
        ({"buckets": {"n": [1]}, "trust_padding": True}, "need pad"),
        ({"buckets": {"n": [1]}, "buckets_from": "log"}, "exclude"),
        ({"bucket_count": 2}, "needs buckets_from"),
        ({"buckets": {"n": 4}}, "a list of integers"),
        ({"dim": {"n": range(1, 3)}}, r"one size or \(low, high\)"),
        ({"buckets_from": "absent.log"}, r"absent\.log"),
        ({"buckets": {"rows": [1]}}, "rows"),
        ({"dim": {"rows": 1}}, "rows"),
        ({"disable_pass": "polish"}, "polish"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(supple.Error, match=message):
        supple.compile(models.mlp(), **options)


def test_running_a_saved_file_does_not_load_the_compiler(mlp, tmp_path):
    mlp.save(tmp_path / "mlp.supple")
    script = """import sys, numpy, supple
supple.VM(supple.load(sys.argv[1])).run([numpy.ones((2, 37), "f4")])
print(open("/proc/self/maps").read())"""
    mapped = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "mlp.supple"],
        env={**os.environ, "PYTHONPATH": str(Path(supple.__file__).parents[1])},
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    assert "supple/_runtime" in mapped
    assert not [name for name in ["libLLVM", "libz3", "libprotobuf"] if name in mapped]
