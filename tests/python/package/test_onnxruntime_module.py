"""`supple.onnxruntime`, beside the module that it stands in for."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import models
import supple
import supple._cache
import supple.onnxruntime as ort
from models import TABLE, normal


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SUPPLE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """Grows with each compile."""
    calls, real = [], supple.compile
    monkeypatch.setattr(supple, "compile", lambda *a, **k: calls.append(a) or real(*a, **k))
    return calls


def test_ordinary_code_gives_the_same_with_either_module():
    def use(module):
        options = module.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = module.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        assert "CPUExecutionProvider" in module.get_available_providers()
        session = module.InferenceSession(models.lookup(), options, ["CPUExecutionProvider"])
        ports = [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
        feed = {"ids": [3, 0], "pixels": normal(3, 2).T}
        outputs = session.run(["rows"], feed) + session.run(None, feed) + session.run([], feed)
        name = session.get_modelmeta().graph_name
        return ports, name, session.get_providers(), [(x.dtype, x.tolist()) for x in outputs]

    assert use(ort) == use(onnxruntime)


def test_results_are_fresh_and_writable():
    session = ort.InferenceSession(models.identity("float"))
    x = normal(1, 2, 3)
    first, second = (session.run(None, {"x": x})[0] for _ in range(2))
    first += 1
    np.testing.assert_array_equal(second, x)
    np.testing.assert_array_equal(x, normal(1, 2, 3))


def test_threads_may_run_at_once():
    session = ort.InferenceSession(models.mlp())
    reference = onnxruntime.InferenceSession(models.mlp())
    feeds = [{"x": normal(1 + i % 50, 37, seed=i)} for i in range(400)]
    with ThreadPoolExecutor(8) as pool:
        for feed, outputs in zip(
            feeds, pool.map(lambda f: session.run(None, f), feeds), strict=True
        ):
            models.assert_close(outputs[0], reference.run(None, feed)[0])


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (["total"], {}, 'no output "total", only sum, rows'),
        (None, {"ids": [1]}, "pixels"),
        (None, {"ids": [1.5], "pixels": [[1, 2, 3]]}, '"ids" is not a regular array'),
        (None, {"ids": [1], "pixels": [[1, 2], [3]]}, '"pixels" is not a regular array'),
        (None, {"ids": [1], "pixels": np.zeros((1, 3))}, "f64"),
        (None, {"ids": [9], "pixels": [[1, 2, 3]]}, "out of range"),
    ],
)
def test_mistakes_are_named_and_the_session_still_works(names, feed, message):
    session = ort.InferenceSession(models.lookup())
    with pytest.raises(supple.Error, match=message):
        session.run(names, feed)
    assert session.run(["rows"], {"ids": [1], "pixels": [[1, 2, 3]]})[0].tolist() == [[3, 4, 5]]


def test_another_provider_warns():
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        ort.InferenceSession(models.lookup(), providers=[("CUDAExecutionProvider", {})])


def test_a_second_process_finds_the_cache_and_loads_no_compiler(tmp_path):
    (tmp_path / "m.onnx").write_bytes(models.lookup())
    script = """if True:
        import sys, supple.onnxruntime
        supple.onnxruntime.register()
        from onnxruntime import InferenceSession
        print(InferenceSession("m.onnx").run(["rows"], {"ids": [1], "pixels": [[0, 0, 0]]})[0])
        print("supple._compiler" in sys.modules)"""
    for compiled in [True, False]:
        command = [sys.executable, "-c", script]
        printed = subprocess.check_output(
            command, cwd=tmp_path, env=models.environment(), text=True
        )
        assert printed == f"[[3. 4. 5.]]\n{compiled}\n"


def test_the_cache_follows_the_options_the_processor_and_the_version(compiles, monkeypatch):
    def compiles_anew(options=None):
        before = len(compiles)
        ort.InferenceSession(models.lookup(), options)
        return len(compiles) > before

    fixed = ort.SessionOptions()
    fixed.add_free_dimension_override_by_name("n", 2)
    fixed.add_free_dimension_override_by_name("absent", 2)
    assert [compiles_anew(each) for each in (None, None, fixed, fixed)] == [
        True,
        False,
        True,
        False,
    ]
    monkeypatch.setattr(supple._cache, "version", "99.0")
    assert compiles_anew()
    monkeypatch.setattr(supple._cache, "_processor", lambda: ["another"])
    assert compiles_anew()


def test_the_cache_follows_external_data(tmp_path, compiles):
    path = tmp_path / "m.onnx"
    onnx.save(
        onnx.load_from_string(models.lookup()),
        path,
        save_as_external_data=True,
        location="data",
        size_threshold=0,
    )
    for scale in [1, 2, 1]:
        (tmp_path / "data").write_bytes((TABLE * scale).tobytes())
        (rows,) = ort.InferenceSession(path).run(["rows"], {"ids": [1], "pixels": [[0, 0, 0]]})
        np.testing.assert_array_equal(rows, TABLE[[1]] * scale)
    assert len(compiles) == 2


def test_a_model_that_is_replaced_during_the_compile_is_not_cached(tmp_path, monkeypatch):
    path, real = tmp_path / "m.onnx", supple.compile
    path.write_bytes(models.lookup())
    with monkeypatch.context() as patch:
        patch.setattr(
            supple, "compile", lambda p, **k: path.write_bytes(models.mlp()) and real(p, **k)
        )
        with pytest.warns(UserWarning, match="changed during the compile"):
            ort.InferenceSession(path)
    path.write_bytes(models.lookup())
    assert [x.name for x in ort.InferenceSession(path).get_inputs()] == ["pixels", "ids"]


@pytest.mark.parametrize("pattern", ["*.supple", "*.json"])
def test_a_damaged_entry_is_replaced(cache, compiles, pattern):
    ort.InferenceSession(models.lookup())
    next(cache.glob(pattern)).write_text("7")
    ort.InferenceSession(models.lookup())
    ort.InferenceSession(models.lookup())
    assert len(compiles) == 2


def test_the_cache_is_bounded_and_spares_other_files(cache, monkeypatch):
    monkeypatch.setattr(supple._cache, "MOST_BYTES", 1)
    ort.InferenceSession(models.lookup())
    (cache / "mine.supple").write_text("kept")
    ort.InferenceSession(models.mlp())
    assert len(list(cache.glob("*.supple"))) == 2
    assert (cache / "mine.supple").exists()


def test_a_cache_that_cannot_be_written_only_warns(cache):
    cache.write_text("a file")
    with pytest.warns(UserWarning, match="not cached"):
        assert ort.InferenceSession(models.lookup()).get_inputs()


def test_an_empty_variable_switches_the_cache_off(monkeypatch, compiles):
    monkeypatch.setenv("SUPPLE_CACHE_DIR", "")
    ort.InferenceSession(models.lookup())
    ort.InferenceSession(models.lookup())
    assert len(compiles) == 2
