"""Each layer of supple.nn takes PyTorch's arguments and state dict, and gives its results."""

import inspect

import pytest

import models
from supple import ir, nn

torch = pytest.importorskip("torch", reason=models.NEEDS_TORCH)
normal = torch.randn

ROWS, SIGNAL, IMAGE = [normal(3, 6) * 3], [normal(2, 4, 11)], [normal(2, 4, 7, 9)]
SOURCE, TARGET = normal(5, 2, 8), normal(3, 2, 8)
PADDING = torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
PLAIN = "ReLU ReLU6 SiLU Mish Softplus Hardsigmoid Hardswish Tanh Sigmoid Identity Dropout"

# Each makes a layer from `torch.nn` or `supple.nn`, and comes with the arguments of its call.
CASES = [
    *((lambda m, name=name: getattr(m, name)(), ROWS) for name in PLAIN.split()),
    (lambda m: m.LeakyReLU(0.3), ROWS),
    (lambda m: m.ELU(alpha=0.5), ROWS),
    (lambda m: m.GELU(approximate="tanh"), ROWS),
    (lambda m: m.Softmax(dim=0), ROWS),
    (lambda m: m.LogSoftmax(1), ROWS),
    (lambda m: m.Linear(6, 2, bias=False), ROWS),
    (lambda m: m.Embedding(5, 3), [torch.tensor([[4, 0]])]),
    (lambda m: m.Flatten(0, 2), IMAGE),
    (lambda m: m.LayerNorm((7, 9), 0.1, bias=False), IMAGE),
    (lambda m: m.RMSNorm(6, eps=0.5), ROWS),
    (lambda m: m.GroupNorm(2, 4, 0.1), IMAGE),
    (lambda m: m.BatchNorm1d(4, 0.1, 0.5, False), SIGNAL),
    (lambda m: m.BatchNorm2d(4), IMAGE),
    (lambda m: m.Conv1d(4, 6, 3, 2, 1, 3, 2, False), SIGNAL),
    (lambda m: m.Conv2d(4, 2, (2, 3), stride=(1, 2), padding=(0, 1)), IMAGE),
    (lambda m: m.ConvTranspose1d(4, 6, 3, 4, 1, 3, 2, False, 5), SIGNAL),
    (lambda m: m.ConvTranspose2d(4, 2, (2, 3), stride=(1, 2), output_padding=(0, 1)), IMAGE),
    (lambda m: m.MaxPool1d(3, 4, 1, 2, ceil_mode=True), SIGNAL),
    (lambda m: m.MaxPool2d((2, 3)), IMAGE),
    (lambda m: m.AvgPool1d(4, 3, 2, True, False), SIGNAL),
    (lambda m: m.AvgPool2d(3, padding=1), IMAGE),
    (lambda m: m.AdaptiveAvgPool1d(3), SIGNAL),
    (lambda m: m.AdaptiveAvgPool2d((2, 4)), IMAGE),
    (lambda m: m.LSTM(8, 4, 2, False, True, 0.5, True), [SOURCE]),
    (lambda m: m.LSTM(8, 4, proj_size=3), [SOURCE, (normal(1, 2, 3), normal(1, 2, 4))]),
    (lambda m: m.GRU(8, 4, bidirectional=True), [SOURCE, normal(2, 2, 4)]),
    (lambda m: m.RNN(8, 4, 2, "relu"), [SOURCE]),
    (lambda m: m.LSTMCell(6, 2), [*ROWS, (normal(3, 2), normal(3, 2))]),
    (lambda m: m.GRUCell(6, 2, bias=False), [*ROWS, normal(3, 2)]),
    (lambda m: m.RNNCell(6, 2, nonlinearity="relu"), ROWS),
    (
        lambda m: m.MultiheadAttention(8, 2, vdim=3),
        [TARGET, SOURCE, normal(5, 2, 3), PADDING, False, normal(4, 3, 5) > 1],
    ),
    (lambda m: m.TransformerEncoderLayer(8, 2, 6, 0.1, m.SiLU(), 0.1, True, True, False), [SOURCE]),
    (
        lambda m: m.TransformerEncoder(m.TransformerEncoderLayer(8, 2, 6), 2, m.RMSNorm(8)),
        [SOURCE, torch.eye(5, dtype=torch.bool), PADDING],
    ),
    (lambda m: m.TransformerDecoderLayer(8, 4, activation="gelu"), [TARGET, SOURCE]),
    (
        lambda m: m.TransformerDecoder(m.TransformerDecoderLayer(8, 2, 6), 2, m.LayerNorm(8)),
        [TARGET, SOURCE, normal(3, 3), normal(3, 5), normal(2, 3), normal(2, 5)],
    ),
]
NAMES = [type(build(nn)).__name__ for build, _ in CASES]


def tensors(nested):
    if isinstance(nested, tuple | list):
        return [each for part in nested for each in tensors(part)]
    return [] if nested is None else [nested]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("build", "arguments"), CASES, ids=NAMES)
def test_a_layer_matches_pytorch(build, arguments):
    torch.manual_seed(0)
    theirs, ours = build(torch.nn).eval(), build(nn)
    weights = {k: v for k, v in theirs.state_dict().items() if v.is_floating_point()}
    for name, tensor in weights.items():
        tensor.uniform_(0.2 if name == "running_var" else -0.6, 0.6)
    assert list(ours.state_dict()) == list(weights)
    ours.load_state_dict(theirs.state_dict())

    b = ir.BlockBuilder()

    def value(given):
        if isinstance(given, tuple):
            return tuple(map(value, given))
        return b.constant(given.numpy()) if torch.is_tensor(given) else given

    results = ir.interpret(b.finish(tensors(ours(*map(value, arguments)))), [])
    for got, expected in zip(results, tensors(theirs(*arguments)), strict=True):
        models.assert_close(got, expected.detach().numpy())


def test_every_layer_is_covered_and_has_pytorchs_defaults():
    shared = {name for name in nn.__all__ if hasattr(torch.nn, name)}
    assert shared - {"Module", "ModuleList", "Parameter", "Sequential"} == set(NAMES)
    recurrent = dict.fromkeys(["LSTM", "GRU", "RNN"], torch.nn.RNNBase)
    # PyTorch guesses dim, has a function for activation, and hides nonlinearity in **kwargs.
    own = {("Softmax", "dim"), ("LogSoftmax", "dim"), ("RNN", "nonlinearity")}
    for name in NAMES:
        theirs = inspect.signature(recurrent.get(name, getattr(torch.nn, name))).parameters
        for key, parameter in inspect.signature(getattr(nn, name)).parameters.items():
            if (name, key) not in own and key != "activation":
                assert parameter.default == theirs[key].default, (name, key)


def test_lengths_and_the_attention_function():
    theirs, ours, lengths = torch.nn.GRU(8, 3), nn.GRU(8, 3), [2, 5]
    ours.load_state_dict(theirs.state_dict())
    q, k, v = normal(2, 4, 3, 5), normal(2, 2, 6, 5), normal(2, 2, 6, 7)
    b = ir.BlockBuilder()
    h = ours(b.constant(SOURCE.numpy()), lengths=lengths)[1]
    y = nn.scaled_dot_product_attention(
        b.constant(q.numpy()), k.numpy(), v.numpy(), is_causal=True, scale=0.2, past=3
    )
    packed = torch.nn.utils.rnn.pack_padded_sequence(SOURCE, lengths, enforce_sorted=False)
    seen = torch.ones(3, 6, dtype=torch.bool).tril(3)
    attend = torch.nn.functional.scaled_dot_product_attention
    expected = [theirs(packed)[1], attend(q, k, v, seen, scale=0.2, enable_gqa=True)]
    for got, wanted in zip(ir.interpret(b.finish([h, y]), []), expected, strict=True):
        models.assert_close(got, wanted.detach().numpy())
