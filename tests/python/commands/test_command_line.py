"""The `supple` program."""

import contextlib
import json
import os
import pickle
import platform
import pty
import re
import resource
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

import models
import supple
from command import PROGRAM, call, error_of, succeed
from models import TABLE, normal

PIXELS = normal(2, 3)
IDS = np.array([3, 0])


pytestmark = pytest.mark.usefixtures("in_empty_folder")


def refusal(*arguments, **options):
    """The error message of a command that must leave the folder as it was."""
    Path("kept").write_text("earlier result")
    before = sorted(Path().iterdir())
    done = call(*arguments, "-o", "kept", **options)
    assert done.returncode == 1
    assert done.stderr.startswith("error: ")
    assert "internal" not in done.stderr
    assert Path("kept").read_text() == "earlier result"
    assert sorted(Path().iterdir()) == before
    return done.stderr


def compiled(content, *flags, folder=Path()):
    (folder / "model.onnx").write_bytes(content)
    succeed("compile", *flags, folder / "model.onnx", "-o", folder / "model.supple")
    return folder / "model.supple"


def input_flags(**arrays):
    for name, array in arrays.items():
        np.save(name, array)
    return [flag for name in arrays for flag in ["--input", f"{name}={name}.npy"]]


def outputs(*arguments):
    succeed("run", *arguments, "-o", "out.npz")
    with np.load("out.npz") as archive:
        return dict(archive)


@pytest.fixture(scope="module")
def lookup(tmp_path_factory):
    return compiled(models.lookup(), folder=tmp_path_factory.mktemp("lookup"))


@pytest.mark.parametrize(
    ("pixels", "ids"),
    [
        (PIXELS, IDS),
        (PIXELS[:0], IDS[:0]),
        (PIXELS.astype(">f4"), IDS.astype(">i8")),
        (PIXELS.astype(np.float64) + 1e-12, IDS.astype(np.uint8)),
        (np.int16([[1, 2, 3], [-4, 5, 6]]), IDS.astype(np.float32)),
    ],
)
def test_inputs_convert_to_the_models_types(lookup, pixels, ids):
    got = outputs(*input_flags(pixels=pixels, ids=ids), lookup)
    rows = TABLE[ids.astype(int)]
    assert list(got) == ["sum", "rows"]
    np.testing.assert_array_equal(got["sum"], rows + pixels.astype(np.float32), strict=True)
    np.testing.assert_array_equal(got["rows"], rows, strict=True)


@pytest.mark.parametrize(
    ("onnx_type", "dtype"),
    [("bool", "?"), ("int8", "i1"), ("uint64", "u8"), ("float16", "f2"), ("double", "f8")],
)
def test_every_layout_of_a_file_reads_alike(onnx_type, dtype):
    executable = compiled(models.identity(onnx_type))
    x = np.arange(2 * 3 * 5).reshape(2, 3, 5).astype(dtype)
    for stored in [x, np.asfortranarray(x), np.asfortranarray(x.astype(">" + dtype))]:
        np.testing.assert_array_equal(
            outputs(executable, *input_flags(x=stored))["y"], x, strict=True
        )
    with Path("x.npy").open("wb") as file:
        np.lib.format.write_array(file, x, version=(2, 0))
    np.testing.assert_array_equal(outputs(executable, "--input", "x=x.npy")["y"], x)


def test_scalars_keep_their_rank():
    executable = compiled(models.parse("(float x) => (float y)", "y = Relu(x)"))
    got = outputs(executable, *input_flags(x=2.5))
    np.testing.assert_array_equal(got["y"], np.float32(2.5), strict=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_inputs_come_from_an_archive_unless_given_singly(lookup, save):
    save("in.npz", ids=IDS, pixels=PIXELS)
    got = outputs(lookup, "--inputs", "in.npz", "--threads", "2")
    np.testing.assert_array_equal(got["sum"], TABLE[IDS] + PIXELS)
    got = outputs(lookup, "--inputs", "in.npz", *input_flags(ids=[1, 1]))
    np.testing.assert_array_equal(got["rows"], TABLE[[1, 1]])


def test_names_may_have_any_characters():
    names = {"pixels": "a=b", "ids": "a", "sum": "/größe/../out:0", "rows": 'x.npy "\\\n'}
    executable = compiled(models.renamed(models.lookup(), names), "--shape", "a=b=n,3")
    np.save("p=1.npy", PIXELS)
    np.save("i=2.npy", IDS)
    got = outputs(executable, "--input", "a=b=p=1.npy", "--input", "a=i=2.npy")
    np.testing.assert_array_equal(got[names["sum"]], TABLE[IDS] + PIXELS)
    described = json.loads(succeed("inspect", executable, "--json"))["outputs"]
    assert list(got) == [output["name"] for output in described] == [names["sum"], names["rows"]]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"pixels": PIXELS[0], "ids": IDS}, '"pixels".*rank is 1'),
        ({"pixels": np.ones((2, 77)), "ids": IDS}, "77 instead of 3"),
        ({"pixels": PIXELS, "ids": np.ones(59, int)}, "n = 59.*n = 2\nnote: .*--shape ids=ids_n"),
        ({"pixels": PIXELS}, 'missing input "ids"'),
        ({"pixles": PIXELS, "ids": IDS}, 'unknown input "pixles"'),
        ({"pixels": PIXELS, "ids": [0, 1 << 40]}, "range|bounds"),
        ({"pixels": PIXELS, "ids": [0, 1.5]}, '"ids".*cannot hold element 1: 1.5'),
        ({"pixels": PIXELS, "ids": [np.nan, 0]}, "cannot hold element 0: nan"),
        ({"pixels": PIXELS, "ids": [2.0**63, 0]}, "cannot hold"),
        ({"pixels": PIXELS, "ids": np.uint64([0, 2**64 - 1])}, f"cannot hold.*{2**64 - 1}"),
        ({"pixels": np.full((2, 3), 1e300), "ids": IDS}, '"pixels".*cannot hold'),
        ({"pixels": np.full((2, 3), 2**24 + 1), "ids": IDS}, f"cannot hold.*{2**24 + 1}"),
        ({"pixels": np.array([None, 1]), "ids": IDS}, "pixels.npy.*pickled"),
        ({"pixels": np.zeros(2, "f4,i4"), "ids": IDS}, "structured"),
        ({"pixels": PIXELS * 1j, "ids": IDS}, '"c8" is not supported'),
    ],
)
def test_bad_inputs_are_named(lookup, inputs, message):
    assert re.search(message, refusal("run", lookup, *input_flags(**inputs)))


def test_damaged_tensor_files_are_named(lookup):
    flags = input_flags(pixels=PIXELS, ids=IDS)
    whole = Path("pixels.npy").read_bytes()
    for content, message in [
        (whole[:-5], "truncated"),
        (whole[:20], "truncated"),
        (whole.replace(b"(2, 3), }" + b" " * 12, b"(2000000000000, 3), }"), "truncated"),
        (whole.replace(b"(2, 3)", b"(2; 3)"), "header is damaged"),
        (b"1,2,3", "not a .npy file"),
        (b"", "empty"),
    ]:
        Path("pixels.npy").write_bytes(content)
        assert re.search(f"pixels.npy.*{message}", refusal("run", lookup, *flags))

    np.savez("in.npz", ids=IDS, pixels=PIXELS)
    assert "--inputs" in refusal("run", lookup, "--input", "ids=in.npz")
    assert "--input NAME" in refusal("run", lookup, "--inputs", "ids.npy")
    whole = Path("in.npz").read_bytes()
    for content in [whole[:-30], whole.replace(PIXELS.tobytes(), bytes(PIXELS.nbytes))]:
        Path("in.npz").write_bytes(content)
        assert re.search("in.npz.*damaged", refusal("run", lookup, "--inputs", "in.npz"))


def test_damaged_executables_are_refused(lookup):
    whole = lookup.read_bytes()
    Path("cut.supple").write_bytes(whole[:-9])
    assert "truncated" in refusal("run", "cut.supple")
    Path("flipped.supple").write_bytes(whole[:-20] + bytes([whole[-20] ^ 1]) + whole[-19:])
    assert "damaged" in refusal("run", "flipped.supple")


def test_a_git_lfs_pointer_is_named_wherever_it_turns_up(lookup):
    for name in ["p.supple", "p.onnx", "p.sir", "p.npy", "p.npz"]:
        Path(name).write_text("version https://git-lfs.github.com/spec/v1\n")
    for words in [
        ["p.supple"],
        ["p.onnx"],
        ["p.sir"],
        [lookup, "--input", "ids=p.npy"],
        [lookup, "--inputs", "p.npz"],
    ]:
        assert "Git LFS" in refusal("run", *words)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"PK\3\4\0", "PyTorch checkpoint"),
        ("n=1\n".encode("utf-16"), "UTF-16"),
        (b"n=1\n\0\0", "byte 4 is 0"),
    ],
)
def test_what_is_given_in_place_of_text_is_named(content, message):
    Path("m.sir").write_text("fn main(x: f32[n]) { y = exp(x) return y }")
    Path("wrong.sir").write_bytes(content)
    for words in [[], ["m.sir", "--tuning"], ["m.sir", "--buckets-from"]]:
        assert re.search(f"wrong.sir.*{message}", refusal("compile", *words, "wrong.sir"))


def test_a_checkpoint_in_place_of_inputs_is_named(lookup):
    with zipfile.ZipFile("inputs.pt", "w") as archive:
        archive.writestr("inputs/data.pkl", pickle.dumps({}))
    for words in [["--inputs", "inputs.pt"], ["--input", "ids=inputs.pt"]]:
        assert "PyTorch checkpoint" in refusal("run", lookup, *words)


@pytest.mark.parametrize("start", [b"PK\3\4", pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)])
def test_a_pytorch_checkpoint_is_named(start):
    Path("model.pt").write_bytes(start + bytes(40))
    for command in ["compile", "run"]:
        assert "PyTorch checkpoint" in refusal(command, "model.pt")


def test_bad_models_are_refused():
    assert "absent.onnx" in refusal("compile", "absent.onnx")
    Path("bad.sir").write_text("fn main(")
    assert "bad.sir" in refusal("compile", "bad.sir")
    assert "only to ONNX" in refusal("compile", "bad.sir", "--shape", "x=n")
    Path("good.onnx").write_bytes(models.lookup())
    assert "pixles" in refusal("compile", "good.onnx", "--shape", "pixles=n,3")


@pytest.mark.parametrize(
    "arguments",
    [
        "compile model.onnx -o ./model.onnx",
        "opt model.onnx -o model.onnx",
        "run model.supple --random -o model.supple",
        "run model.supple --random -o out.npz --trace model.supple",
        "run model.onnx --random -o out.npz --shape-log model.onnx",
        "run model.onnx --random -o out.npz --shape-log model.supple",
    ],
)
def test_no_output_damages_a_model(arguments):
    compiled(models.mlp())
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert re.search("would (replace the model|damage it)", error_of(*arguments.split()))
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_size_that_an_input_contradicts_warns():
    arguments = ["run", compiled(models.mlp()), *input_flags(x=normal(2, 37)), "-o", "out.npz"]
    succeed(*arguments, "--size", "n=2")
    warning = 'warning: --size n=5 does not change input "x", which has n = 2\n'
    assert call(*arguments, "--size", "n=5").stderr == warning


def test_a_failed_write_leaves_the_earlier_file(lookup):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    flags = input_flags(pixels=normal(9000, 3), ids=np.zeros(9000, int))
    assert 'cannot write "kept"' in refusal("run", lookup, *flags, preexec_fn=limit_file_size)


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "frobnicate",
        "compile m.onnx",
        "compile m.onnx -o m --frobnicate",
        "compile m.onnx -o m --target abacus",
        "compile m.onnx -o m --arch sm_80",
        "compile m.onnx -o m --offload abacus",
        "compile m.onnx -o m --shape x",
        "compile m.onnx -o m --shape x=n,,3",
        "compile m.onnx -o m --shape x=n --shape x=m",
        "compile m.onnx -o m --dim n=4..2",
        "compile m.onnx -o m --dim n=..",
        "compile m.onnx -o m --dim n=1..x",
        "compile m.onnx -o m --buckets n=",
        "compile m.onnx -o m --buckets n=1,,2",
        "compile m.onnx -o m --buckets n=1 --buckets n=2",
        "compile m.onnx -o m --buckets n=1 --buckets-from log",
        "compile m.onnx -o m --buckets n=1 --bucket-count 2",
        "compile m.onnx -o m --buckets-from log --bucket-count 0",
        "compile m.onnx -o m --pad",
        "compile m.onnx -o m --buckets n=1 --trust-padding",
        "compile m.onnx -o m --buckets n=1 --pad-value x=1",
        "compile m.onnx -o m --buckets n=1 --pad --pad-value x=one",
        "run m -o out.npz --memory-limit 1T",
        "run m -o out.npz --memory-limit 99999999999G",
        "inspect m --size n=1..2",
        "inspect m --size n=1 --dim n=1..2",
        "run m -o out.npz --input x.npy",
        "run m -o out.npz --threads many",
        "bench m --size n=-1",
        "bench m --size n=3x",
        "inspect",
    ],
)
def test_bad_usage_exits_with_2(arguments):
    done = call(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: ")


def test_help_and_version():
    assert "--shape" in succeed("compile", "--help")
    assert re.fullmatch(r"supple \d+\.\d+\.\d+\n", succeed("--version"))


def test_text_ir_compiles():
    Path("flip.sir").write_text("""
        fn main(x: f32[n, m]) {
          y = transpose(x, order=[1, 0])
          return y
        }""")
    succeed("compile", "flip.sir", "-o", "flip.supple")
    (got,) = outputs("flip.supple", *input_flags(x=PIXELS)).values()
    np.testing.assert_array_equal(got, PIXELS.T)


def test_passes_can_be_timed_and_dumped():
    Path("mlp.onnx").write_bytes(models.mlp())
    timed = re.findall(r" ms  (.+)", succeed("compile", "mlp.onnx", "-o", "m", "--time-passes"))
    dump = succeed("compile", "mlp.onnx", "-o", "m", "--dump-passes")
    assert len(timed) > 1
    assert re.findall(r" after (.+)", dump) == timed
    assert "f32[n, 37]" in dump


def test_inspect_describes_the_model():
    cpu = {"x86_64": "x86-64-v3", "aarch64": "neoverse-n1"}[platform.machine()]
    executable = compiled(models.mlp(), "--cpu", cpu, "--target", "cpu", "--shape", "x=rows,37")
    report = json.loads(succeed("inspect", executable, "--json"))
    assert report["inputs"] == [{"name": "x", "dtype": "f32", "shape": ["rows", 37]}]
    assert report["outputs"] == [{"name": "y", "dtype": "f32", "shape": ["rows", 10]}]
    assert report["cpu"] == cpu
    assert report["weight_bytes"] >= 4 * (37 * 70 + 70 * 10)
    assert "rows" in report["arena_bytes"]
    text = succeed("inspect", executable)
    for expected in [
        "x: f32[rows, 37]",
        cpu,
        report["arena_bytes"],
        *(report["kernels"][0][key] for key in ["name", "schedule", "origin"]),
    ]:
        assert expected in text


def test_run_prints_a_profile(lookup):
    kernels = json.loads(succeed("inspect", lookup, "--json"))["kernels"]
    flags = input_flags(pixels=PIXELS, ids=IDS)
    assert kernels[0]["name"] in succeed("run", lookup, *flags, "-o", "out.npz", "--profile")


def test_bench_makes_up_missing_inputs(lookup):
    report = succeed("bench", lookup, "--size", "n=32", "--threads", "1", "--profile")
    assert "pixels: f32[32, 3]\nids: i64[32]\n" in report
    assert "in all kernels" in report
    median, least = re.search(r"median (\S+) ms, min (\S+) ms.* 1 thread\n", report).groups()
    assert float(median) >= float(least)
    assert "pixels: f32[2, 3]" in succeed("bench", lookup, *input_flags(ids=IDS))
    assert 'unknown symbol "m"' in call("bench", lookup, "--size", "m=32").stderr


def arena_peak(*arguments):
    return json.loads(succeed("inspect", "--json", *arguments))["arena_peak"]


def test_inspect_gives_the_arena_that_calls_ask_for():
    executable = compiled(models.conv_net(), "--dim", "n=..3")
    vm = supple.VM(supple.load(executable))

    def asked(n, h, w):
        vm.run([normal(n, 3, h, w)])
        return vm.memory_usage()["arena_bytes"]

    sizes = ["--size", "n=2", "--size", "h=17", "--size", "w=40"]
    assert arena_peak(executable, *sizes)["bytes"] == asked(2, 17, 40)
    assert f"h=17 n=2 w=40: {asked(2, 17, 40)} bytes" in succeed("inspect", executable, *sizes)
    peak = arena_peak(executable, "--dim", "h=1..33", "--dim", "w=..9", "--dim", "n=1..")
    assert peak["over"] == {"n": [1, 3], "h": [1, 33], "w": [None, 9]}
    assert (peak["bytes"], peak["reached"]) == (asked(3, 33, 9), True)

    assert arena_peak(executable, "--size", "h=8")["unbounded"] == ["w"]
    assert "--dim for h, w" in succeed("inspect", executable)
    assert "outside the range ..3" in call("inspect", executable, "--size", "n=4").stderr
    assert 'unknown symbol "m"' in call("inspect", executable, "--dim", "m=4").stderr


@pytest.mark.parametrize(
    ("count", "peak"),
    [
        ("max(n*(20 - n), 0)", {"bytes": 100 * 64, "reached": True, "depends_on_data": False}),
        ("max(k, 0)", {"bytes": None, "reached": False, "depends_on_data": True}),
    ],
)
def test_inspect_finds_a_peak_inside_a_range_unless_data_decides(count, peak):
    Path("m.sir").write_text(f"""
        fn main(x: f32[n], given: i64[], w: f32[16, 16]) {{
          k = read_integer(given)  steps = iota(count=16*{count})  real = cast(steps, to=f32)
          waves = sin(real)  rows = reshape(waves, shape=[{count}, 16])  y = matmul(rows, w)
          return y
        }}""")
    succeed("compile", "m.sir", "-o", "m.supple")
    assert arena_peak("m.supple", "--dim", "n=0..1000").items() >= peak.items()


def test_ranges_and_buckets_are_compiled_in():
    flags = ["--dim", "n=2..8", "--buckets", "n=2,4", "--pad", "--pad-value", "x=-1.5"]
    executable = compiled(models.mlp(), *flags)
    report = json.loads(succeed("inspect", executable, "--json"))
    assert (report["ranges"], report["buckets"]) == ({"n": [2, 8]}, {"n": [2, 4]})
    assert "ranges: n=2..8\nbuckets: n=2,4 (padded)\n" in succeed("inspect", executable)
    assert outputs(executable, *input_flags(x=normal(3, 37)))["y"].shape == (3, 10)
    assert "9" in refusal("run", executable, *input_flags(x=normal(9, 37)))
    assert "x: f32[2, 37]" in succeed("bench", executable)


def test_buckets_come_from_the_log_of_runs():
    Path("m.sir").write_text('fn main(x: f32["the rows", 37]) { y = exp(x)  return y }')
    succeed("compile", "m.sir", "-o", "m")
    for n in [3, 5, 3]:
        outputs("m", *input_flags(x=normal(n, 37)), "--shape-log", "log")
    assert Path("log").read_text() == '"the rows"=3\n"the rows"=5\n"the rows"=3\n'
    flags = ["--buckets-from", "log", "--bucket-count", "1"]
    assert succeed("compile", "m.sir", "-o", "m", *flags).startswith("chose --buckets the rows=3\n")
    ranged = succeed("compile", "m.sir", "-o", "m", *flags, "--dim", "the rows=4..")
    assert ranged.startswith("chose --buckets the rows=5\n")
    Path("log").write_text("n=3\n")
    assert "log: the model has no symbol n" in refusal("compile", "m.sir", "--buckets-from", "log")
    Path("log").write_text("n=3\nn=many\n")
    assert "log: line 2" in refusal("compile", "m.sir", "--buckets-from", "log")


def test_the_log_and_bench_tell_symbols_from_expressions():
    Path("m.sir").write_text("fn main(x: f32[n], y: f32[2*n + 1]) { z = concat(x, y)  return z }")
    succeed("compile", "m.sir", "-o", "m.supple")
    assert "y: f32[7]" in succeed("bench", "m.supple", "--size", "n=3")
    outputs("m.supple", *input_flags(x=normal(1), y=normal(3)), "--shape-log", "log")
    assert Path("log").read_text() == "n=1\n"


def test_a_run_may_have_a_memory_limit(lookup):
    flags = input_flags(pixels=normal(100, 3), ids=np.zeros(100, int))
    assert "limit is 2048" in refusal("run", lookup, *flags, "--memory-limit", "2K")
    assert len(outputs(lookup, *flags, "--memory-limit", "1m")) == 2


def test_compile_proves_and_skips_passes():
    Path("mlp.onnx").write_bytes(models.mlp())
    report = succeed("compile", "mlp.onnx", "-o", "m", "--prove")
    assert re.match(r"[1-9]\d* obligations proved, .* 0 unknown\n", report)
    succeed("compile", "--disable-pass", "plan-memory", "mlp.onnx", "-o", "m")
    assert arena_peak("m")["bytes"] == 0
    assert "polish" in refusal("compile", "mlp.onnx", "--disable-pass", "polish")


def test_help_has_examples_and_the_version_is_the_packages():
    assert succeed("--version") == f"supple {supple.__version__}\n"
    for command in ["compile", "run", "bench", "verify", "tune", "inspect"]:
        assert command in succeed("--help")
        assert f"  supple {command} model." in succeed(command, "--help")


def test_compile_ends_with_a_summary():
    Path("mlp.onnx").write_bytes(models.mlp())
    *ports, last = succeed("compile", "mlp.onnx", "-o", "m").splitlines()
    assert ports == ["input   x: f32[n, 37]", "output  y: f32[n, 10]"]
    size = f"{Path('m').stat().st_size / 1024:.1f}"
    assert re.fullmatch(rf"wrote m: 3 kernels, {size} KiB, in \d+\.\d\d s", last)


def test_a_long_compile_shows_progress_on_a_terminal():
    layers = "".join(f"v{i} = Softmax(w{i})  w{i + 1} = MatMul(v{i}, m) " for i in range(20000))
    Path("long.onnx").write_bytes(
        models.parse("(float[n,8] w0) => (float[n,8] w20000)", layers, m=(8, 8))
    )
    terminal, end = pty.openpty()
    with subprocess.Popen([PROGRAM, "compile", "long.onnx", "-o", "m"], stderr=end) as process:
        os.close(end)
        shown = b""
        with contextlib.suppress(OSError):
            while b"compiling, after" not in shown:
                shown += os.read(terminal, 100)
        process.kill()
    os.close(terminal)
    assert re.search(rb"\r +\d+\.\d s  compiling, after", shown)


def test_run_and_bench_take_a_model_and_make_up_inputs(lookup):
    Path("m.ONNX").write_bytes(models.lookup())
    given = outputs("m.ONNX", *input_flags(pixels=PIXELS, ids=IDS))
    np.testing.assert_array_equal(given["sum"], TABLE[IDS] + PIXELS)
    assert outputs("m.ONNX", "--size", "n=5")["sum"].shape == (5, 3)
    partly = outputs(lookup, "--random", *input_flags(ids=IDS))
    np.testing.assert_array_equal(partly["rows"], TABLE[IDS])
    assert "pixels: f32[6, 3]" in succeed("bench", "m.ONNX", "--size", "n=6", "--buckets", "n=6")
    assert "pixels" in refusal("run", "m.ONNX")
    assert "outside its declared range" in refusal(
        "run", "m.ONNX", "--dim", "n=..4", "--size", "n=5"
    )

    misplaced = call("bench", lookup, "--cpu", "x86-64")
    assert misplaced.returncode == 2
    assert "only to an .onnx or .sir file" in misplaced.stderr


def test_verify_tries_shapes_within_the_ranges():
    Path("m.onnx").write_bytes(models.conv_net())
    printed = succeed("verify", "m.onnx", "--dim", "h=40..50", "--size", "n=2", "--trials", "5")
    sizes = re.findall(r"n=2 h=(\d+) w=(\d+): agree", printed)
    assert len(set(sizes)) == 5
    assert all(40 <= int(h) <= 50 for h, _ in sizes)
    assert printed.endswith("agrees with the interpreter in 5 trials\n")


def test_verify_names_the_first_node_that_differs():
    # The interpreter sums from the front, and so loses the ones. Vectors keep most of them.
    Path("m.onnx").write_bytes(
        models.parse(
            "(float[n,64] x) => (float[n,1] y)",
            "a = Neg(x)  b = Neg(a)  c = ReduceSum(b, last)  d = Neg(c)  y = Abs(d)",
            last=np.array([1]),
        )
    )
    x = np.ones((2, 64), np.float32)
    succeed("verify", "m.onnx", *input_flags(x=x))
    x[:, 0], x[:, 32] = 1e30, -1e30
    done = call("verify", "m.onnx", *input_flags(x=x))
    assert done.returncode == 1
    assert done.stderr.startswith('error: at n=2, output "y": ')
    assert 'the first to differ is node "c" (ReduceSum)' in done.stderr


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = RandomUniformLike(x)", "draws random numbers"),
        ("y = Gather(x, far)", "refused all inputs that were tried, as at n="),
    ],
)
def test_verify_never_passes_without_comparing(body, message):
    content = models.parse("(float[n] x) => (float[m] y)", body, far=np.array([1000]))
    Path("m.onnx").write_bytes(content)
    done = call("verify", "m.onnx")
    assert done.returncode == 1
    assert message in done.stderr
