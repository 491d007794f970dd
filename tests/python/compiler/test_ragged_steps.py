"""Recurrent layers whose rows have different numbers of steps."""

import re

import numpy as np
import pytest

import supple
from command import succeed
from models import assert_matches_onnxruntime, normal, parse
from random_onnx.masked import MaskedMaker

HIDDEN = 96


def recurrent(cell, direction):
    gates = {"LSTM": 4, "GRU": 3, "RNN": 1}[cell]
    sides = 2 if direction == "bidirectional" else 1
    return parse(
        f"""(float[t,n,40] x, int32[n] lengths, float[{sides},n,{HIDDEN}] start)
            => (float[t,{sides},n,{HIDDEN}] y, float[{sides},n,{HIDDEN}] h)""",
        f'y, h = {cell}<hidden_size={HIDDEN}, direction="{direction}">(x, w, r, b, lengths, start)',
        w=normal(sides, gates * HIDDEN, 40, seed=1, scale=0.15),
        r=normal(sides, gates * HIDDEN, HIDDEN, seed=2, scale=0.08),
        b=(sides, 2 * gates * HIDDEN),
    )


def feed(lengths, steps, sides=1):
    return {
        "x": normal(steps, len(lengths), 40),
        "lengths": np.array(lengths, np.int32),
        "start": normal(sides, len(lengths), HIDDEN, seed=3),
    }


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("cell", ["LSTM", "GRU", "RNN"])
def test_each_row_gets_the_results_of_its_own_steps(cell, direction):
    content = recurrent(cell, direction)
    vm = supple.VM(supple.compile(content))
    for lengths, steps in [([1], 1), ([2], 9), ([5, 5], 5), ([3, 17, 1, 9, 17], 17), ([2, 1], 30)]:
        sides = 2 if direction == "bidirectional" else 1
        assert_matches_onnxruntime(vm, content, feed(lengths, steps, sides))


def product_shapes(content, folder):
    """Of each GEMM in the branch that skips rows."""
    (folder / "model.onnx").write_bytes(content)
    text = succeed("opt", folder / "model.onnx", "--until", "skip-ended-rows")
    return re.findall(r"f32\[(.*?)\] = matmul", text.partition("} else {")[0])


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_both_products_have_only_the_active_rows(direction, tmp_path):
    inputs, steps = product_shapes(recurrent("LSTM", direction), tmp_path)
    assert re.fullmatch(rf"1, _s\d+, {4 * HIDDEN}", inputs)
    assert re.fullmatch(rf"_of_n_\d+, {4 * HIDDEN}", steps)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_keras_loop_skips_its_masked_steps_wherever_they_are(seed, tmp_path):
    maker = MaskedMaker(seed, form="keep")
    content = maker.build(["keras"], ["all"]).SerializeToString()
    assert product_shapes(content, tmp_path)[-1].startswith("_of_n_")
    vm = supple.VM(supple.compile(content))
    for inputs in maker.feeds:
        assert_matches_onnxruntime(vm, content, inputs)
