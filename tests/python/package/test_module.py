"""The Python package."""

import gc
import os
import signal
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import numpy as np
import pytest

import models
import supple
from models import TABLE, normal

PIXELS = normal(2, 3)
IDS = np.array([3, 0])
SUM = TABLE[IDS] + PIXELS


@pytest.fixture(scope="module")
def lookup():
    return supple.VM(supple.compile(models.lookup()))


@pytest.fixture(scope="module")
def mlp():
    return supple.compile(models.mlp())


@pytest.mark.parametrize("threads", [1, 3])
def test_mlp_matches_onnxruntime(mlp, threads):
    vm = supple.VM(mlp, threads=threads)
    assert vm.threads == threads
    for n in [1, 0, 2, 7, 64, 257]:
        models.assert_matches_onnxruntime(vm, models.mlp(), {"x": normal(n, 37)})


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_lstm_matches_onnxruntime(direction):
    model = models.lstm(direction)
    vm = supple.VM(supple.compile(model))
    for lengths in [[1], [13], [4, 4], [7, 1, 5, 7, 2]]:
        inputs = {"x": normal(max(lengths), len(lengths), 5), "lengths": np.int32(lengths)}
        models.assert_matches_onnxruntime(vm, model, inputs)


def test_conv_net_matches_onnxruntime():
    model = models.conv_net()
    vm = supple.VM(supple.compile(model))
    for n, h, w in [(1, 32, 32), (3, 17, 41), (2, 1, 1)]:
        models.assert_matches_onnxruntime(vm, model, {"x": normal(n, 3, h, w)})


def test_paths_and_bytes_give_the_same_file(mlp, tmp_path):
    (tmp_path / "mlp.onnx").write_bytes(models.mlp())
    mlp.save(tmp_path / "a.supple")
    supple.save(supple.compile(tmp_path / "mlp.onnx"), str(tmp_path / "b.supple"))
    assert (tmp_path / "a.supple").read_bytes() == (tmp_path / "b.supple").read_bytes()

    loaded = supple.load(tmp_path / "b.supple")
    assert "(x: f32[n, 37]) -> (y: f32[n, 10])" in repr(loaded)
    models.assert_matches_onnxruntime(supple.VM(loaded), models.mlp(), {"x": normal(3, 37)})


@pytest.mark.parametrize("dims", [["batch", 37], "batch,37"])
def test_shape_frees_a_batch(dims):
    vm = supple.VM(supple.compile(models.mlp(batch=1), shape={"x": dims}))
    models.assert_matches_onnxruntime(vm, models.mlp(), {"x": normal(5, 37)})


def test_a_warning_points_at_the_caller():
    model = models.parse("(float[1,4] x) => (float[1,4] y)", "y = Softmax<axis=0>(x)")
    with pytest.warns(UserWarning) as caught:
        supple.compile(model, shape={"x": ["batch", 4]})
    assert caught[0].filename == __file__


def test_bad_arguments_raise_error(mlp, tmp_path):
    with pytest.raises(supple.Error, match=r"absent\.onnx"):
        supple.compile(tmp_path / "absent.onnx")
    with pytest.raises(supple.Error, match="Frobnicate"):
        supple.compile(models.parse("(float[n] x) => (float[n] y)", "y = Frobnicate(x)"))
    with pytest.raises(supple.Error, match="abacus"):
        supple.compile(models.mlp(), target="abacus")
    with pytest.raises(supple.Error, match="abacus"):
        supple.compile(models.mlp(), cpu="abacus")
    with pytest.raises(supple.Error, match="not a Supple executable"):
        supple.load(__file__)
    with pytest.raises(supple.Error, match="threads"):
        supple.VM(mlp, threads=-1)


@pytest.mark.parametrize(
    "inputs",
    [
        {"ids": IDS, "pixels": PIXELS},
        MappingProxyType({"ids": IDS, "pixels": PIXELS}),
        [PIXELS, IDS],
        (PIXELS, [3, 0]),
        [PIXELS, IDS.astype(np.longlong)],
        [np.asfortranarray(PIXELS), IDS],
        [np.repeat(PIXELS, 2, axis=1)[:, ::2], np.array([0, 3])[::-1]],
        [PIXELS.astype(">f4"), IDS],
        [np.frombuffer(PIXELS.tobytes(), np.float32).reshape(2, 3), IDS],
        [np.frombuffer(b"x" + PIXELS.tobytes(), np.float32, offset=1).reshape(2, 3), IDS],
    ],
)
def test_inputs_come_in_many_forms(lookup, inputs):
    total, rows = lookup.run(inputs)
    np.testing.assert_array_equal(total, SUM, strict=True)
    np.testing.assert_array_equal(rows, TABLE[IDS], strict=True)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"pixels": PIXELS}, 'missing input "ids"'),
        ({"pixles": PIXELS, "ids": IDS}, 'unknown input "pixles"'),
        ({"pixels": PIXELS, "ids": IDS, "more": IDS}, 'unknown input "more"'),
        ([PIXELS, IDS, IDS], "got 3 inputs instead of 2"),
        ([PIXELS.astype(np.float64), IDS], r'"pixels" is f64\[2, 3\].*f32\[n, 3\]'),
        ([PIXELS, np.array(["a", "b"])], '"ids" has the unsupported element type <U1'),
        ([PIXELS, IDS[:1]], '"ids" has n = 1, but input "pixels" has n = 2'),
        ([PIXELS, np.array([0, 4])], "range|bounds"),
    ],
)
def test_the_vm_works_after_refusing_inputs(lookup, inputs, message):
    with pytest.raises(supple.Error, match=message):
        lookup.run(inputs)
    np.testing.assert_array_equal(lookup.run([PIXELS, IDS])[0], SUM)


@pytest.mark.parametrize("inputs", [PIXELS, None, {0: PIXELS, 1: IDS}])
def test_other_containers_are_type_errors(lookup, inputs):
    with pytest.raises(TypeError):
        lookup.run(inputs)


def test_outputs_are_new_writable_and_outlive_the_vm():
    vm = supple.VM(supple.compile(models.identity("float", "n")))
    x = normal(9)
    references = sys.getrefcount(x)
    (first,), (second,) = vm.run([x]), vm.run({"x": x})
    assert sys.getrefcount(x) == references
    del vm
    gc.collect()
    first += 1
    np.testing.assert_array_equal(x, normal(9))
    np.testing.assert_array_equal(second, x)
    np.testing.assert_array_equal(first, x + 1)


def test_contiguous_inputs_are_not_copied(mlp):
    vm = supple.VM(mlp)

    def bytes_allocated_by_numpy(x):
        tracemalloc.start()
        vm.run([x])
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    x = normal(1000, 37)
    x.flags.writeable = False
    assert bytes_allocated_by_numpy(x) < x.nbytes / 10
    assert bytes_allocated_by_numpy(x[::-1]) >= x.nbytes


def test_run_releases_the_gil(mlp):
    vm = supple.VM(mlp, threads=1)
    inputs = [normal(5000, 37)]
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: go.wait() and ran.append(True))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Python itself now never switches threads
    try:
        go.set()
        for _ in range(2000):
            if not ran:
                vm.run(inputs)
        ran_meanwhile = bool(ran)
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert ran_meanwhile


def test_threads_may_share_a_vm(mlp):
    vm = supple.VM(mlp, threads=2)
    batches = [normal(n, 37, seed=n) for n in range(1, 200)]
    expected = [vm.run([x])[0] for x in batches]
    with ThreadPoolExecutor(4) as pool:
        for got, want in zip(pool.map(lambda x: vm.run([x])[0], batches), expected, strict=True):
            np.testing.assert_array_equal(got, want)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_vm_works_in_a_forked_child(mlp):
    vm = supple.VM(mlp, threads=2)
    x = normal(500, 37)
    (expected,) = vm.run([x])
    child = os.fork()
    if child == 0:
        status = 1
        try:
            signal.alarm(20)
            (got,) = vm.run([x])
            del vm
            status = 0 if np.array_equal(got, expected) else 2
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
