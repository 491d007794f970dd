"""What `./dev demo` runs."""

import runpy
from pathlib import Path

import numpy as np

import models
import supple

DEMO = Path(__file__).resolve().parents[3] / "examples/demo"


def test_the_demo_gets_every_sum_right(capsys):
    assert runpy.run_path(DEMO / "demo.py")["main"]() == 0
    printed = capsys.readouterr().out
    assert "LSTM   1000000\n  truth  1000000  right" in printed
    assert "2000 digits" in printed


def test_the_model_matches_onnxruntime():
    content = (DEMO / "adder.onnx").read_bytes()
    vm = supple.VM(supple.compile(content))
    for shape in [(1, 1), (3, 17), (8, 100)]:
        a, b = np.random.default_rng(0).integers(10, size=(2, *shape))
        models.assert_matches_onnxruntime(vm, content, {"a": a, "b": b})
