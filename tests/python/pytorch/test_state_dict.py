"""The C++ models in torch_twins.cc load PyTorch's weights, and give its results."""

import functools
import subprocess

import pytest

import models
import supple
from command import BUILD

torch = pytest.importorskip("torch", reason=models.NEEDS_TORCH)
safetensors = pytest.importorskip("safetensors.torch", reason=models.NEEDS_TORCH)
nn = torch.nn

TWINS = BUILD / "bin/torch_twins"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(16))
        self.embed = nn.Embedding(30, 16)
        self.norm = nn.LayerNorm(16)
        self.attention = nn.MultiheadAttention(16, 4, batch_first=True)

    def forward(self, ids, hidden):
        x = self.embed(ids)
        normal = self.norm(x)
        later = torch.ones(ids.shape[1], ids.shape[1], dtype=torch.bool).triu(1)
        mixed, _ = self.attention(normal, normal, normal, hidden, attn_mask=later)
        return x + mixed * self.gain


class Cross(nn.MultiheadAttention):
    def forward(self, query, key, value, mask):
        return super().forward(query, key, value, attn_mask=mask)[0]


class Activations(nn.Module):
    def forward(self, x):
        layers = [nn.ReLU6(), nn.LeakyReLU(0.2), nn.ELU(0.7), nn.GELU(), nn.GELU("tanh"), nn.SiLU()]
        layers += [nn.Mish(), nn.Softplus(), nn.Hardsigmoid(), nn.Hardswish(), nn.Identity()]
        return [layer(x) for layer in layers]


def packed(layer):
    """`layer` takes the lengths as its last argument."""
    run = layer.forward

    def forward(x, *rest):
        *states, lengths = rest
        utilities = nn.utils.rnn
        rows = utilities.pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False)
        y, last = run(rows, *states)
        steps = x.shape[layer.batch_first]
        return utilities.pad_packed_sequence(y, layer.batch_first, total_length=steps)[0], last

    layer.forward = forward
    return layer


def stepped(cell):
    step = cell.forward
    cell.forward = lambda x: functools.reduce(lambda states, row: step(row, states), x, None)
    return cell


class Translator(nn.Module):
    def __init__(self, **options):
        super().__init__()
        layer = nn.TransformerEncoderLayer(12, 3, 20, **options)
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(12), enable_nested_tensor=False)
        self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(12, 3, 20, **options), 2)

    def forward(self, source, target, hidden, bias):
        memory = self.encoder(source, src_key_padding_mask=hidden)
        later = nn.Transformer.generate_square_subsequent_mask(len(bias))
        padding = torch.where(hidden, -torch.inf, 0)
        return memory, self.decoder(target, memory, later, bias, None, padding)


class DotProducts(nn.Module):
    def forward(self, q, k, v, mask):
        attend = functools.partial(nn.functional.scaled_dot_product_attention, enable_gqa=True)
        return attend(q, k, v, is_causal=True), attend(q, k, v, mask, scale=0.3)


def upsampled_images():
    return nn.Sequential(
        nn.ConvTranspose2d(4, 6, (3, 2), (2, 3), (1, 0), output_padding=(1, 2), groups=2),
        nn.GroupNorm(2, 6),
        nn.ConvTranspose2d(6, 3, 3, padding=1, bias=False, dilation=2),
    )


def upsampled_signals():
    return nn.Sequential(
        nn.ConvTranspose1d(3, 6, 4, stride=2, output_padding=2, dilation=3),
        nn.GroupNorm(3, 6, eps=0.1, affine=False),
    )


def rms():
    return nn.Sequential(nn.RMSNorm(4), nn.RMSNorm((3, 4), 0.1), nn.RMSNorm(4, None, False))


def lengths(n, t):
    return torch.randint(1, t + 1, (n,))


def padding(n, t):
    return torch.arange(t) >= lengths(n, t)[:, None]


def images():
    return nn.Sequential(
        nn.Conv2d(3, 8, (3, 5), stride=(1, 2), padding=(1, 2), bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(3, stride=2, padding=1, ceil_mode=True),
        nn.Conv2d(8, 6, 3, padding=2, dilation=2, groups=2),
        nn.AvgPool2d(2, padding=1, count_include_pad=False),
        nn.AdaptiveAvgPool2d((3, 1)),
        nn.LayerNorm((6, 3, 1)),
        nn.Flatten(),
        nn.Linear(18, 4),
    )


def signals():
    return nn.Sequential(
        nn.Conv1d(3, 8, 5, stride=2, padding=2),
        nn.BatchNorm1d(8, eps=0.1, affine=False),
        nn.MaxPool1d(2),
        nn.AvgPool1d(3, stride=1, padding=1),
        nn.AdaptiveAvgPool1d(4),
    )


normal = torch.randn
# Each model, and its arguments at the sizes n, t and s.
CASES = {
    "images": (images, lambda n, t, s: [normal(n, 3, t, s)]),
    "signals": (signals, lambda n, t, s: [normal(n, 3, t + 8)]),
    "lstm": (
        lambda: nn.LSTM(5, 7, 2, batch_first=True, bidirectional=True),
        lambda n, t, s: [normal(n, t, 5)],
    ),
    "projected": (
        lambda: nn.LSTM(5, 7, 2, bidirectional=True, proj_size=3),
        lambda n, t, s: [normal(t, n, 5), (normal(4, n, 3), normal(4, n, 7))],
    ),
    "gru": (lambda: nn.GRU(5, 7, 2), lambda n, t, s: [normal(t, n, 5), normal(2, n, 7)]),
    "block": (
        Block,
        lambda n, t, s: [torch.randint(30, (n, t)), torch.arange(t) > torch.arange(n)[:, None] * 2],
    ),
    "cross": (
        lambda: Cross(12, 3, bias=False, kdim=5, vdim=7),
        lambda n, t, s: [normal(t, n, 12), normal(s, n, 5), normal(s, n, 7), normal(t, s)],
    ),
    "upsampled_images": (upsampled_images, lambda n, t, s: [normal(n, 4, t, s)]),
    "upsampled_signals": (upsampled_signals, lambda n, t, s: [normal(n, 3, t)]),
    "rms": (rms, lambda n, t, s: [normal(n, t, 3, 4) * 1e-3]),
    "packed_lstm": (
        lambda: packed(nn.LSTM(5, 7, 2, bidirectional=True)),
        lambda n, t, s: [normal(t, n, 5), (normal(4, n, 7), normal(4, n, 7)), lengths(n, t)],
    ),
    "packed_gru": (
        lambda: packed(nn.GRU(5, 7, 2, batch_first=True, bidirectional=True)),
        lambda n, t, s: [normal(n, t, 5), lengths(n, t)],
    ),
    "packed_rnn": (
        lambda: packed(nn.RNN(5, 7, bidirectional=True, nonlinearity="relu")),
        lambda n, t, s: [normal(t, n, 5), lengths(n, t)],
    ),
    "rnn": (lambda: nn.RNN(5, 7, 2), lambda n, t, s: [normal(t, n, 5)]),
    "lstm_cell": (lambda: stepped(nn.LSTMCell(5, 7)), lambda n, t, s: [normal(t, n, 5)]),
    "gru_cell": (lambda: stepped(nn.GRUCell(5, 7)), lambda n, t, s: [normal(t, n, 5)]),
    "rnn_cell": (lambda: stepped(nn.RNNCell(5, 7, False)), lambda n, t, s: [normal(t, n, 5)]),
    "post_norm": (
        Translator,
        lambda n, t, s: [normal(s, n, 12), normal(t, n, 12), padding(n, s), normal(t, s)],
    ),
    "pre_norm": (
        lambda: Translator(
            activation="gelu", layer_norm_eps=0.1, batch_first=True, norm_first=True, bias=False
        ),
        lambda n, t, s: [normal(n, s, 12), normal(n, t, 12), padding(n, s), normal(t, s)],
    ),
    "dot_products": (
        DotProducts,
        lambda n, t, s: [
            normal(n, 4, t, 6),
            normal(n, 2, s, 6),
            normal(n, 2, s, 3),
            normal(n, 1, t, s) > 0.5,
        ],
    ),
    "activations": (Activations, lambda n, t, s: [normal(n, t) * 5]),
}


def flat(value):
    return [value] if isinstance(value, torch.Tensor) else [x for part in value for x in flat(part)]


@pytest.mark.parametrize("name", CASES)
def test_a_twin_matches_pytorch(name, tmp_path):
    torch.manual_seed(0)
    build, make_arguments = CASES[name]
    model = build().eval()
    for key, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.2 if key.endswith("running_var") else -0.6, 0.6)
    safetensors.save_file(model.state_dict(), tmp_path / "weights", metadata={"format": "pt"})
    subprocess.run([TWINS, name, tmp_path / "weights", tmp_path / "twin.supple"], check=True)

    vm = supple.VM(supple.load(tmp_path / "twin.supple"))
    for sizes in [(1, 1, 1), (2, 9, 14), (3, 38, 5)]:
        arguments = make_arguments(*sizes)
        with torch.no_grad():
            expected = flat(model(*arguments))
        for got, wanted in zip(vm.run(flat(arguments)), expected, strict=True):
            models.assert_close(got, wanted.numpy())
