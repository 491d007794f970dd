"""supple.nn: a user's own modules, their parameters, and mistakes."""

import copy
import gc
import json
import struct
import threading

import numpy as np
import pytest

import supple
from models import assert_close, normal
from supple import ir, nn

n = ir.symbol("n")


def run(model, *arrays, **options):
    types = {f"x{i}": ir.TensorType(x.dtype, (n, *x.shape[1:])) for i, x in enumerate(arrays)}
    return ir.interpret(nn.trace(model, types, **options), list(arrays))


def linear(x, layer):
    return x @ layer.weight.numpy().T + layer.bias.numpy()


def test_a_classifier_compiles_and_computes_its_formula():
    model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10), nn.LogSoftmax())
    vm = supple.VM(supple.compile(nn.trace(model, {"data": ir.f32(n, 784)})))
    x = normal(3, 784)
    scores = linear(np.maximum(linear(x, model[0]), 0), model[2])
    assert_close(vm.run([x])[0], scores - np.log(np.exp(scores).sum(1, keepdims=True)))


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))
        self.gain = nn.Parameter(normal(4))
        self.table = nn.Parameter(normal(4, 9))

    def forward(self, x, y, power=2):
        for layer in self.layers:
            x = x + layer(x)
        return {"a": x * (1 + ir.exp(self.gain)), "b": y**power - self.table.T[: x.shape[0]]}


def gated(model, x, y):
    for layer in model.layers:
        x = x + linear(x, layer)
    return [x * (1 + np.exp(model.gain.numpy())), y**2 - model.table.numpy().T[: len(x)]]


@pytest.mark.parametrize("weights", ["bound", "passed"])
def test_a_module_of_ones_own(weights):
    model = Gated()
    names = ["gain", "table", *(f"layers.{i}.{name}" for i in "01" for name in ("weight", "bias"))]
    assert [name for name, _ in model.named_parameters()] == names
    function = nn.trace(model, {"x": ir.f32(n, 4), "y": ir.f32(n, 4)}, weights=weights)
    executable = supple.compile(function)
    passed = model.state_dict() if weights == "passed" else {}
    assert [port.name for port in executable.inputs] == ["x", "y", *passed]
    assert [port.name for port in executable.outputs] == ["a", "b"]
    for rows in (0, 1, 5):
        x, y = normal(rows, 4), normal(rows, 4) + 1
        results = supple.VM(executable).run({"x": x, "y": y, **passed})
        for got, expected in zip(results, gated(model, x, y), strict=True):
            assert_close(got, expected)


def test_layers_and_parameters_work_in_a_plain_builder():
    model, cell, x = Gated(), nn.RNNCell(4, 4, bias=False), normal(3, 4)
    b = ir.BlockBuilder()
    value = b.parameter("x", ir.f32(n, 4))
    looped = b.loop(2, value, lambda _, h: cell(value, h))
    results = [*model(value, value).values(), model.gain * looped, b.constant(model.gain)]
    h = x
    for _ in range(2):
        h = np.tanh(x @ cell.weight_ih.numpy().T + h @ cell.weight_hh.numpy().T)
    expected = [*gated(model, x, x), model.gain.numpy() * h, model.gain.numpy()]
    for got, wanted in zip(ir.interpret(b.finish(results), [x]), expected, strict=True):
        assert_close(got, wanted)


def test_a_parameter_in_a_compute_and_a_subclass_of_a_layer():
    class Reversed(nn.Linear):
        def __init__(self):
            super().__init__(4, 3)
            self.scale = nn.Parameter([1.0, 2.0, 3.0])

        def forward(self, x):
            y = super().forward(x)
            return x.builder.compute(y.shape, lambda i, j: y[i, 2 - j] * self.scale[j])

    model, x = nn.Sequential(Reversed()), normal(2, 4)
    assert list(model.state_dict()) == ["0.weight", "0.bias", "0.scale"]
    assert_close(run(model, x)[0], linear(x, model[0])[:, ::-1] * np.float32([1, 2, 3]))


def test_tied_weights_are_one_parameter():
    model = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3, bias=False))
    replaced = model[1].weight
    before = replaced.numpy()
    model[1].weight = model[0].weight
    assert model[1].weight is model[0].weight
    assert model[1].bias is None
    assert len(list(model.parameters())) == 1
    assert list(model.state_dict()) == ["0.weight", "1.weight"]
    model.load_state_dict({"1.weight": np.arange(1.0, 7).reshape(3, 2)})
    assert run(model, np.array([0]))[0].tolist() == [[5, 11, 17]]
    assert (replaced.numpy() == before).all()

    other = copy.deepcopy(model)
    other[0].weight.set(np.ones((3, 2), np.float32))
    assert run(other, np.array([0]))[0].tolist() == [[2, 2, 2]]
    assert run(model, np.array([0]))[0].tolist() == [[5, 11, 17]]


def test_the_parameters_within_a_standard_layer():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6), 2, nn.LayerNorm(4))
    assert [each.linear1.weight.shape for each in model.layers] == [(6, 4)] * 2
    assert model.num_layers == 2
    model.layers[1].self_attn.out_proj.bias = nn.Parameter([1.0, 2, 3, 4])
    assert model.state_dict()["layers.1.self_attn.out_proj.bias"].tolist() == [1, 2, 3, 4]
    assert list(model.state_dict())[-2:] == ["norm.weight", "norm.bias"]


def test_the_seed_decides_the_initial_values():
    nn.manual_seed(3)
    first, second = nn.Linear(4, 4).weight.numpy(), nn.Linear(4, 4).weight.numpy()
    nn.manual_seed(3)
    assert (nn.Linear(4, 4).weight.numpy() == first).all()
    assert (first != second).all()


def test_loading_checks_names_and_shapes_and_changes_all_or_nothing(tmp_path):
    layer = nn.Linear(2, 1)
    before = layer.weight.numpy()
    with pytest.raises(supple.Error, match=r'tensor "bias": it is f32\[2\]'):
        layer.load_state_dict({"weight": normal(1, 2), "bias": normal(2)})
    with pytest.raises(supple.Error, match='missing: "bias"'):
        layer.load_state_dict({"weight": normal(1, 2)})
    assert (layer.weight.numpy() == before).all()

    header = json.dumps({"m.weight": {"dtype": "F16", "shape": [1, 2], "data_offsets": [0, 4]}})
    content = struct.pack("<Q", len(header)) + header.encode() + np.float16([2, 3]).tobytes()
    (tmp_path / "weights").write_bytes(content)
    layer.load_safetensors(tmp_path / "weights", strict=False, prefix="m.")
    assert layer.weight.numpy().tolist() == [[2, 3]]


def test_attention_with_a_state_agrees_with_one_pass():
    layer = nn.GroupedQueryAttention(16, 4, 2, rotary=nn.RotaryEmbedding(4, interleaved=True))

    class Step(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, x, *cache):
            return self.layer(x, cache)

    past = layer.cache_type(n, ir.symbol("past"))
    inputs = {"x": ir.f32(n, "seq", 16), "past.k": past, "past.v": past}
    function = nn.trace(Step(), inputs, ["y", "present.k", "present.v"])
    vm = supple.VM(supple.compile(function, state={"past.*": "present.*"}))
    state, x = vm.new_state(), normal(2, 20, 16)
    steps = [vm(part, state=state) for part in np.split(x, [17, 18], axis=1)]
    assert state.length == 20
    assert_close(np.concatenate(steps, 1), run(layer, x)[0])


class Formula(nn.Module):
    def __init__(self, formula, **parts):
        super().__init__()
        self.forward = formula
        for name, part in parts.items():
            setattr(self, name, part)


class Forgetful(nn.Module):
    def __init__(self, *layers):
        for layer in layers:
            self.layer = layer


class Overriding(nn.ReLU):
    def forward(self, x):
        return x


def traced(model, *shape):
    return nn.trace(model, {"x": ir.f32(*shape or (n, 4))})


def applied(layer, call):
    return traced(Formula(lambda x: call(layer, x), layer=layer), n, 2, 4)


MISTAKES = [
    (lambda: Forgetful(nn.ReLU()), r"Forgetful.__init__ must first call super\(\).__init__"),
    (lambda: traced(Forgetful()), "must first call super"),
    (lambda: nn.Sequential(Forgetful()), "must first call super"),
    (lambda: traced(nn.Module()), "Module defines no forward"),
    (lambda: traced(Gated()), "Gated.forward: missing a required argument: 'y'"),
    (lambda: traced(Formula(lambda x: None)), "returns nothing"),
    (lambda: traced(Formula(lambda x: "x")), "must be a value"),
    (lambda: traced(Formula(nn.Linear(4, 2).forward)), "does not belong to the traced module"),
    (lambda: traced(nn.Sequential(nn.Sequential(nn.Linear(3, 2)))), 'layer "0.0": inner dim'),
    (lambda: traced(nn.Conv2d(4, 2, 3)), "f32"),
    (lambda: traced(nn.Embedding(4, 2)), "takes integers"),
    (lambda: traced(nn.ReLU(), None, 4), "needs a symbol"),
    (lambda: traced(lambda x: x), "takes a supple.nn.Module"),
    (lambda: nn.trace(nn.ReLU(), [ir.f32(4)]), "must be a dict"),
    (lambda: nn.trace(nn.ReLU(), {"x": normal(4)}), 'input "x" must be a type'),
    (lambda: nn.trace(nn.ReLU(), {"x": ir.f32(4)}, ["a", "b"]), "1 results, 2 names"),
    (lambda: nn.trace(nn.ReLU(), {"x": ir.f32(4)}, weights=True), '"bound" or "passed"'),
    (lambda: nn.Linear(4, 2)(normal(1, 4)), "takes values of a builder"),
    (lambda: nn.Linear(4, 2).weight * 2, "outside the call of a module"),
    (lambda: nn.Linear(0, 2), "Linear: in_features must be at least 1, not 0"),
    (lambda: nn.Linear(2, -1), "out_features must be at least 1"),
    (lambda: nn.Linear(2.5, 1), "in_features must be an integer"),
    (lambda: nn.Linear(n, 1), "in_features must be an integer"),
    (lambda: nn.Linear(2**40, 1), r"less than 2\*\*31"),
    (lambda: nn.Conv2d(2**30, 2**30, 2**30), "overflow"),
    (lambda: nn.Conv2d(2, 2, (1, 2, 3)), "an integer or a pair"),
    (lambda: nn.Conv1d(2, 2, 3, stride=0), "stride must be at least 1"),
    (lambda: nn.Conv1d(2, 2, 3, padding="same"), "padding must be an integer"),
    (lambda: nn.MaxPool2d(2, padding=-1), "padding must be at least 0"),
    (lambda: nn.LayerNorm([]), "the shape is empty"),
    (lambda: nn.LayerNorm(4, eps=-1), "eps must be at least 0"),
    (lambda: nn.GroupNorm(3, 4), "don't divide into 3 groups"),
    (lambda: nn.GELU("fast"), '"none" or "tanh"'),
    (lambda: nn.MultiheadAttention(10, 3), "doesn't divide into 3 heads"),
    (lambda: nn.GroupedQueryAttention(8, 4, 3), "can't share 3 heads"),
    (lambda: nn.GroupedQueryAttention(8, 4, rotary=nn.ReLU()), "must be a RotaryEmbedding"),
    (lambda: nn.TransformerEncoderLayer(4, 2, activation=ir.relu), "a standard activation"),
    (lambda: nn.TransformerEncoderLayer(4, 2, activation=Overriding()), "with its own forward"),
    (lambda: nn.TransformerEncoder(nn.ReLU(), 2), "must be a TransformerEncoderLayer"),
    (lambda: nn.Sequential([nn.ReLU()]), "holds modules"),
    (lambda: nn.Parameter(None), "a parameter's value must be"),
    (lambda: nn.Parameter([1.0]).set([1.0, 2.0]), r"f32\[1\] can't be set to f32\[2\]"),
    (lambda: setattr(nn.Linear(2, 2), "weight", normal(2, 2)), "only a Parameter can be"),
    (lambda: setattr(nn.Linear(2, 2), "bias", nn.Parameter([1.0])), "can't be set"),
    (lambda: setattr(nn.Linear(2, 1, False), "bias", nn.Parameter([1.0])), "can't become"),
    (lambda: setattr(nn.Conv1d(2, 2, 3), "stride", 2), "stride can't be changed"),
    (lambda: setattr(nn.MultiheadAttention(4, 2), "out_proj", nn.ReLU()), "can't become"),
    (lambda: nn.ReLU().load_safetensors("no such file"), "no such file"),
    (lambda: applied(nn.LSTM(4, 3), lambda f, x: f(x, x)), r"the pair \(h, c\)"),
    (lambda: applied(nn.GRU(4, 3), lambda f, x: f(x, x)), "the initial h has shape"),
    (lambda: applied(nn.MultiheadAttention(4, 2), lambda f, x: f(x, None, x)), "must be a value"),
    (lambda: applied(nn.MultiheadAttention(4, 2), lambda f, x: f(x, x, x, x)), "key_padding_mask"),
    (lambda: applied(nn.GroupedQueryAttention(4, 2), lambda f, x: f(x, x)), "a pair of keys"),
    (lambda: applied(nn.GroupedQueryAttention(4, 2), lambda f, x: f(x, (x, x))), "rank 4"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=[each[1] for each in MISTAKES])
def test_a_mistake_raises_error(mistake, message):
    with pytest.raises(supple.Error, match=message):
        mistake()


def test_values_expire_with_their_trace():
    kept, layer = [], nn.Linear(4, 4)

    def keep(x):
        kept.append(x)
        return layer(x) + kept[0]

    model = Formula(keep, layer=layer)
    traced(model)
    gc.collect()
    for use in (lambda: kept[0] + 1, lambda: layer(kept[0]), lambda: traced(model)):
        with pytest.raises(supple.Error, match="the builder is gone"):
            use()
    with pytest.raises(supple.Error, match="outside the call of a module"):
        abs(layer.bias)


def test_threads_trace_one_model_at_once():
    model, x, results = Gated(), normal(2, 4), []
    meeting = threading.Barrier(2, timeout=60)

    def forward(x):
        meeting.wait()
        return model(x, x)

    shared = Formula(forward, model=model)
    threads = [threading.Thread(target=lambda: results.append(run(shared, x))) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == 2
    for got in results:
        assert_close(got[0], gated(model, x, x)[0])
