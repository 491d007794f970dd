"""A state of fixed capacity that a scatter updates."""

import numpy as np
import pytest

import models
import supple
from models import normal
from simulator import on_simulator

SLOTS = 4096


def static_cache(element="float", more=""):
    """It fails on a bad `pick`, after it has written to the cache."""
    return models.parse(
        f"""({element}[b,2,s,8] k, int64[b] at, int64[1] pick, {element}[b,2,{SLOTS},8] past)
            => ({element}[b,2,1,8] y, {element}[b,2,{SLOTS},8] present)""",
        f"""present = TensorScatter<mode="circular">(past, k, at)
            row = Gather<axis=2>(present, pick)  {more or "y = Identity(row)"}""",
        opset=24,
    )


def check_steps(content, dtype=np.float32, **options):
    """Steps must equal feeding each present back. Gives their memory, in copies of the cache."""
    plain = supple.VM(supple.compile(content))
    vm = supple.VM(supple.compile(content, state={"past": "present"}, **options))
    state, past = vm.new_state(), np.zeros((2, 2, SLOTS, 8), dtype)
    for count, at in [(5, [0, 0]), (1, [5, 3]), (0, [6, 4]), (4, [SLOTS - 2, 4]), (1, [1, 4])]:
        k, at = (normal(2, 2, count, 8, seed=at[0]) * 9).astype(dtype), np.array(at)
        with pytest.raises(supple.Error, match="out of range"):
            vm(k + 1, at, np.array([SLOTS]), state=state)
        y, past = plain(k, at, at[1:], past)
        np.testing.assert_array_equal(vm(k, at, at[1:], state=state), y)
        np.testing.assert_array_equal(state["past"], past)
    usage = vm.memory_usage()
    return (usage["state_bytes"] + usage["arena_bytes"] + usage["heap_bytes"]) / past.nbytes


@pytest.mark.parametrize(
    ("element", "dtype", "options"),
    [
        ("float", np.float32, {"prove": True, "verify_each": True}),
        ("float", np.float32, {"buckets": {"s": [1, 4]}}),
        ("float16", np.float16, {}),
        ("int8", np.int8, {}),
    ],
)
def test_a_step_changes_the_one_copy_of_the_cache(element, dtype, options):
    assert check_steps(static_cache(element), dtype, **options) < 1.1


def test_a_reader_of_the_old_value_gets_it():
    content = static_cache(more="old = Gather<axis=2>(past, pick)  y = Sub(row, old)")
    with pytest.warns(supple.PerformanceWarning, match="also reads the old value"):
        check_steps(content)


def test_the_last_of_several_updates_wins_and_all_are_undone(tmp_path):
    (tmp_path / "m.sir").write_text("""
        state cache = next
        fn main(at: i64[n], values: f32[n], pick: i64[], cache: f32[4]) {
          next = overwrite(cache, at, values)  y = gather(next, pick)
          other = overwrite(next, at, values)  sum = reduce_sum(other, axes=[0])
          return y, sum, next as next }""")
    vm = supple.VM(supple.compile(tmp_path / "m.sir"))
    state, values = vm.new_state({"cache": np.float32([9, 8, 7, 6])}), np.float32([1, 2, 3, 4, 5])
    for at, pick in [([1, 2, -1, 0, 1], 4), ([1, 2, -1, 0, 4], 0)]:
        with pytest.raises(supple.Error, match="index 4 is out of range"):
            vm(np.array(at), values, np.array(pick), state=state)
        assert state["cache"].tolist() == [9, 8, 7, 6]
    assert vm(np.array([1, 2, -1, 0, 1]), values, np.array(1), state=state) == (5, 17)
    assert state["cache"].tolist() == [4, 5, 2, 6]


@on_simulator
def test_on_a_gpu():
    check_steps(static_cache(), target="cuda")
