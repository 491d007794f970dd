"""The seeded models as PyTorch modules."""

# mypy: allow-subclassing-any
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from seeded.suite import DECODER_HEAD_WIDTH, DECODER_HEADS, DECODER_LAYERS, VOCABULARY

MOST_POSITIONS = 512


def mlp() -> nn.Module:
    hidden = nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(64, 10), nn.LogSoftmax(1))


class Tagger(nn.Module):
    def __init__(self, recurrent: nn.RNNBase) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, recurrent.input_size)
        self.recurrent = recurrent
        self.tags = nn.Linear(recurrent.hidden_size * (2 if recurrent.bidirectional else 1), 17)

    def forward(self, ids: Tensor) -> Tensor:
        states, _ = self.recurrent(self.words(ids.t()))
        return self.tags(states)


class PeepholeCell(nn.Module):
    """A cell that no library has: an LSTM with peepholes, and one gate to both forget and admit."""

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.from_input = nn.Linear(features, 3 * hidden)
        self.from_state = nn.Linear(hidden, 3 * hidden, bias=False)
        self.keep_peephole = nn.Parameter(torch.randn(hidden) / 4)
        self.show_peephole = nn.Parameter(torch.randn(hidden) / 4)

    def forward(self, x: Tensor) -> Tensor:
        state = torch.zeros(x.shape[1], self.hidden)
        memory = torch.zeros(x.shape[1], self.hidden)
        states = []
        for step in range(x.shape[0]):
            keep, new, show = (self.from_input(x[step]) + self.from_state(state)).chunk(3, 1)
            keep = torch.sigmoid(keep + self.keep_peephole * memory)
            memory = keep * memory + (1 - keep) * torch.tanh(new)
            state = torch.sigmoid(show + self.show_peephole * memory) * torch.tanh(memory)
            states.append(state)
        return torch.stack(states)


class Residual(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch = branch
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + self.shortcut(x)


def conv(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    """The bias stands for a folded batch norm, which PyTorch alone would otherwise pay for."""
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups)
    nn.init.kaiming_normal_(layer.weight)  # with the default, the input fades from the result
    return layer


def classifier(layers: list[nn.Module], width: int) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000))


def resnet18() -> nn.Module:
    layers = [conv(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
    inputs = 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // inputs
        branch = conv(inputs, width, 3, stride), nn.ReLU(True), conv(width, width, 3)
        shortcut = nn.Identity() if stride == 1 else conv(inputs, width, 1, stride)
        layers += [Residual(nn.Sequential(*branch), shortcut), nn.ReLU(True)]
        inputs = width
    return classifier(layers, inputs)


def mobilenet_v2() -> nn.Module:
    layers = [conv(3, 32, 3, 2), nn.ReLU6(True)]
    layers += [conv(32, 32, 3, groups=32), nn.ReLU6(True), conv(32, 16, 1)]
    inputs = 16
    stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for width, blocks, first_stride in stages:
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = 6 * inputs
            expand = conv(inputs, wide, 1), nn.ReLU6(True)
            depthwise = conv(wide, wide, 3, stride, groups=wide), nn.ReLU6(True)
            block = nn.Sequential(*expand, *depthwise, conv(wide, width, 1))
            layers.append(Residual(block, nn.Identity()) if width == inputs else block)
            inputs = width
    return classifier([*layers, conv(inputs, 1280, 1), nn.ReLU6(True)], 1280)


class TransformerLayer(nn.Module):
    """Attention, then a feed-forward network, each followed by a sum and a layer norm."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads, width // heads
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def project(self, x: Tensor) -> list[Tensor]:
        parts = self.query, self.key, self.value
        return [part(x).view(*x.shape[:2], *self.heads).transpose(1, 2) for part in parts]

    def forward(self, x: Tensor, q: Tensor, k: Tensor, v: Tensor, visible: Tensor) -> Tensor:
        heard = functional.scaled_dot_product_attention(q, k, v, visible)
        x = self.first_norm(x + self.mix(heard.transpose(1, 2).flatten(2)))
        return self.second_norm(x + self.feed_forward(x))


class Transformer(nn.Module):
    def __init__(self, layers: int, width: int, heads: int) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, width)
        self.places = nn.Embedding(MOST_POSITIONS, width)
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(TransformerLayer(width, heads) for _ in range(layers))

    def embed(self, ids: Tensor, places: Tensor) -> Tensor:
        return self.norm(self.words(ids) + self.places(places))


class Encoder(Transformer):
    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        x = self.embed(ids, torch.arange(ids.shape[1]))
        visible = mask[:, None, None, :] != 0
        for layer in self.layers:
            x = layer(x, *layer.project(x), visible)
        return x


class Decoder(Transformer):
    """Takes each layer's keys and values so far. Returns the next word's scores, and them grown."""

    def __init__(self) -> None:
        width = DECODER_HEADS * DECODER_HEAD_WIDTH
        super().__init__(DECODER_LAYERS, width, DECODER_HEADS)
        self.scores = nn.Linear(width, VOCABULARY, bias=False)

    def forward(self, ids: Tensor, *cache: Tensor) -> tuple[Tensor, ...]:
        past, new = cache[0].shape[2], ids.shape[1]
        places = torch.arange(new) + past
        visible = torch.arange(past + new) <= places.unsqueeze(1)
        x = self.embed(ids, places)
        grown = []
        for layer, keys, values in zip(self.layers, cache[::2], cache[1::2], strict=True):
            q, k, v = layer.project(x)
            grown += [torch.cat((keys, k), 2), torch.cat((values, v), 2)]
            x = layer(x, q, *grown[-2:], visible)
        return self.scores(x[:, -1]), *grown


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "mlp": mlp,
    "lstm": lambda: Tagger(nn.LSTM(300, 512, 2)),
    "bilstm": lambda: Tagger(nn.LSTM(100, 128, bidirectional=True)),
    "gru": lambda: Tagger(nn.GRU(160, 256)),
    "cell": lambda: PeepholeCell(96, 160),
    "resnet18": resnet18,
    "mobilenet_v2": mobilenet_v2,
    "bert": lambda: Encoder(layers=4, width=512, heads=8),
    "decoder": Decoder,
}


def build(name: str) -> nn.Module:
    torch.manual_seed(0)
    return NETWORKS[name]().eval()
