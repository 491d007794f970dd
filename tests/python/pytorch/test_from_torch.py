"""`supple.from_torch`. Results are compared with PyTorch at sizes of the tests' own."""

import collections
import logging
import math
import os
import sys
import threading
import warnings

import pytest

import models
import supple

torch = pytest.importorskip("torch", reason=models.NEEDS_TORCH)
nn = torch.nn

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.unsanitized,
]

BATCH_SEQ = {0: "batch", 1: "seq"}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def flat(value):
    return [value] if isinstance(value, torch.Tensor) else [x for part in value for x in flat(part)]


def assert_matches(executable, model, *calls):
    vm = supple.VM(executable)
    for arguments in calls:
        with torch.no_grad():
            expected = flat(model(*arguments))
        for got, wanted in zip(vm.run(flat(arguments)), expected, strict=True):
            models.assert_close(got, wanted.numpy())


def sequences(width):
    return [(torch.randn(batch, length, width),) for batch, length in [(1, 1), (5, 2), (2, 47)]]


def signature(ports):
    return {port.name: port.shape for port in ports}


class Attentive(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 8, num_layers=2, batch_first=True, bidirectional=True, dropout=0.5)
        self.attention = nn.MultiheadAttention(16, 4, batch_first=True)
        self.head = nn.Linear(16, 3)

    def forward(self, x):
        steps, _ = self.lstm(x)
        return self.head(self.attention(steps, steps, steps)[0].mean(1))


class Looping(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = nn.Linear(4, 4)

    def forward(self, x):
        h = torch.zeros_like(x[:, 0])
        for t in range(x.shape[1]):
            h = torch.tanh(self.step(h) + x[:, t])
        return h


class Function(nn.Module):
    """TorchScript can't read this, so only the routes that trace are left."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def test_an_lstm_with_attention_from_an_example_of_size_one():
    model = Attentive()
    executable = supple.from_torch(model, torch.zeros(1, 1, 6), dynamic_shapes={"x": BATCH_SEQ})
    assert model.training and model.lstm.training
    assert signature(executable.inputs) == {"x": ("batch", "seq", 6)}
    assert signature(executable.outputs) == {"output": ("batch", 3)}
    assert_matches(executable, model.eval(), *sequences(6))


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.LSTM(5, 9, num_layers=2, bidirectional=True, proj_size=4),
        lambda: nn.LSTM(5, 9, bias=False, proj_size=4, batch_first=True),
        lambda: nn.GRU(5, 9, num_layers=2, bidirectional=True),
        lambda: nn.RNN(5, 9, nonlinearity="relu", bias=False),
    ],
)
def test_recurrent_layers_with_axes_that_are_found(build):
    model = build().eval()
    executable = supple.from_torch(model, torch.randn(3, 3, 5))
    assert signature(executable.inputs) == {"input": ("input_0", "input_1", 5)}
    assert_matches(executable, model, *sequences(5))


def test_nested_states_share_the_batch():
    model = nn.LSTM(5, 7).eval()

    def arguments(length, batch):
        return torch.randn(length, batch, 5), (torch.randn(1, batch, 7), torch.randn(1, batch, 7))

    executable = supple.from_torch(model, arguments(1, 1))
    assert signature(executable.inputs) == {
        "input": ("input_0", "input_1", 5),
        "hx.0": (1, "input_1", 7),
        "hx.1": (1, "input_1", 7),
    }
    assert list(signature(executable.outputs)) == ["output.0", "output.1.0", "output.1.1"]
    assert_matches(executable, model, arguments(13, 4), arguments(2, 1))


def test_a_transformer_encoder_with_a_mask_by_keyword():
    layer = nn.TransformerEncoderLayer(16, 4, 24, batch_first=True)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval()

    def arguments(batch, length):
        return torch.randn(batch, length, 16), torch.arange(length) > torch.arange(batch)[:, None]

    src, mask = arguments(2, 5)
    batch, seq = torch.export.Dim("batch"), torch.export.Dim("seq", max=40)
    executable = supple.from_torch(
        model,
        (src,),
        example_kwargs={"src_key_padding_mask": mask},
        dynamic_shapes=[(batch, seq, None), {0: batch, 1: seq}],
    )
    calls = [arguments(1, 1), arguments(4, 33)]
    assert_matches(executable, lambda x, m: model(x, src_key_padding_mask=m), *calls)
    with pytest.raises(supple.Error, match="seq = 41, outside its declared range"):
        supple.VM(executable).run(arguments(1, 41))


def test_a_python_loop_is_kept_by_torchscript():
    model = Looping()
    assert_matches(supple.from_torch(model, torch.randn(2, 3, 4)), model, *sequences(4))


class Packed(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.lstm = nn.LSTM(4, 5, num_layers=2, batch_first=True, bidirectional=True)
        self.finish = finish

    def forward(self, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
        steps, (h, _) = self.lstm(packed)
        return self.finish(steps, x), h


PACKED_SHAPES = {"x": BATCH_SEQ, "lengths": ["batch"]}
pad = nn.utils.rnn.pad_packed_sequence


@pytest.mark.parametrize(
    "finish",
    [
        lambda steps, x: (),
        lambda steps, x: pad(steps, padding_value=-2),
        lambda steps, x: pad(steps, batch_first=True, total_length=x.shape[1]),
    ],
)
def test_packed_sequences(finish):
    model = Packed(finish)
    example = torch.randn(3, 6, 4), torch.tensor([2, 6, 3])
    executable = supple.from_torch(model, example, PACKED_SHAPES)
    assert_matches(executable, model, (torch.randn(4, 11, 4), torch.tensor([1, 9, 4, 7])))


def test_padding_never_passes_for_the_data_of_a_pack():
    example = torch.randn(3, 1, 4), torch.ones(3, dtype=torch.long)
    with pytest.raises(supple.Error, match="applies sum to the parts of a packed sequence"):
        supple.from_torch(Packed(lambda steps, x: steps.data.sum(0)), example, PACKED_SHAPES)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum(x[:, t] for t in range(x.shape[1])),
        lambda x: sum(step for step in x.unbind(1)),
        lambda x: x * len(range(x.shape[1] // 3)),
        lambda x: torch.cat([x[:, i : i + 128].softmax(1) for i in range(0, x.shape[1], 128)], 1),
    ],
)
def test_a_length_that_python_fixes_is_refused_by_name(function):
    with pytest.raises(supple.Error, match=r'axis 1 of "input_0" \("seq"\)'):
        supple.from_torch(Function(function), torch.randn(2, 4, 3), [BATCH_SEQ])


def at_sizes(*shapes):
    return [(torch.randn(shape),) for shape in shapes]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("condition", "shapes"),
    [
        (lambda b, s: s > 200, [(1, 200), (3, 201)]),
        (lambda b, s: s == 1 or s % 8 == 0, [(1, 1), (2, 16), (2, 17)]),
        (lambda b, s: b == s, [(1, 1), (9, 9), (9, 8)]),
        (lambda b, s: b * s > 2048 * 2048, [(2048, 2048), (2160, 3840)]),
        (lambda b, s: s / b > 2.5 and math.floor(s * 0.7) == 62, [(1, 90), (40, 90), (1, 91)]),
    ],
)
def test_a_condition_on_sizes_becomes_a_branch(condition, shapes):
    # The branches differ by less than any comparison of samples could tell.
    model = Function(lambda x: x * 1.000001 if condition(*x.shape) else x + 0)
    vm = supple.VM(supple.from_torch(model, torch.randn(2, 4), [BATCH_SEQ]))
    for (x,) in at_sizes(*shapes):
        assert torch.equal(torch.from_numpy(vm.run([x])[0]), model(x))


def test_branches_share_weights_but_not_the_constants_that_they_make(tmp_path):
    linear = nn.Linear(256, 256)
    model = Function(lambda x: linear(x).tanh() * torch.tensor([2.0 if x.shape[0] > 9 else 3.0]))
    model.linear = linear
    executable = supple.from_torch(model, torch.randn(4, 256), [["n"]])
    assert_matches(executable, model, *at_sizes((9, 256), (10, 256)))
    executable.save(tmp_path / "model.supple")
    assert (tmp_path / "model.supple").stat().st_size < 1.5 * linear.weight.nbytes


def test_a_condition_that_only_chooses_a_copy_is_no_branch(monkeypatch):
    from supple._torch.variants import branching

    joined, join = [], branching.join
    monkeypatch.setattr(branching, "join", lambda x, axes: joined.extend(x) or join(x, axes))
    model = Function(lambda x: x.t().contiguous().exp())
    executable = supple.from_torch(model, torch.randn(2, 4), [BATCH_SEQ])
    assert_matches(executable, model, *at_sizes((1, 1), (1, 5), (5, 1), (3, 3)))
    (variant,) = joined
    assert len(variant.cases) > 1


@pytest.mark.parametrize(
    ("beyond", "reason"),
    [
        (lambda x: x.sum(), "other types or ranks"),
        (lambda x: x + 1 if x.sum() > 0 else x - 1, "data-dependent"),
    ],
)
def test_sizes_whose_branch_cannot_be_converted_are_refused(beyond, reason):
    model = Function(lambda x: beyond(x) if x.shape[0] > 300 else x * 3)
    with pytest.warns(UserWarning, match=rf'will be refused.*\("n"\) is 301: .*{reason}'):
        executable = supple.from_torch(model, torch.randn(4), [["n"]])
    assert_matches(executable, model, *at_sizes(1, 300))
    with pytest.raises(supple.Error, match=r"assumed n <= 300, .* for n = 5000"):
        supple.VM(executable).run([torch.ones(5000)])


def test_a_trace_keeps_the_conditions_that_the_export_found():
    def function(x):
        x = nn.functional.rrelu(x)  # which only the older exporter has
        return x.t().contiguous() * [1, 1.000001][x.shape[1] // 4000]

    with pytest.warns(UserWarning, match=r'will be refused.*\("seq"\) is 4000'):
        executable = supple.from_torch(Function(function), torch.randn(2, 4), [BATCH_SEQ])
    assert_matches(executable, function, *at_sizes((1, 1), (1, 7), (3, 3999)))
    with pytest.raises(supple.Error, match="assumed"):
        supple.VM(executable).run([torch.ones(1, 4000)])


@pytest.mark.parametrize("has_example", [False, True])
def test_an_exported_program_keeps_its_conditions(has_example, tmp_path):
    model = Function(lambda x: x * 2 if x.shape[0] * x.shape[1] > 10**6 else x * 3)
    x = torch.randn(2, 4)
    shapes = [({0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO},)]
    program = torch.export.export(model, (x,), dynamic_shapes=shapes)
    if has_example:
        torch.export.save(program, tmp_path / "model.pt2")
        program = tmp_path / "model.pt2"
    else:
        program.example_inputs = None
    executable = supple.from_torch(program, x)
    assert_matches(executable, model, *at_sizes((1, 1), (1000, 1000)))
    with pytest.raises(supple.Error, match=r"assumed .* <= 1000000"):
        supple.VM(executable).run([torch.ones(1000, 1001)])


def test_a_condition_on_a_size_from_data_is_checked():
    def function(x):
        kept = x[x > 0]
        torch._check(kept.shape[0] < 50)
        return kept if kept.shape[0] < 50 else -kept

    vm = supple.VM(supple.from_torch(Function(function), torch.ones(4), [["n"]]))
    assert vm.run([torch.arange(-100.0, 3)])[0].tolist() == [1, 2]
    with pytest.raises(supple.Error, match="assumed"):
        vm.run([torch.ones(50)])


def test_only_the_converting_thread_is_kept_quiet(capfd):
    logger = logging.Logger("own")
    handler = logging.StreamHandler(sys.stderr)
    logging.root.addHandler(handler)
    logger.parent = logging.root

    def speak(who):
        print(f"{who} prints")
        print(f"{who} complains", file=sys.stderr)
        logger.warning(f"{who} logs")
        warnings.warn(f"{who} warns", stacklevel=1)

    def other_thread(stage):
        speak(stage)
        os.write(1, f"{stage} writes\n".encode())

    def function(x):
        speak("model")
        stage = "trace" if torch.jit.is_tracing() else "export"
        thread = threading.Thread(target=other_thread, args=[stage])
        thread.start()
        thread.join()
        return torch.special.bessel_j0(x)  # which neither exporter has

    with pytest.warns() as caught, pytest.raises(supple.Error, match="bessel_j0"):
        try:
            supple.from_torch(Function(function), torch.ones(2), {})
        finally:
            logging.root.removeHandler(handler)
    said = {*"".join(capfd.readouterr()).splitlines(), *(str(each.message) for each in caught)}
    verbs = ["prints", "complains", "logs", "warns", "writes"]
    assert said == {f"{stage} {verb}" for stage in ("export", "trace") for verb in verbs}


def test_a_slice_keeps_its_limit():
    model = Function(lambda x: x[:, -20:].mean(1) + x[:, :30].sum(1))
    assert_matches(supple.from_torch(model, torch.randn(2, 4, 3)), model, *sequences(3))


def test_a_guess_that_fails_falls_back_to_the_batch():
    model = Function(lambda x: sum(x.unbind(1)))
    with pytest.warns(UserWarning, match=r"only some axes vary, as input_0\[input_0_0, 4, 3\]"):
        executable = supple.from_torch(model, torch.randn(2, 4, 3))
    assert_matches(executable, model, (torch.randn(9, 4, 3),))


def test_evaluation_mode_is_the_models_own():
    class Model(nn.Module):
        scale = 1

        def train(self, mode=True):
            self.scale = 1 if mode else 5
            return super().train(mode)

        def forward(self, x):
            return x * self.scale

    model = Model()
    assert supple.VM(supple.from_torch(model, torch.ones(2))).run([torch.ones(1)])[0] == 5
    assert model.scale == 1


def test_a_model_with_state_is_refused_and_left_alone():
    model = Function(lambda x: x + model.calls.add_(1))
    model.register_buffer("calls", torch.zeros(()))
    with pytest.raises(supple.Error, match='changes its buffer "calls"'):
        supple.from_torch(model, torch.ones(2))
    assert model.calls == 0


def test_a_named_tuple_with_automatic_axes():
    pair = collections.namedtuple("Pair", "a b")
    linear = nn.Linear(3, 2)
    auto = (torch.export.Dim.AUTO,) * 2
    executable = supple.from_torch(
        Function(lambda x: x.a @ linear.weight.T + x.b.sum()),
        pair(torch.ones(2, 3), torch.ones(4)),
        [(auto, ["n"])],
    )
    assert signature(executable.inputs) == {"input_0.a": ("input_0_a_0", 3), "input_0.b": ("n",)}


def test_a_traced_branch_on_data_is_refused():
    with pytest.raises(supple.Error, match=r"test_from_torch.py:\d+ turns a tensor"):
        supple.from_torch(Function(lambda x: x + 1 if x.sum() > 0 else x - 1), torch.ones(3))


@pytest.mark.parametrize("saved", [False, True])
def test_torchscript(saved, tmp_path):
    model = Looping()
    from supple._torch import torchscript

    script = torchscript.function("script")(model)
    script.save(tmp_path / "model.pt")
    executable = supple.from_torch(tmp_path / "model.pt" if saved else script, torch.randn(1, 1, 4))
    assert_matches(executable, model, *sequences(4))


@pytest.mark.parametrize("saved", [False, True])
def test_an_exported_program_brings_its_example_and_axes(saved, tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = nn.GRU(4, 6, batch_first=True)

        def forward(self, x, scale):
            return self.gru(x)[0] * scale

    model = Model().eval()
    shapes = {"x": {0: torch.export.Dim.DYNAMIC}, "scale": None}
    example = (torch.randn(2, 3, 4),), {"scale": torch.randn(6)}
    program = torch.export.export(model, *example, dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    executable = supple.from_torch(tmp_path / "model.pt2" if saved else program)
    assert_matches(executable, model, *((torch.randn(n, 3, 4), torch.randn(6)) for n in (1, 17)))
    with pytest.raises(supple.Error, match='no other size of axis 1 of "x"'):
        supple.from_torch(program, dynamic_shapes={"x": BATCH_SEQ})


def test_results_get_names_and_inputs_stay_as_they_were():
    class Model(nn.Module):
        def forward(self, x, unused, scale=1):
            x.mul_(scale)
            return {"x": x, "parts": (x.sum(1), None, x), "same": unused}

    x = torch.ones(2, 3)
    executable = supple.from_torch(Model(), {"unused": torch.ones(5), "x": x, "scale": 4})
    assert x.eq(1).all()
    assert list(signature(executable.inputs)) == ["unused", "x"]
    assert list(signature(executable.outputs)) == ["next_x", "parts.0", "parts.2", "same"]
    outputs = supple.VM(executable).run({"x": torch.ones(1, 2), "unused": torch.zeros(1)})
    assert [each.tolist() for each in outputs] == [[[4, 4]], [8], [[4, 4]], [0]]


def test_options_are_those_of_compile():
    executable = supple.from_torch(
        nn.Linear(3, 2), torch.ones(1, 3), {"input": ["n"]}, buckets={"n": [2]}, dim={"n": (1, 9)}
    )
    assert executable.buckets == {"n": [2]}
    with pytest.raises(supple.Error, match=r"range 1\.\.9"):
        supple.VM(executable).run([torch.ones(10, 3)])


@pytest.mark.parametrize(
    ("example", "shapes", "message"),
    [
        (torch.ones(2, 4), None, "fails on the example, in PyTorch"),
        (torch.ones(2, 3).numpy(), None, "must be a torch.Tensor"),
        (None, None, "has no tensor"),
        (torch.ones(2, 3), {"x": {0: "n"}}, 'names "x", but the inputs are input'),
        (torch.ones(2, 3), {"input": {2: "n"}}, "no such axis"),
        (torch.ones(2, 3), {"input": {1: "n"}}, 'no other size of axis 1 of "input"'),
        (torch.ones(2, 3), {"input": ["n", "n"]}, "has the size 3, but"),
        (torch.ones(2, 3), {0: "n"}, "takes a form such as"),
    ],
)
def test_mistakes_are_named(example, shapes, message):
    with pytest.raises(supple.Error, match=message):
        supple.from_torch(nn.Linear(3, 2), example, shapes)


def test_a_checkpoint_is_not_a_model(tmp_path):
    torch.save(nn.Linear(3, 2).state_dict(), tmp_path / "weights.pt")
    with pytest.raises(supple.Error, match="a checkpoint holds only weights"):
        supple.from_torch(tmp_path / "weights.pt", torch.ones(2, 3))


def test_llama_prefills_and_decodes_from_one_compile():
    transformers = pytest.importorskip("transformers", reason=models.NEEDS_TORCH)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=99, initializer_range=0.2, **sizes, **heads)
    model = transformers.LlamaForCausalLM(config).eval()
    example = {
        "input_ids": torch.tensor([[7]]),
        "attention_mask": torch.ones(1, 4, dtype=torch.long),
        "past_key_values": model(torch.tensor([[1, 2, 3]])).past_key_values,
    }
    shapes = {
        "input_ids": BATCH_SEQ,
        "attention_mask": {0: "batch", 1: "past + seq"},
        "past_key_values": {0: "batch", 2: "past"},
    }
    executable = supple.from_torch(model, example, shapes)
    parts = [f"{layer}.{kind}" for layer in (0, 1) for kind in ("key", "value")]
    assert list(signature(executable.inputs))[2:] == [f"past_key_values.{each}" for each in parts]
    assert list(signature(executable.outputs)) == ["logits", *(f"present.{each}" for each in parts)]

    ids = torch.randint(99, (2, 15))
    mask = (torch.arange(15) >= torch.tensor([[0], [3]])).long()
    with torch.no_grad():
        expected = model(ids, attention_mask=mask).logits
    vm = supple.VM(executable)
    cache = [torch.zeros(2, 2, 0, 8)] * 4
    for start, end in [(0, 11), (11, 12), (12, 13), (13, 15)]:
        logits, *cache = vm.run([ids[:, start:end], mask[:, :end], *cache])
        kept = mask[:, start:end].bool()
        models.assert_close(logits[kept], expected[:, start:end][kept].numpy())


def test_tensors_cross_without_a_copy():
    vm = supple.VM(supple.compile(models.identity("bfloat16")))
    x = torch.randn(2, 3, 4, requires_grad=True).bfloat16().transpose(0, 2)
    out = torch.zeros(4, 3, 2, dtype=torch.bfloat16)
    assert vm.run([x], out=[out])[0] is out
    assert torch.equal(out, x)

    (result,) = supple.VM(supple.compile(models.identity("float"))).run([x.float()])
    assert torch.from_dlpack(result).data_ptr() == result.ctypes.data


@pytest.mark.parametrize(("quantize", "most_error"), [("int8", 0.02), ("int4", 0.15)])
def test_quantizing_follows_the_comparison_with_pytorch(quantize, most_error):
    model = nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.Linear(96, 48))
    executable = supple.from_torch(model, torch.randn(3, 64), [{0: "n"}], quantize=quantize)
    x = torch.randn(9, 64)
    got, expected = torch.from_numpy(supple.VM(executable).run([x])[0]), model(x).detach()
    assert most_error / 10 < (got - expected).norm() / expected.norm() < most_error
