"""The benchmark's logic. Nothing here needs PyTorch, a download or a call of a certain speed."""

import ast
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import compare
import operators
import shapes_cost
from command import BUILD
from harness import cases, measure, worker
from harness.accuracy import difference, excess_error
from harness.reference import Reference, count_operations
from harness.results import REFUSED, Gap, ModelResult, Row, faults, missed_targets
from pretrained import cache, sources
from pretrained.catalog import CATALOG, Recipe
from reporting.report import Report
from reporting.tables import three_digits
from seeded.suite import SUITE
from sweep.case import Case, Weights

SETTINGS = measure.Settings(Path("absent"), threads=1, turns=1, turn_seconds=0, limit=60)


def make_case(folder, text, *rows):
    header = '<ir_version: 8, opset_import: ["": 17]>'
    onnx.save(onnx.parser.parse_model(f"{header} main {text}"), folder / "model.onnx")
    for row, shapes in enumerate(rows):
        (folder / f"set_{row}").mkdir()
        for i, shape in enumerate(shapes):
            np.save(folder / f"set_{row}/input_{i}.npy", np.ones(shape, np.float32))
    return cases.from_folder(folder)


@pytest.fixture
def product(tmp_path):
    text = "(float[n,k] a, float[k,3] b) => (float[n,3] y) { y = MatMul(a, b) }"
    return make_case(tmp_path, text, [(2, 12), (12, 3)], [(2, 10), (10, 3)])


@pytest.mark.parametrize(
    ("inputs", "body", "shapes", "multiply_adds"),
    [
        ("float[a,b] x, float[a,c] w", "y = Gemm<transA=1>(x, w)", [(5, 3), (5, 7)], 3 * 5 * 7),
        (
            "float[1,4,9,9] x, float[6,2,3,3] w",
            "y = Conv<group=2, strides=[2,2]>(x, w)",
            [(1, 4, 9, 9), (6, 2, 3, 3)],
            6 * 4 * 4 * 2 * 9,
        ),
        (
            "float[5,2,3] x, float[1,16,3] w, float[1,16,4] r",
            "y = LSTM<hidden_size=4>(x, w, r)",
            [(5, 2, 3), (1, 16, 3), (1, 16, 4)],
            5 * 2 * 16 * (3 + 4),
        ),
        (
            "float[3,2] x",
            """n = Constant<value = int64 {7}>()  go = Constant<value = bool {1}>()
               w = Constant<value = float[2,2] {1, 0, 0, 1}>()
               y = Loop(n, go, x) <body = step (int64 i, bool on, float[3,2] h)
                   => (bool more, float[3,2] out) { more = Identity(on)  out = MatMul(h, w) }>""",
            [(3, 2)],
            7 * 3 * 2 * 2,
        ),
    ],
)
def test_operations_are_those_of_the_direct_algorithm(
    tmp_path, inputs, body, shapes, multiply_adds
):
    case = make_case(tmp_path, f"({inputs}) => (float[] y) {{ {body} }}", shapes)
    assert count_operations(case, case.rows[0]) == 2 * multiply_adds


def test_new_shapes_are_smaller_consistent_and_in_no_row(product):
    unseen = product.unseen_below(product.rows[0], 3)
    assert [[x.shape for x in each] for each in unseen] == [[(2, k), (k, 3)] for k in (11, 9, 8)]


def test_static_builds_fix_every_input(product):
    sample = Reference(product).sample(product.rows[0])
    assert shapes_cost.static_flags(product, sample) == ["--shape=a=2,12", "--shape=b=12,3"]


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(SystemExit, match=r"needs model\.onnx"):
        cases.from_folder(tmp_path)


@pytest.mark.parametrize(
    "flags",
    [
        "--engines supple,tmv",
        "--turns 0",
        "--only piper folder",
        "--only mlp",
        "--seeded folder",
        "--seeded --only piper",
    ],
)
def test_bad_flags_are_refused(flags):
    with pytest.raises(SystemExit, match="2"):
        compare.parse(flags.split())


def test_the_pretrained_suite_is_the_default():
    options = compare.parse([])
    assert options.pretrained and options.only == list(CATALOG)
    assert (
        {"supple", "onnxruntime"} <= set(options.engines) <= {"supple", "onnxruntime", "openvino"}
    )
    for flag in "--seeded", "--shapes-cost":
        assert compare.parse([flag]).only == list(SUITE)


def test_later_sentences_of_a_batch_are_padded():
    _, mask = SUITE["bert"].make_inputs({"batch": 3, "seq": 4})
    assert mask.tolist() == [[1, 1, 1, 1], [1, 1, 1, 0], [1, 1, 0, 0]]


def test_results_are_compared_at_the_scale_of_their_finite_values():
    expected = np.array([100, 0, -np.inf])
    assert difference([np.array([100, 0.01, -np.inf])], [expected]) is None
    for wrong in np.array([100, 0.03, -np.inf]), np.array([100, np.nan, -np.inf]), expected[:2]:
        assert difference([wrong], [expected])
    assert difference([], [expected])


def test_a_quantized_result_is_judged_by_its_distance_from_the_float_model():
    original = np.ones(200)
    noise = np.resize([0.01, -0.01], 200)

    def judge(got):
        return excess_error([got], [original + noise], [original])

    assert judge(original - 1.25 * noise) is None
    assert "standard deviation of 0.0135" in judge(original + 1.35 * noise)
    assert judge(original + noise + 0.05) is None
    assert "root mean square" in judge(original + noise + 0.11)
    assert judge(np.where(noise > 0, np.nan, original))


def test_only_supple_is_disqualified_for_its_quantization_error(product):
    exact = Reference(product).sample(product.rows[0])
    sample = replace(exact, outputs=[exact.outputs[0] * 1.01], originals=exact.outputs)
    ours, theirs = (measure.contestant(each, product, SETTINGS) for each in ("supple", "openvino"))
    coarse = [exact.outputs[0] * 1.2]
    assert ours.judge(coarse, sample)
    assert theirs.judge(coarse, sample) is None
    assert theirs.errors == [pytest.approx(0.2)]
    assert theirs.judge([coarse[0][:1]], sample)


@pytest.mark.parametrize(("seconds", "calls"), [(0.001, 3), (0.5, 1)])
def test_a_turn_has_three_calls_unless_they_are_long(monkeypatch, seconds, calls):
    made = []
    monkeypatch.setattr(worker, "seconds_of", lambda call: made.append(call) or seconds)
    assert worker.median_seconds(print, 0) == seconds
    assert len(made) == calls


def test_an_engine_that_cannot_compile_leaves_a_gap_and_the_others_go_on(product):
    result = measure.compare(product, ["supple", "onnxruntime", "pytorch"], SETTINGS)
    assert [row.label for row in result.rows] == ["n 2, k 12", "n 2, k 10", measure.MIXED]
    for row in result.rows:
        assert isinstance(row.seconds["onnxruntime"], float)
        assert row.seconds["supple"].brief == "can't import"
        assert row.seconds["pytorch"].brief == "no module"
    (missed,) = missed_targets([result], threads=1)
    assert "absent" in missed


def test_a_worker_is_paused_and_its_faults_become_gaps(product):
    sample = Reference(product).sample(product.rows[0])
    with measure.contestant("onnxruntime", product, SETTINGS) as each:
        each.compile()
        assert "(stopped)" in Path(f"/proc/{each.process.pid}/status").read_text()
        assert each.check([replace(sample, outputs=[sample.outputs[0] + 1])]).brief == "wrong"
        assert each.check([replace(sample, inputs=sample.inputs[::-1])]).brief == "fails"
        each.process.send_signal(signal.SIGKILL)
        assert each.check([sample]).brief == "crashes"


def test_a_worker_past_its_limit_is_ended(product):
    sample = Reference(product).sample(product.rows[0])
    with measure.contestant("onnxruntime", product, SETTINGS) as each:
        each.compile()
        each.spent = each.limit
        assert each.take_turn([sample], seconds=3600).brief == "time limit"
        assert each.process.returncode == -signal.SIGKILL


def model(*ratios, compile_seconds=1.0, **others):
    rows = [
        Row(f"n {i}", 10**9, {"supple": 1.0, "onnxruntime": ratio} | others)
        for i, ratio in enumerate(ratios)
    ]
    return ModelResult("m", {"supple": compile_seconds}, 3, rows)


@pytest.mark.parametrize(
    ("results", "threads", "missed"),
    [
        ([model(1.4)], 1, []),
        ([model(1.4)], 2, ["the mean against ONNX Runtime is 1.400x, below 1.5"]),
        ([model(1.0, 1.0, 1.0), model(2.4)], 2, []),
        ([model(0.8, 9.0)], 2, ["m, n 0: 0.800x, below 0.9"]),
        ([model(2.0, compile_seconds=4.0)], 2, ["m compiles in 4.00 s, above 3 s"]),
        ([model(2.0, tvm=Gap("wrong", "it differs"))], 2, []),
    ],
)
def test_targets(results, threads, missed):
    assert missed_targets(results, threads) == missed


def test_targets_for_the_cost_of_shapes():
    rows = [("a", 1.1, 1.0), ("b", 1.0, 1.0)]
    assert not shapes_cost.Cost("m", rows, 1.3, None).missed_targets()
    assert len(shapes_cost.Cost("m", rows[:1], 1.31, 11.1).missed_targets()) == 3


def test_the_report_states_losses_gaps_and_shares():
    result = model(2.0, 0.95, openvino=0.5, tvm=Gap("can't import", "Loop is unknown"))
    report = Report([result], ["supple", "onnxruntime", "openvino", "tvm"], peak=4e9)
    assert "| m | n 0 | 1000 | 2000 | 500 | can't import | 2.00 |" in report.latency()
    assert "| m | n 0 | 1000 | 25% | 12% | 50% | can't import |" in report.share_of_peak()
    assert "| m | n 0 | 1000 | 2.00 | 0.50 | - |" in report.losses()
    assert "|  | n 1 | 1000 | 0.95 | 0.50 | - |" in report.losses()
    assert "| TVM | m | can't import | Loop is unknown |" in report.gaps()


def test_the_report_leads_with_means_by_precision_and_counts_refusals_as_losses():
    refusal = Gap(REFUSED, "no such operator")
    results = [
        model(4.0, 4.0, 4.0),
        model(0.5, 2.0),
        replace(model(0.1), name="slow", precision="int8"),
        replace(model(1.0, supple=refusal), name="refused", precision="int8"),
    ]
    summary, losses, gaps, *_ = Report(results, ["supple", "onnxruntime"]).sections()
    assert summary.splitlines()[-2:] == [
        "| float32 | 2.00 | 2 of 2 | 1 of 5 |",
        "| int8 | 0.10 | 1 of 2 | 2 of 2 |",
    ]
    assert losses.splitlines()[-3:] == [
        "| m | n 0 | 1000 | 0.50 |",
        "| slow | n 0 | 1000 | 0.10 |",
        "| refused | n 0 | can't import | - |",
    ]
    assert "no such operator" in gaps


def test_untuned_tvm_has_no_mean():
    report = Report([model(2.0, tvm=98.0)], ["supple", "onnxruntime", "tvm"])
    assert "TVM" not in report.summary() + report.means()
    assert "98000" in report.latency()


def test_a_wrong_result_fails_a_pretrained_run_but_a_loss_does_not():
    assert not faults([model(0.1), model(1.0, supple=Gap(REFUSED, "no such operator"))])
    assert faults([model(1.0, supple=Gap("wrong", "it differs"))]) == ["m, supple: it differs"]


def test_each_recipe_names_a_function_and_a_float_original():
    for recipe in CATALOG.values():
        module, function = recipe.function.split(":")
        source = Path(compare.__file__).parent / f"{module.replace('.', '/')}.py"
        defined = {getattr(each, "name", ""): each for each in ast.parse(source.read_text()).body}
        assert len(defined[function].args.args) == (2 if recipe.original else 1)
        assert (recipe.precision == "float32") == (recipe.original is None)
        assert not recipe.original or CATALOG[recipe.original].precision == "float32"


def test_passages_are_unequal_so_that_batches_are_padded():
    lengths = [len(each.split()) for each in sources.passages()]
    assert len(lengths) >= 20 and max(lengths) > 5 * min(lengths)
    assert sources.describe_batch(np.array([[1, 1], [1, 0]])) == "2 x 2 tokens, 25% padding"
    assert sources.describe_batch(np.ones((1, 9))) == "1 x 9 tokens"


def linear(path):
    random = np.random.default_rng(0)
    text = "main (float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }"
    graph = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    weights = random.standard_normal((64, 64), np.float32)
    graph.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(graph, path)
    return {f"{n} vectors": [random.standard_normal((n, 64), np.float32)] for n in (9, 5)}


def interrupted(path):
    linear(path)
    raise OSError("no network")


@pytest.fixture
def catalog(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    recipes = {
        "linear": Recipe(f"{__name__}:linear"),
        "linear_int8": Recipe("pretrained.quantize:dynamic_int8", "int8", "linear"),
        "absent": Recipe(f"{__name__}:interrupted"),
    }
    for name, recipe in recipes.items():
        monkeypatch.setitem(CATALOG, name, recipe)


def test_a_model_is_prepared_once_and_a_failure_leaves_nothing(catalog, tmp_path, monkeypatch):
    (case,), failures = cache.load_all(["absent", "linear"])
    assert failures == ["absent could not be prepared: OSError: no network"]
    assert list(cache.root().iterdir()) == [case.model.parent]
    assert case.model.is_relative_to(tmp_path / "supple")
    monkeypatch.setitem(CATALOG, "linear", CATALOG["absent"])
    assert cache.load("linear").labels == ["9 vectors", "5 vectors"]


def test_a_quantized_model_is_timed_on_its_originals_rows(catalog):
    settings = replace(SETTINGS, command=BUILD / "bin/supple", in_depth=False)
    result = measure.compare(cache.load("linear_int8"), ["supple", "onnxruntime"], settings)
    assert result.precision == "int8"
    assert [row.label for row in result.rows] == ["9 vectors", "5 vectors"]
    assert all(row.ratio("onnxruntime") for row in result.rows)
    assert 0.001 < result.errors["supple"] < 0.03


def test_a_case_of_the_sweep_has_symbolic_axes_inputs_and_constants():
    case = Case("scaled", "p = MatMul(x, w) y = Mul(p, s)", x="m=5 3", w=Weights(3, 2), s=0.5)
    model, feed = case.build()
    axes = onnx.load_from_string(model).graph.input[0].type.tensor_type.shape.dim
    assert [axis.dim_param or axis.dim_value for axis in axes] == ["m", 3]
    assert {name: array.shape for name, array in feed.items()} == {"x": (5, 3)}


def test_the_sweep_stops_at_a_wrong_result():
    with pytest.raises(SystemExit, match=r"noise: .* differ"):
        operators.measure(Case("noise", "y = RandomNormalLike(x)", x="n=100"))


def test_the_cases_of_the_sweep_have_distinct_names():
    names = [case.name for family in operators.FAMILIES.values() for case in family()]
    assert len(set(names)) == len(names)


def test_figures_have_three_digits():
    shown = [three_digits(value) for value in (0, 0.0051234, 9.996, 12345)]
    assert shown == ["0", "0.00512", "10.0", "12300"]
