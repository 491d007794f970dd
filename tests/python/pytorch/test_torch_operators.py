"""PyTorch's functions through both of its exporters, at extreme values and odd sizes.

Each table becomes one model, and each element is compared at its own scale.
"""

import math
from math import inf, nan

import numpy as np
import pytest

import models
import supple

torch = pytest.importorskip("torch", reason=models.NEEDS_TORCH)
F = torch.nn.functional

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.unsanitized,
]


@pytest.fixture(params=["by_export", "by_trace"])
def sweep(request, monkeypatch):
    from supple._torch import routes

    monkeypatch.setattr(routes, "routes_for", lambda _: {"it": getattr(routes, request.param)})
    torch.manual_seed(0)

    def compare(functions, example, axes, calls, atol=0.0, export_only=()):
        functions = functions | dict(export_only if request.param == "by_export" else ())

        class Table(torch.nn.Module):
            def forward(self, *inputs):
                return {name: function(*inputs) for name, function in functions.items()}

        vm = supple.VM(supple.from_torch(Table(), example, axes))
        for inputs in calls:
            for got, (name, wanted) in zip(vm.run(inputs), Table()(*inputs).items(), strict=True):
                where = f"{name} at {list(inputs[0].shape)}"
                assert (f"torch.{got.dtype}", got.shape) == (str(wanted.dtype), wanted.shape), where
                rtol = 1e-4 if wanted.is_floating_point() else 0
                if wanted.dtype in (torch.float16, torch.bfloat16):
                    rtol = 2 * torch.finfo(wanted.dtype).eps
                    got, wanted = got.astype(np.float32), wanted.float()
                np.testing.assert_allclose(got, wanted.numpy(), rtol, atol, err_msg=where)

    return compare


def all_pairs(numbers):
    values = torch.tensor([*numbers, *(-number for number in numbers if number == number)])
    return [each.flatten().clone() for each in torch.meshgrid(values, values, indexing="ij")]


def test_functions_of_elements(sweep):
    unary = [
        *(torch.log1p, torch.expm1, torch.erfc, torch.special.erfcx, torch.logit, torch.frac),
        *(torch.sign, torch.signbit, torch.trunc, F.logsigmoid, F.softplus, F.elu, F.selu),
        *(F.celu, F.hardshrink, F.softshrink),
    ]
    binary = [
        *(torch.logaddexp, torch.atan2, torch.hypot, torch.xlogy, torch.copysign, torch.fmax),
        *(torch.fmin, torch.heaviside, torch.isclose, torch.remainder, torch.floor_divide),
    ]
    functions = {
        **{f.__name__: lambda x, y, f=f: f(x) for f in unary},
        **{f.__name__: f for f in binary},
        "logaddexp2": lambda x, y: torch.logaddexp2(x * 3, y * 3),
        "clamp": lambda x, y: x.clamp(min=0),
        "clamped_logit": lambda x, y: torch.logit(x, 1e-6),
        "threshold": lambda x, y: F.softplus(x, 3, 2),
        "root": lambda x, y: x**0.5,
        "tiny_term": lambda x, y: x + 1e-9,
        "beyond_float32": lambda x, y: x.double().masked_fill(y > 0, -1e300),
        "logits": lambda x, y: F.binary_cross_entropy_with_logits(
            x, y.sign() / 4, None, None, None, "none"
        ),
    }
    numbers = [0, 1e-20, 1e-9, 1e-4, 0.1, 0.5, 1, 2.5, 7, 21, 89, 150, 151, 1e10, inf, nan]
    sweep(functions, (torch.rand(5), torch.rand(5)), [["n"], ["n"]], [all_pairs(numbers)], 1e-37)


def test_arithmetic_on_integers_and_sizes(sweep):
    functions = {
        "floor": lambda x, y: torch.div(x, y, rounding_mode="floor"),
        "trunc": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
        "remainder": lambda x, y: x % y,
        "cumsum": lambda x, y: x.int().cumsum(0),
        "rounded_up": lambda x, y: x * -(-x.shape[0] // 4),
        "arange": lambda x, y: torch.arange(0, 0.3, 0.1) * x[0],
        "hamming": lambda x, y: torch.hamming_window(8) * x[0],
        "places": lambda x, y: torch.where(x > 0)[0],
        "roll": lambda x, y: x.roll(7),
        "repeats": lambda x, y: x[:2].repeat_interleave(x.shape[0] % 3 + 1),
        "add_twice": lambda x, y: torch.zeros(3).long().index_add(0, y % 3, x),
        "put_twice": lambda x, y: torch.zeros(3).long().index_put((y % 3,), x, accumulate=True),
        "mean": lambda x, y: torch.ones(3).scatter_reduce(0, y % 3, x.sign().float(), "mean"),
    }
    newer = {
        "tenths": lambda x, y: x * math.floor(x.shape[0] * 0.7),
        "bytes": lambda x, y: (x.to(torch.uint8) << 1).long() + (x >> 2),
        "widened": lambda x, y: (x % 5).mean(0, dtype=torch.float32),
        "thirds": lambda x, y: x * math.ceil(x.shape[0] / 0.3),
    }
    x, y = all_pairs([1, 2, 3, 7, 2**24 + 1, 2**31 - 1, 2**40 + 3])
    calls = [(x[:n], y[:n]) for n in (1, 5, 30, 90, len(x))]
    sweep(functions, (x[:4], y[:4]), [["n"], ["n"]], calls, export_only=newer)


def test_resampling(sweep):
    def resized(**options):
        return lambda x: F.interpolate(x, **options)

    def corner(x):
        return x.narrow(2, 0, 2).narrow(3, 0, 2)

    grid = torch.arange(-16, 16).reshape(1, 4, 4, 2) / 4
    functions = {
        "nearest": resized(size=(46, 22)),
        "nearest_scaled": resized(scale_factor=(1.05, 2.1)),
        "doubled": resized(scale_factor=2),
        "exact": resized(size=(82, 82), mode="nearest-exact"),
        "linear": resized(scale_factor=0.7, mode="bilinear"),
        "corners": resized(size=(1, 9), mode="bilinear", align_corners=True),
        "cubic": resized(scale_factor=1.05, mode="bicubic"),
        "antialiased": resized(scale_factor=0.7, mode="bicubic", antialias=True),
        "area": resized(size=(3, 7), mode="area"),
        "adaptive": lambda x: F.adaptive_max_pool2d(x, (3, 5), return_indices=True)[1],
        "ceiled": lambda x: F.max_pool2d(F.avg_pool2d(x, 2, 3, 1, True), 2, 2, 1, ceil_mode=True),
        "divisor": lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, divisor_override=5),
        "ties": lambda x: F.grid_sample(corner(x), grid, "nearest", "reflection", False),
        "affine": lambda x: F.affine_grid(
            x[0].narrow(1, 0, 2).narrow(2, 0, 3), [1, 1, 1, 3], False
        ),
    }
    calls = [[torch.randn(1, 1, *size)] for size in [(4, 4), (14, 26), (90, 170), (300, 50)]]
    sweep(functions, torch.randn(1, 1, 32, 48), [{2: "h", 3: "w"}], calls, 1e-4)


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_reductions_and_attention(sweep):
    def attend(x, **options):
        heads = x.nan_to_num(1, 1, 1).clamp(-2, 2)[None, None]
        return F.scaled_dot_product_attention(heads, heads, heads, **options)

    def far(x):
        return x.nan_to_num(1, 1, 1)[:, 0] > 0.5

    functions = {
        "logcumsumexp": lambda x: x.logcumsumexp(1),
        "diagonal": lambda x: x.diagonal(1),
        "ignored": lambda x: torch.addmv(x[:, 0] * nan, x, torch.ones(5), beta=0),
        "norm": lambda x: torch.linalg.vector_norm(x[:1], 3, keepdim=True),
        "cosine": lambda x: F.cosine_similarity(x * 1e-6, x.flip(1) * 1e-6),
        "pairwise": lambda x: F.pairwise_distance(x, x, eps=0.1),
        "cdist": lambda x: torch.cdist(x, x.flip(1), 1),
        "too_few": lambda x: x.var(0, correction=2.5),
        "spread": lambda x: torch.stack(torch.std_mean(x, (0, -1), False, True)),
        "overall": lambda x: x[:1].var(False) + x[:1].std(),
        "any": lambda x: x.any(1),
        "logdet": lambda x: torch.logdet(torch.eye(5) * 1e10 * (x[0].abs() + 1)),
        "unseeing": lambda x: attend(x, attn_mask=far(x)[:, None] & far(x)),
        "causal": lambda x: attend(x, is_causal=True),
    }
    labels = torch.tensor([2])
    smoothed = {"smoothed": lambda x: F.cross_entropy(x[:1], labels, label_smoothing=1e-3)}
    x = torch.randn(6, 5)
    x[1], x[2], x[3, 1], x[4, 0], x[5] = torch.arange(5) * 90 - 200, -inf, nan, inf, 0
    sweep(functions, torch.rand(3, 5), [["n"]], [[x], [x[:1]]], 1e-6, export_only=smoothed)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_numbers_beside_16_bit_floats_are_not_rounded(sweep, dtype):
    functions = {
        "quotient": lambda x: x / 1e5,
        "product": lambda x: x * 1e-8,
        "small_product": lambda x: x.clamp(max=0.5) * 1e5,
        "by_a_size": lambda x: x / x.shape[0],
        "by_a_sum": lambda x: x / x.float().abs().sum(),
        "power": lambda x: x ** (1 / 3),
        "addcmul": lambda x: torch.addcmul(x * 0, x, x, value=1e-8),
        "softplus": lambda x: F.softplus(x, 1e5),
        "variance": lambda x: (x / 128).var(),
        "normalized": lambda x: F.layer_norm(torch.stack([x, -x / 2], 1), [2]),
        "compared": lambda x: x == 0.1,
        "cast": lambda x: (x.float() * 1.001).to(dtype).float(),
    }
    x = torch.tensor([0.1, 9000, 20000, 60000], dtype=dtype)
    sweep(functions, x, [["n"]], [[x], [x.repeat(20000)]], 1e-7)


def test_16_bit_intermediates_keep_their_range():
    class Norm(torch.nn.Module):
        def forward(self, x):
            return x / (x.pow(2).mean(1, keepdim=True) + 1e-8).sqrt()

    x = torch.tensor([[300, -400], [0, 0], [1e-4, 1e-4]]).half()
    (got,) = supple.VM(supple.from_torch(Norm(), torch.ones(2, 2).half(), [["n"]])).run([x])
    np.testing.assert_allclose(got, Norm()(x.float()), 1e-3)


def test_as_strided_reads_the_memory(sweep):
    def windows(x):
        return x.as_strided((2, 3), (1, 2))

    newer = {"transposed": lambda x: windows(x.t()), "shifted": lambda x: x.as_strided([2], [1], 3)}
    calls = [[torch.randn(n, 3)] for n in (2, 9)]
    sweep({"plain": windows}, torch.randn(4, 3), [["n"]], calls, export_only=newer)


@pytest.mark.parametrize(
    "function", [lambda x: x[::2].as_strided([2], [1]), lambda x: x[1:].as_strided([2], [1], 0)]
)
def test_as_strided_of_a_part_is_refused(sweep, function):
    with pytest.raises(supple.Error, match="as_strided can be converted only"):
        sweep({"part": lambda x: function(x > -9)}, torch.ones(6), {}, [])


class Scripted(torch.nn.Module):
    def forward(self, x):
        n = x.shape[2]
        return (
            F.interpolate(x, scale_factor=0.7, mode="linear"),
            F.logsigmoid(x * 200),
            x[..., : int(n * 0.7)] * math.floor(n / 0.3) * n**-1,
            torch.linspace(0, 1, n - 1) * torch.hann_window(n - 1),
        )


def test_a_script_computes_with_pythons_numbers():
    from supple._torch import torchscript

    script = torchscript.function("script")(Scripted())
    vm = supple.VM(supple.from_torch(script, torch.randn(1, 1, 9), [{2: "n"}]))
    for n in (2, 30, 90, 360):
        x = torch.randn(1, 1, n, generator=torch.Generator().manual_seed(n))
        for got, wanted in zip(vm.run([x]), Scripted()(x), strict=True):
            np.testing.assert_allclose(got, wanted.numpy(), 1e-4, 1e-6, strict=True)
