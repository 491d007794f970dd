"""Skipping the padding that a mask hides, with ONNX Runtime as the oracle."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

import supple
import supple.onnxruntime
from command import succeed
from models import assert_close, assert_matches_onnxruntime
from random_onnx.masked import BLIND_HEADS, BLIND_LAYERS, FORMS, LOWEST, TOKENS, WIDTH, MaskedMaker
from simulator import on_simulator

ENCODER = [("attention", {"low": LOWEST, "reach": "all"}), "mlp"]
WEAK = ("attention", {"low": -1e4, "reach": "all"})


def padded(lengths, full):
    return np.arange(full) < np.array(lengths)[:, None]


class Maker(MaskedMaker):
    """With layers that the random models lack. Some read a further input, "extra"."""

    def dynamic_int8(self, h):
        return self.op("DequantizeLinear", *self.op("DynamicQuantizeLinear", h, outputs=3))

    def extra(self):
        return self.op("Cast", self.op("Unsqueeze", "extra", [2]), to=TensorProto.FLOAT)

    def add_extra(self, h):
        return self.op("Add", h, self.op("Mul", self.extra(), self.weights(WIDTH, scale=1)))

    def divide_by_extra(self, h):
        return self.op("Div", h, self.extra())

    def exponential(self, h):
        return self.op("Exp", self.op("Mul", h, 3.0))

    def add_span(self, h):
        return self.op("Add", h, self.op("ReduceSum", self.op("Mul", h, self.extra()), [1]))

    def pool_also_above(self, h):
        positions = self.op("Cast", self.op("Unsqueeze", self.count(), [1]), to=TensorProto.FLOAT)
        late = self.op("Cast", self.op("Greater", positions, 9000.0), to=TensorProto.FLOAT)
        return self.op("ReduceSum", self.op("Mul", h, self.op("Max", late, self.factor())), [1])

    def up_to_the_longest(self, h):
        return self.op("Slice", h, [0], self.op("ReduceMax", self.lengths()), [1])


class Case:
    def __init__(self, layers=ENCODER, heads=("masked_mean",), form="ints", has_tokens=True):
        self.maker = Maker(1, form=form)
        self.maker.has_tokens = has_tokens
        self.model = self.maker.build(layers, heads)
        self.feed = self.maker.feed

    @property
    def content(self):
        return self.model.SerializeToString()

    def compile(self, **options):
        remarks = []
        self.vm = supple.VM(supple.compile(self.content, explain=remarks.append, **options))
        self.remark = "".join(text for text in remarks if text.startswith("skip-padding"))
        return self

    def check(self, *feeds):
        for feed in feeds or self.maker.feeds:
            assert_matches_onnxruntime(self.vm, self.content, feed)

    def expected(self, feed):
        return onnxruntime.InferenceSession(self.content).run(None, feed)

    def temporary_bytes(self, rows):
        self.vm.run(self.feed(rows))
        usage = self.vm.memory_usage()
        return usage["arena_bytes"] + usage["heap_bytes"]

    def skips_padding(self, rows=4):
        """Whether the memory that a call needs follows its real tokens."""
        short, full = (self.temporary_bytes(padded([size] * rows, 512)) for size in (5, 512))
        return short < full / 4

    def add_extra(self, dtype):
        self.model.graph.input.append(
            onnx.helper.make_tensor_value_info("extra", dtype, ["n", "m"])
        )
        return self

    def set_shape(self, name, *sizes):
        (value,) = [value for value in self.model.graph.input if value.name == name]
        dims = value.type.tensor_type.shape.dim
        for dim, size in zip(dims, sizes, strict=False):
            setattr(dim, "dim_param" if isinstance(size, str) else "dim_value", size)


@pytest.mark.parametrize("form", FORMS)
def test_a_mask_is_found_in_any_form(form):
    case = Case(form=form).compile()
    assert case.skips_padding()
    case.check()


@pytest.mark.parametrize("low", [-np.inf, -1e9, -1e4])
@pytest.mark.parametrize("reach", ["all", "causal", "window"])
def test_any_score_that_vanishes_hides_a_key(low, reach):
    case = Case(["mlp", ("attention", {"low": low, "reach": reach})]).compile()
    assert case.skips_padding()
    case.check()


@pytest.mark.parametrize("layer", BLIND_LAYERS[2:])
def test_layers_that_ignore_the_padding(layer):
    case = Case([*ENCODER, layer]).compile()
    assert case.skips_padding()
    case.check()


@pytest.mark.parametrize("head", BLIND_HEADS)
def test_heads_that_ignore_the_padding(head):
    case = Case(["mlp", *ENCODER], [head]).compile()
    assert case.skips_padding()
    case.check()


@pytest.mark.parametrize(
    ("layer", "head", "reason"),
    [
        ("mlp", "mean", r"\(ReduceMean\) reduces over the padded axis"),
        ("mlp", "last", r"\(Gather\) reads from a position that padding moves"),
        ("mlp", "all", "has values at the masked positions; see --zero-masked"),
        ("conv", "masked_mean", r"\(Conv\) reads the padding"),
        (("attention", {"low": -10.0}), "masked_mean", r"\(Softmax\) reduces over the padded"),
        (("attention", {"low": -1e4, "gain": 1e4}), "masked_mean", r"\(Softmax\) reduces over"),
        ("mlp", "pool_also_above", r"\(ReduceSum\) reduces over the padded axis"),
        ("scaled_by_length", "masked_mean", "computes a value from the size"),
        ("mixed_rows", "masked_mean", r"along n, .*\((ReduceMean|CumSum)\)"),
    ],
)
def test_what_depends_on_the_padding_keeps_it_and_is_named(layer, head, reason):
    case = Case([*ENCODER, layer], [head]).compile()
    assert re.search(reason, case.remark), case.remark
    assert not case.skips_padding()
    if "gain" not in str(layer):
        case.check()


def test_one_huge_row_of_a_table_can_outweigh_a_mask():
    case = Case([WEAK, "mlp"])
    table = case.model.graph.initializer[0]
    weights = np.tile(onnx.numpy_helper.to_array(table), (2000, 1))
    weights[TOKENS] = 0
    weights[TOKENS, 1:3] = 1e6
    table.CopyFrom(onnx.numpy_helper.from_array(weights, table.name))
    assert "(Softmax) reduces over the padded axis" in case.compile().remark


@pytest.mark.parametrize("reach", ["all", "causal"])
@pytest.mark.parametrize(
    ("layer", "extra"),
    [("add_extra", 50000), ("divide_by_extra", np.float32(1e-5)), ("exponential", 0)],
)
def test_scores_that_outweigh_a_finite_mask_still_do(layer, extra, reach):
    def case_with(**options):
        attention = ("attention", {"low": -1e4, "reach": reach})
        dtype = onnx.helper.np_dtype_to_tensor_dtype(np.asarray(extra).dtype)
        return Case([layer, attention, "mlp"], ["first"]).add_extra(dtype).compile(**options)

    case = case_with()
    feed = case.feed(padded([1] * 4, 150))
    feed["extra"] = np.where(feed["mask"], extra, np.ones_like(extra))
    whole = case_with(disable_pass=["skip-padding", "fuse-stages"])
    assert_close(case.vm.run(feed)[0], whole.vm.run(feed)[0])


def test_an_integer_feature_is_checked_and_tokens_are_not():
    case = Case(["add_extra", *ENCODER]).add_extra(TensorProto.INT64).compile()
    feed = case.feed(padded([3], 40))
    feed["x"][0, -1] = 2**40
    case.vm.run(feed | {"extra": feed["mask"] + 5})
    with pytest.raises(supple.Error, match="out of range"):
        case.vm.run(feed | {"extra": feed["mask"] + 2**40})


def two_texts(heads):
    """Two encoders side by side, and inputs for them."""
    case, other = Case(heads=heads), Case(heads=heads)
    for name in ("x", "mask"):
        other.set_shape(name, "n", "k")
    second = onnx.compose.add_prefix(other.model, "second_").graph
    for part in ("node", "input", "output", "initializer"):
        getattr(case.model.graph, part).extend(getattr(second, part))
    feed = case.feed(padded([3, 50, 4, 9], 60))
    others = case.feed(padded([30, 2, 1, 29], 40))
    return case, feed | {f"second_{name}": array for name, array in others.items()}


def test_two_texts_each_run_at_their_own_lengths():
    case, feed = two_texts(["masked_mean"])
    expected = case.expected(feed)
    feed["x"][:, -1] = feed["second_x"][:, -1] = TOKENS
    for got, right in zip(case.compile().vm.run(feed), expected, strict=True):
        assert_close(got, right)


@pytest.mark.parametrize("form", ["ints", "floats"])
def test_a_row_with_other_values_than_0_and_1_runs_in_full(form):
    case = Case([WEAK, "mlp"], form=form).compile()
    rows = padded([9, 30, 4, 4], 40).astype(int)
    rows[0, 3], rows[2, 39], rows[3, :4] = 2, 3, 2
    case.check(case.feed(rows))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30, 1e5])
def test_floats_in_the_padding_that_a_mask_would_not_hide_have_their_effect(value):
    case = Case(has_tokens=False).compile()
    assert case.skips_padding()
    feed = case.feed(padded([3, 5, 2], 30))
    feed["x"][1, -1] = value
    # Engines differ in what overflows, so the full computation is the oracle here.
    whole = Case(has_tokens=False).compile(disable_pass="skip-padding")
    (got,), (expected,) = case.vm.run(feed), whole.vm.run(feed)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(expected))
    assert_close(np.nan_to_num(got), np.nan_to_num(expected))


def test_a_bad_token_at_a_real_position_is_still_reported():
    case = Case().compile()
    feed = case.feed(padded([3, 9], 30))
    feed["x"][1, 8] = TOKENS
    with pytest.raises(supple.Error, match=f"{TOKENS} is out of range"):
        case.vm.run(feed)
    case.check(case.feed(padded([3, 9], 30)))


def test_an_empty_batch_gives_empty_results():
    case = Case(["mlp"], ["masked_all", "masked_mean"]).compile()
    assert case.skips_padding()
    outputs = case.vm.run(case.feed(np.zeros((0, 7))))
    assert [output.shape for output in outputs] == [(0, 7, 64), (0, 64)]


def test_inputs_may_have_symbols_of_their_own():
    case = Case()
    case.set_shape("mask", "mask_rows", "mask_length")
    assert case.compile().skips_padding()
    case.check()
    case.check(case.feed(padded([4], 9)) | {"x": case.feed(padded([1, 1, 1], 9))["x"]})


@pytest.mark.parametrize("in_file", [True, False])
def test_a_fixed_batch_of_one(in_file):
    case = Case()
    for name in ("x", "mask"):
        case.set_shape(name, 1 if in_file else "n")
    assert case.compile(dim={} if in_file else {"n": 1}).skips_padding(rows=1)
    case.check(*(case.feed(padded([length], 20)) for length in (0, 1, 7, 20)))


@pytest.mark.parametrize(
    "options",
    [
        {"dim": {"n": (1, 64), "m": (1, 512)}},
        {"dim": {"n": (4, 64), "m": (8, 512)}},
        {"dim": {"n": 4}},
        {"dim": {"m": 512}},
        {"buckets": {"n": [4], "m": [70, 512]}},
        {"verify_each": True},
    ],
    ids=str,
)
def test_with_other_options(options):
    case = Case().compile(**options)
    assert case.skips_padding()
    for lengths in ([512] * 4, [1, 512, 30, 0]):
        case.check(case.feed(padded(lengths, 512)))


def test_ranges_still_hold_and_bound_the_arena(tmp_path):
    case = Case().compile(dim={"n": (2, 4), "m": 32})
    for rows in (padded([3], 32), padded([3] * 5, 32)):
        with pytest.raises(supple.Error, match=r"outside its declared range 2\.\.4"):
            case.vm.run(case.feed(rows))
    onnx.save(case.model, tmp_path / "model.onnx")
    report = succeed(
        "inspect", tmp_path / "model.onnx", "--json", "--dim", "n=2..4", "--dim", "m=32"
    )
    case.vm.run(case.feed(padded([32, 32, 32, 31], 32)))
    assert 0 < case.vm.memory_usage()["arena_bytes"] <= json.loads(report)["arena_peak"]["bytes"]


def test_padding_to_buckets_stays_right():
    case = Case().compile(buckets={"n": [8]}, pad=True)
    case.check()


def test_every_access_is_proved_or_guarded():
    proof = supple.compile(Case([*ENCODER, "lstm"]).content, prove=True).proof
    assert proof.proved > 0
    assert not proof.unknown


def test_quantizing_by_rows_skips_the_padding_and_keeps_its_results():
    case = Case().compile(quantize="int8")
    assert case.skips_padding()
    whole = Case().compile(quantize="int8", disable_pass="skip-padding")
    feed = case.feed(padded([2, 70, 9, 1], 70))
    np.testing.assert_allclose(case.vm.run(feed)[0], whole.vm.run(feed)[0], atol=0.02)


def test_one_scale_for_the_whole_batch_keeps_the_padding():
    case = Case(["dynamic_int8", *ENCODER])
    assert "(DynamicQuantizeLinear) reduces over the padded axis" in case.compile().remark


def assert_zeroed(case, outputs, feed, real):
    states, first = case.expected(feed)
    assert_close(outputs[0], states * real[..., None])
    assert not outputs[0][~real].any()
    assert_close(outputs[1], first)


ODD_ROWS = np.array([[0, 0, 1, 1, 1], [1, 0, 1, 0, 0], [1, 1, 0, 0, 0], [1] * 5], bool)


@pytest.mark.parametrize("form", FORMS)
def test_zero_masked_gives_zeros_and_skips_their_work(form):
    case = Case(["mlp", *ENCODER], ["all", "first"], form).compile(zero_masked=True)
    assert case.skips_padding()
    for real in [padded([2, 70, 9, 1], 70), ODD_ROWS[2:] if form == "lengths" else ODD_ROWS]:
        assert_zeroed(case, case.vm.run(case.feed(real)), case.feed(real), real)


def test_zero_masked_with_symbols_of_their_own():
    case = Case(heads=["all", "first"])
    case.set_shape("mask", "mask_rows", "mask_length")
    assert case.compile(zero_masked=True).skips_padding()
    assert_zeroed(case, case.vm.run(case.feed(ODD_ROWS)), case.feed(ODD_ROWS), ODD_ROWS)


def test_zero_masked_gives_zeros_where_the_work_is_needed_too():
    case = Case([*ENCODER, "conv"], ["all", "first"]).compile(zero_masked=True)
    assert "(Conv)" in case.remark
    assert_zeroed(case, case.vm.run(case.feed(ODD_ROWS)), case.feed(ODD_ROWS), ODD_ROWS)


def test_zero_masked_covers_two_texts():
    case, feed = two_texts(["all"])
    outputs = case.compile(zero_masked=True).vm.run(feed)
    for got, states, mask in zip(
        outputs, case.expected(feed), ["mask", "second_mask"], strict=True
    ):
        assert_close(got, np.where(feed[mask][..., None], states, np.float32(0)))


def test_zero_masked_keeps_the_positions_that_only_a_narrower_mask_hides():
    case = Case(["add_span", WEAK, "mlp"], ["all", "first"]).add_extra(TensorProto.INT64)
    real = padded([2, 30, 9], 30)
    feed = case.feed(real) | {"extra": padded([1, 2, 1], 30).astype(np.int64)}
    assert_zeroed(case, case.compile(zero_masked=True).vm.run(feed), feed, real)


def test_zero_masked_leaves_an_axis_alone_whose_size_comes_from_data():
    case = Case(heads=["all", "up_to_the_longest"]).compile(zero_masked=True)
    real = padded([2, 7], 30)
    assert_zeroed(case, case.vm.run(case.feed(real)), case.feed(real), real)


def test_zero_masked_applies_before_an_index():
    case = Case(heads=["all"])
    name, feed = case.model.graph.output[0].name, case.feed(ODD_ROWS)
    (got,) = case.compile(zero_masked=True, output=f"{name}[2, 1:]").vm.run(feed)
    assert_close(got, (case.expected(feed)[0] * ODD_ROWS[..., None])[2, 1:])


def test_zero_masked_warns_if_it_finds_no_such_positions():
    with pytest.warns(UserWarning, match="nothing is zeroed"):
        Case().compile(zero_masked=True)


@pytest.mark.usefixtures("in_empty_folder")
def test_zero_masked_on_the_command_line():
    case = Case(heads=["all", "first"])
    onnx.save(case.model, "model.onnx")
    np.savez("in.npz", **case.feed(ODD_ROWS))
    succeed("run", "model.onnx", "--zero-masked", "--inputs", "in.npz", "-o", "out.npz")
    outputs = [np.load("out.npz")[value.name] for value in case.model.graph.output]
    assert_zeroed(case, outputs, case.feed(ODD_ROWS), ODD_ROWS)


def test_the_stand_in_takes_an_entry_which_its_cache_tells_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("SUPPLE_CACHE_DIR", str(tmp_path))
    case = Case(heads=["all", "first"])
    feed = case.feed(ODD_ROWS)

    def run(value):
        options = supple.onnxruntime.SessionOptions()
        options.add_session_config_entry("supple.zero_masked", value)
        return supple.onnxruntime.InferenceSession(case.content, options).run(None, feed)

    assert_zeroed(case, run("1"), feed, ODD_ROWS)
    assert_close(run("0")[0], case.expected(feed)[0])
    with pytest.raises(supple.Error, match='takes "0" or "1"'):
        run("yes")


@on_simulator
def test_a_gpu_gives_the_same_results():
    case = Case([*ENCODER, "lstm"], ["all", "first"], "lengths")
    case.compile(target="cuda", offload=[], zero_masked=True)
    real = padded([2, 5, 1], 5)
    assert_zeroed(case, case.vm.run(case.feed(real)), case.feed(real), real)
