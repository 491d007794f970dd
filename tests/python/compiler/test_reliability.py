"""Answers stay the same from build to build, thread to thread and release to release."""

import os
import platform
import re
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx.reference
import pytest

import models
import supple
from command import PROGRAM, error_of, succeed
from models import normal
from random_onnx import __main__ as random_models

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def test_random_models_agree_with_onnxruntime():
    command = [sys.executable, "-m", "random_onnx", "--seconds", "60"]
    subprocess.run(command, cwd=Path(__file__).parents[1], env=models.environment(), check=True)


def test_a_random_model_that_differs_is_found_and_shrunk(monkeypatch):
    right = supple.compile
    monkeypatch.setattr(supple, "compile", lambda model: right(model.replace(b"Tanh", b"Atan")))

    def unmasked(seed, left_out=()):
        return random_models.Maker(seed, random_models.STEPS, left_out)

    def operators(seed, left_out=()):
        return [node.op_type for node in unmasked(seed, left_out).make().graph.node]

    monkeypatch.setattr(random_models, "maker_of", unmasked)
    long = (s for s in range(500) if "Tanh" in operators(s) and len(operators(s)) > 7)
    seed = next(filter(random_models.failure_of, long))
    left_out = random_models.shrink(seed)
    assert "output" in random_models.failure_of(seed, left_out)
    assert "Tanh" in operators(seed, left_out)
    assert len(operators(seed, left_out)) < len(operators(seed)) / 2


@pytest.mark.parametrize("model", [models.conv_net, lambda: models.lstm("bidirectional")])
@pytest.mark.parametrize(
    "flags", [[], ["--buckets", "n=1,4"], ["--target", "cuda"], ["--offload", "onednn"]]
)
def test_a_model_and_options_give_one_file(model, flags):
    Path("elsewhere").mkdir()
    Path("a.onnx").write_bytes(model())
    Path("elsewhere/b.onnx").write_bytes(model())
    succeed("compile", "a.onnx", "-o", "first", *flags)
    # Other addresses, another number of threads, and other rubbish in fresh memory.
    one_core = {min(os.sched_getaffinity(0))}
    succeed(
        *["compile", "b.onnx", "-o", "../second", *flags],
        cwd="elsewhere",
        env=os.environ | {"MALLOC_PERTURB_": "165"},
        preexec_fn=lambda: os.sched_setaffinity(0, one_core),
    )
    assert Path("first").read_bytes() == Path("second").read_bytes()


def test_eight_threads_on_one_executable_give_identical_results():
    executable = supple.compile(models.conv_net())
    images = [normal(2, 3, size, size + 3) for size in [9, 64, 120]]
    expected = [supple.VM(executable, threads=2).run([x])[0] for x in images]

    def serve(_):
        vm = supple.VM(executable, threads=2)
        return [[vm.run([x])[0] for x in images] for _ in range(20)]

    with ThreadPoolExecutor(8) as pool:
        for rounds in pool.map(serve, range(8)):
            for got in rounds:
                assert [y.tobytes() for y in got] == [y.tobytes() for y in expected]


SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -2.5, 3e38], np.float32)
UNARY = """Abs Neg Relu Sigmoid Tanh Exp Log Sqrt Reciprocal Floor Ceil Round Sign Erf Sin Atan
    Softplus Softsign LeakyRelu Elu Selu HardSigmoid IsNaN IsInf"""
BINARY = "Add Sub Mul Div Pow Min Max Less Equal GreaterOrEqual"
ALONG_ROWS = [f"Reduce{name}<axes=[1]>" for name in ["Max", "Min", "Mean"]] + ["Softmax", "Hardmax"]


@pytest.mark.parametrize(
    "calls",
    [
        [f"{op}(x)" for op in UNARY.split()],
        [f"{op}(x, t)" for op in BINARY.split()],
        [f"{op}(pairs)" for op in ALONG_ROWS] + ["MatMul(pairs, w)"],
    ],
)
def test_nan_and_infinities_go_where_the_standard_sends_them(calls):
    outputs = ", ".join(f"float y{i}" for i in range(len(calls)))
    content = models.parse(
        f"(float[n] x, float[n,1] t, float[k,2] pairs) => ({outputs})",
        " ".join(f"y{i} = {call}" for i, call in enumerate(calls)),
        w=np.array([[0.5, 0, -0.25], [0.25, 0.5, 0]], np.float32),
    )
    pairs = np.stack(np.meshgrid(SPECIAL[:-1], SPECIAL[:-1]), -1).reshape(-1, 2)
    inputs = {"x": SPECIAL, "t": SPECIAL[:, None], "pairs": pairs}
    with np.errstate(all="ignore"):
        expected = onnx.reference.ReferenceEvaluator(content).run(None, inputs)
    results = supple.VM(supple.compile(content)).run(inputs)
    for call, got, wanted in zip(calls, results, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-37, err_msg=call)


@pytest.mark.parametrize("source", ["Identity(x)", "MatMul(x, one)"])
def test_adding_and_removing_a_large_number_rounds(source):
    magic = np.float32(1.5 * 2**23)
    content = models.parse(
        "(float[n,1] x) => (float y)",
        f"a = {source}  b = Add(a, up)  y = Add(b, down)",
        one=np.ones((1, 1), np.float32),
        up=magic,
        down=-magic,
    )
    x = np.array([[0.4], [1.6], [-13.7]], np.float32)
    np.testing.assert_array_equal(supple.VM(supple.compile(content)).run([x])[0], x.round())


def test_a_scale_does_not_make_weights_infinite():
    content = models.parse(
        "(float[n,2] x) => (float y)",
        "a = MatMul(x, w)  y = Mul(a, scale)",
        w=np.array([[1e20], [-1e20]], np.float32),
        scale=np.float32(1e19),
    )
    x = np.array([[2e-25, 1e-25]], np.float32)
    models.assert_close(supple.VM(supple.compile(content)).run([x])[0], np.float32([[1e14]]))


def scattered(x, w, strides, dilations, pads):
    """A transposed convolution as the standard words it: each input adds to its window."""
    spans = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilations, strict=True)]
    lengths = [(n - 1) * s + 1 for n, s in zip(x.shape[2:], strides, strict=True)]
    y = np.zeros([len(x), w.shape[1], *(np.add(lengths, spans) - 1)])
    for i, j in np.ndindex(w.shape[2:]):
        rows = slice(i * dilations[0], i * dilations[0] + lengths[0], strides[0])
        columns = slice(j * dilations[1], j * dilations[1] + lengths[1], strides[1])
        y[:, :, rows, columns] += np.einsum("nchw,cm->nmhw", x, w[:, :, i, j])
    return y[:, :, pads[0] : y.shape[2] - pads[2], pads[1] : y.shape[3] - pads[3]]


@pytest.mark.parametrize("weights", ["constant", "of any window"])
@pytest.mark.parametrize(
    ("window", "strides", "dilations", "pads"),
    [
        ((3, 3), [2, 2], [1, 1], [1, 1, 1, 1]),
        ((4, 2), [2, 3], [1, 1], [1, 0, 1, 0]),
        ((3, 5), [2, 3], [2, 2], [3, 0, 1, 2]),
        ((2, 4), [4, 2], [3, 5], [0, 11, 2, 0]),
        ((9, 9), [9, 9], [2, 2], [0, 0, 0, 0]),
        ((17, 17), [17, 17], [16, 16], [250, 0, 0, 250]),
    ],
)
def test_a_transposed_convolution_keeps_infinities_in_their_windows(
    window, strides, dilations, pads, weights
):
    w = normal(2, 3, *window)
    body = f"y = ConvTranspose<strides={strides}, dilations={dilations}, pads={pads}>(x, w)"
    if weights == "constant":
        content, given = models.parse("(float[1,2,n,m] x) => (float y)", body, w=w), []
    else:
        content, given = (
            models.parse("(float[1,2,n,m] x, float[2,3,a,b] w) => (float y)", body),
            [w],
        )
    vm = supple.VM(supple.compile(content))
    for size in [1, 2, 5]:
        x = normal(1, 2, size, size)
        x[0, 0, size // 2, 0] = np.inf
        expected = scattered(x, w, strides, dilations, pads)
        np.testing.assert_allclose(vm.run([x, *given])[0], expected, atol=1e-5)


@pytest.mark.parametrize("is_constant", [True, False])
def test_an_infinite_weight_of_a_transposed_convolution_meets_no_padding(is_constant):
    x, w = np.ones((1, 1, 2), np.float32), np.float32([[[np.inf, 1, 2]]])
    inputs, weights = ("", {"w": w}) if is_constant else (", float[1,1,3] w", {})
    content = models.parse(
        f"(float[1,1,n] x{inputs}) => (float y)", "y = ConvTranspose(x, w)", **weights
    )
    [y] = supple.VM(supple.compile(content)).run([x] if is_constant else [x, w])
    np.testing.assert_array_equal(y, [[[np.inf, np.inf, 3, 2]]])


@pytest.mark.parametrize(
    ("name", "dtype", "opset", "bound"),
    [
        ("float", np.float32, 9, np.finfo(np.float32).max),
        ("double", np.float64, 9, np.finfo(np.float32).max),
        ("double", np.float64, 13, np.finfo(np.float64).max),
        ("float16", np.float16, 13, np.finfo(np.float16).max),
    ],
)
def test_the_missing_bounds_of_clip_are_finite(name, dtype, opset, bound):
    content = models.parse(f"({name}[n] x) => ({name} y)", "y = Clip(x)", opset)
    [y] = supple.VM(supple.compile(content)).run([np.array([np.inf, -np.inf, np.nan, 2], dtype)])
    np.testing.assert_array_equal(y, [bound, -bound, np.nan, 2])


@pytest.mark.parametrize(
    ("call", "values", "message"),
    [
        ("Range(one, s, one)", [np.nan, np.inf], "its length is NaN, infinite"),
        ("Resize(x, , s)", [np.nan, np.inf, 0, -1], "scale of axis 0 must be finite and above 0"),
    ],
)
def test_a_size_is_not_made_from_a_meaningless_float(call, values, message):
    signature = "(float[n] x, float[1] s) => (float y)"
    vm = supple.VM(supple.compile(models.parse(signature, f"y = {call}", one=np.float32(1))))
    for value in values:
        with pytest.raises(supple.Error, match=message):
            vm.run([normal(1), np.float32([value])])
    assert vm.run([normal(1), np.float32([2.5])])[0].shape == (2,)


def test_a_shape_log_keeps_whole_lines():
    Path("m.onnx").write_bytes(models.parse("(float[n] x) => (float y)", "y = Neg(x)"))
    succeed("compile", "m.onnx", "-o", "m.supple")
    np.save("x.npy", normal(128))
    earlier = "#" * 100_000 + "\nn=3"
    Path("log").write_text(earlier)
    words = ["run", "m.supple", "--input", "x=x.npy", "-o", "y.npz", "--shape-log", "log"]

    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(earlier) + 4,) * 2)

    assert re.search("shape log.*too large", error_of(*words, preexec_fn=fill_the_disk))
    succeed(*words)
    assert Path("log").read_text() == earlier + "\nn=128\n"


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_integer_division_never_traps(dtype):
    least = np.iinfo(dtype).min
    x, by = np.array([7, 0, least], dtype), np.array([0, 0, -1 if least else 0], dtype)
    body = "q = Div(x, by)  r = Mod(x, by)  s = Mod<fmod=1>(x, by)"
    outputs = f"({dtype} q, {dtype} r, {dtype} s)"
    at_run_time = models.parse(f"({dtype}[n] x, {dtype}[n] by) => {outputs}", body)
    folded = models.parse(f"() => {outputs}", body, x=x, by=by)
    for content, inputs in [(at_run_time, [x, by]), (folded, [])]:
        results = supple.VM(supple.compile(content)).run(inputs)
        assert [list(y) for y in results] == [[0, 0, least], [0, 0, 0], [0, 0, 0]]


@pytest.mark.unsanitized
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="it needs qemu-x86_64"
)
def test_an_older_processor_runs_baseline_code_and_refuses_the_rest():
    Path("mlp.onnx").write_bytes(models.mlp())
    np.save("x.npy", x := normal(3, 37))

    def run_emulated(cpu):
        succeed("compile", "mlp.onnx", "-o", "mlp.supple", "--cpu", cpu)
        command = [PROGRAM, "run", "mlp.supple", "--input", "x=x.npy", "-o", "y.npz"]
        emulator = ["qemu-x86_64", "-cpu", "Nehalem"]
        return subprocess.run([*emulator, *command], capture_output=True, text=True, check=False)

    refused = run_emulated("x86-64-v3")
    assert (refused.returncode, "lacks" in refused.stderr, "avx2" in refused.stderr) == (
        1,
        True,
        True,
    )
    assert run_emulated("x86-64").returncode == 0
    models.assert_close(np.load("y.npz")["y"], supple.VM(supple.compile(models.mlp())).run([x])[0])


@pytest.mark.parametrize("name", ["graph", "lowered"])
def test_released_text_still_runs(name):
    vm = supple.VM(supple.compile(FIXTURES / f"text/{name}.sir"))
    content = (FIXTURES / "text/model.onnx").read_bytes()
    for steps, batch in [(1, 1), (6, 3)]:
        inputs = {"x": normal(steps, batch, 5), "lengths": np.arange(batch, dtype=np.int32) + 1}
        models.assert_matches_onnxruntime(vm, content, inputs)
