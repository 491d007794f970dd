"""The `supple` program."""

import json
import platform
import re
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest

import models
from models import TABLE, normal

PROGRAM = Path(__file__).resolve().parents[2] / "build/bin/supple"
PIXELS = normal(2, 3)
IDS = np.array([3, 0])


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def call(*arguments, **options):
    return subprocess.run(
        [PROGRAM, *arguments], capture_output=True, text=True, timeout=120, check=False, **options
    )


def succeed(*arguments):
    done = call(*arguments)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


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


def test_bad_models_are_refused():
    assert "absent.onnx" in refusal("compile", "absent.onnx")
    Path("bad.sir").write_text("fn main(")
    assert "bad.sir" in refusal("compile", "bad.sir")
    assert "only to ONNX" in refusal("compile", "bad.sir", "--shape", "x=n")
    Path("good.onnx").write_bytes(models.lookup())
    assert "pixles" in refusal("compile", "good.onnx", "--shape", "pixles=n,3")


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
        "compile m.onnx -o m --shape x",
        "compile m.onnx -o m --shape x=n,,3",
        "compile m.onnx -o m --shape x=n --shape x=m",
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
        *report["kernels"][0].values(),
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
