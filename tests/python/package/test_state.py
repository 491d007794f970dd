"""Modules and state, as Python sees them. The C++ tests hold the rules of a state itself."""

import copy
import pickle
import platform
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import models
import supple
from models import assert_close, normal

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
PAIRS = {"past.*": "present.*"}
NAMES = {"h0": "past.h", "c0": "past.c", "h": "present.h", "c": "present.c"}

LSTM = models.renamed(
    models.parse(
        """(float[t,n,5] x, float[1,n,19] h0, float[1,n,19] c0)
           => (float[t,1,n,19] y, float[1,n,19] h, float[1,n,19] c)""",
        'y, h, c = LSTM<hidden_size=19>(x, w, r, b, "", h0, c0)',
        w=(1, 4 * 19, 5),
        r=(1, 4 * 19, 19),
        b=(1, 8 * 19),
    ),
    NAMES,
)
LOG = models.parse(
    "(float[n,s] x, float[n,t] log) => (float[n] y, float[n,u] longer)",
    "longer = Concat<axis=1>(log, x)  y = ReduceMax<axes=[1], keepdims=0>(longer)",
)


def log_machine(**options):
    return supple.VM(supple.compile(LOG, state={"log": "longer"}, **options))


@pytest.mark.parametrize("options", [{}, {"prove": True}, {"buckets": {"t": [1, 4]}}])
def test_steps_of_an_lstm_equal_one_long_call(options):
    executable = supple.compile(LSTM, state=PAIRS, **options)
    assert [port.name for port in executable.inputs + executable.outputs] == ["x", "y"]
    assert [port.name for port in executable.state] == ["past.h", "past.c"]
    x, h = normal(9, 3, 5), normal(1, 3, 19, seed=1)
    feed = {"x": x, "past.h": h, "past.c": 0 * h}
    expected = onnxruntime.InferenceSession(LSTM).run(None, feed)

    vm = supple.VM(pickle.loads(pickle.dumps(executable)))
    state = vm.new_state({"past.h": h})
    steps = [vm.run({"x": part}, state=state)[0] for part in np.split(x, [1, 5, 6])]
    got = [np.concatenate(steps), *state.read().values()]
    for pair in zip(got, expected, strict=True):
        assert_close(*pair)


def test_what_a_state_can_do():
    vm = log_machine()
    state = vm.new_state()
    assert (list(state), state.length) == (["log"], 0)
    x = np.float32([[1, 2], [3, 4]])
    assert vm(x, state=state).tolist() == [2, 4]
    twin = copy.deepcopy(state)
    state.reorder(np.array([1, 1, 0]))
    state.truncate(1)
    assert state["log"].tolist() == [[3], [3], [1]]
    state["log"][:] = 0  # a copy
    assert vm(x=np.zeros((3, 1), np.float32), state=state).tolist() == [3, 3, 1]
    np.testing.assert_array_equal(vm.new_state(twin.read())["log"], x)
    state.reset()
    assert vm(x[:1], state=state).tolist() == [2]


def test_a_state_outlives_its_machine_and_refuses_another_model():
    state = log_machine().new_state({"log": np.ones((1, 3), np.float32)})
    assert state["log"].tolist() == [[1, 1, 1]]
    with pytest.raises(supple.Error, match="belongs to another executable"):
        log_machine()(np.ones((1, 1), np.float32), state=state)
    with pytest.raises(supple.Error, match="needs a state"):
        log_machine()(np.ones((1, 1), np.float32))
    with pytest.raises(supple.Error, match="has no state"):
        supple.VM(supple.compile(LOG)).new_state()


def machine_of(inputs, past):
    """Its state is never changed."""
    signature = f"({inputs}, float[{past}] past) => (float[{past}] present)"
    model = models.parse(signature, "present = Identity(past)")
    return supple.VM(supple.compile(model, state={"past": "present"}))


@pytest.mark.parametrize(
    ("inputs", "past", "axis"),
    [
        ("float[b,3] x", "3,3,b", 2),
        ("float[b,3] x, float[b,s] mask", "s,b,3", 1),
        ("float[3,3] x", "s,3,batch", 2),
        ("float[b,s] x", "s,b,3", None),
        ("float[3,1] x, float[3,s] mask", "3,s,1", None),
        ("float[3,1] x", "3,1,1", None),
    ],
)
def test_the_rows_axis_is_never_guessed(inputs, past, axis):
    value = normal(*(1 if size == "1" else 3 for size in past.split(",")))
    state = machine_of(inputs, past).new_state({"past": value})
    if axis is None:
        with pytest.raises(supple.Error, match="give the axis"):
            state.reorder([2, 0, 0])
        state.reorder([2, 0, 0], axis=(axis := 0))
    else:
        state.reorder([2, 0, 0])
    np.testing.assert_array_equal(state["past"], value.take([2, 0, 0], axis))


def test_a_batch_that_only_the_output_names_sizes_the_state():
    model = models.parse(
        "(float[n,3] x, float[2,m,3] past) => (float[2,n,3] present)",
        "a = ReduceMax<axes=[1]>(past)  present = Add(a, x)",
    )
    vm = supple.VM(supple.compile(model, state={"past": "present"}))
    state, x = vm.new_state(vm.new_state().read()), normal(2, 3)
    vm(x, state=state)
    state.reorder([1, 0])
    np.testing.assert_array_equal(state["past"], [x[::-1], x[::-1]])


def test_caches_of_different_lengths_are_not_cut_together():
    other = models.renamed(LOG, {"log": "log2", "longer": "longer2"})
    vm = supple.VM(supple.compile({"a": LOG, "b": other}, state={"log*": "longer*"}))
    state = vm.new_state()
    vm["a"](normal(1, 9), state=state)
    state.truncate(8)
    vm["b"](normal(1, 2), state=state)
    with pytest.raises(supple.Error, match='no single length: "log2" has 2'):
        state.truncate(2)
    assert state["log"].shape == (1, 8)


def test_no_part_of_a_states_output_can_be_chosen():
    with pytest.raises(supple.Error, match='"longer" feeds the state'):
        log_machine(output=["y", "longer[:, -1:]"])


def test_growth_that_is_not_proved_is_right_and_warned_of():
    prepends = models.parse(
        "(float[s] x, float[t] log) => (float[u] longer)", "longer = Concat<axis=0>(x, log)"
    )
    with pytest.warns(supple.PerformanceWarning, match="copies its state in each call"):
        vm = supple.VM(supple.compile(prepends, state={"log": "longer"}))
    state = vm.new_state()
    for value in range(3):
        assert vm.run([np.float32([value])], state=state) == []
    assert state["log"].tolist() == [2, 1, 0]


def test_functions_are_found_by_name_and_called():
    executable = supple.compile({"classify": models.mlp(), "look": models.lookup()})
    assert list(executable.functions) == ["classify", "look"]
    assert [port.name for port in executable.functions["look"].inputs] == ["pixels", "ids"]
    vm = supple.VM(executable)
    assert "look" in vm
    models.assert_matches_onnxruntime(vm["classify"], models.mlp(), {"x": normal(3, 37)})
    look = supple.VM(executable)["look"]  # keeps its VM
    total, rows = look(np.ones((1, 3), np.float32), ids=np.array([2]))
    assert (total.tolist(), rows.tolist()) == ([[7, 8, 9]], [[6, 7, 8]])
    for call, message in [
        (lambda: vm["missing"], 'no function "missing"'),
        (lambda: vm(normal(3, 37)), '"classify", "look"'),
        (lambda: look(normal(1, 3), pixels=normal(1, 3)), '"pixels"'),
        (lambda: look(normal(1, 3), id=np.array([2])), '"id'),
        (lambda: look(normal(1, 3), timeout=1), "a keyword of run"),
        (lambda: supple.compile({}), "one or more models"),
        (lambda: supple.compile({"bad": b"text", "look": models.lookup()}), '"bad"'),
    ]:
        with pytest.raises(supple.Error, match=message):
            call()


def test_a_shape_log_of_a_module_chooses_its_buckets(tmp_path):
    sources, log = {"a": models.mlp("n"), "b": models.mlp("m")}, tmp_path / "shapes.log"
    vm = supple.VM(supple.compile(sources), shape_log=log)
    for name, rows in [("a", 3), ("b", 5)] * 20:
        vm[name](normal(rows, 37))
    del vm
    assert supple.compile(sources, buckets_from=log).buckets == {"n": [3], "m": [5]}


def check_stored_module(executable):
    vm = supple.VM(executable)
    state = vm.new_state()
    assert vm["encode"](np.float32([[1, 2], [3, 4]]), state=state) == ()
    steps = [vm["decode"](np.float32([[10 * i, 0]]), state=state).tolist() for i in (1, 2)]
    assert steps == [[14, 6], [38, 12]]
    assert (state.length, state["calls"]) == (2, 2)


def test_the_stored_text_of_a_module_still_compiles():
    check_stored_module(supple.compile(FIXTURES / "format3/model.sir"))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the file holds x86-64 code")
def test_a_module_of_format_3_still_runs():
    check_stored_module(supple.load(FIXTURES / "format3/model.supple"))
