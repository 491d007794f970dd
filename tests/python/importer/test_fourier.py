"""DFT and STFT against NumPy in float64."""

import numpy as np
import pytest

import supple
from models import normal
from operator_cases import build, each
from simulator import on_simulator

# Around the change from a matrix to passes, with each radix, powers of two and primes.
LENGTHS = [1, 2, 3, 20, 128, 129, 131, 256, 400, 512, 1024, 1031, 2048]


def compiled(inputs, body, target="cpu", **weights):
    model = build(inputs, body, **weights)
    return supple.VM(supple.compile(model.SerializeToString(), target=target))


def as_complex(x):
    x = x.astype(np.float64)
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def assert_equals(got, expected):
    """To within the rounding of each result to its own type."""
    assert got.shape[:-1] == expected.shape
    rounding = np.finfo(got.dtype).eps
    noise = 1e-14 * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(as_complex(got), expected, rtol=rounding, atol=noise)


def assert_is_plus_zero(x):
    assert not x.any()
    assert not np.signbit(x).any()


def check_all_kinds(axis_size, calls, target="cpu"):
    """Each call is the length of the signal and that of the transform, along a middle axis."""
    kinds = ["DFT(c, n)", "DFT<inverse=1>(c, n)", "DFT<onesided=1>(r, n)"]
    body = each(*kinds, "DFT<inverse=1, onesided=1>(c, n)")
    inputs = f"double[b,{axis_size},3,2] c, double[b,{axis_size},3,1] r"
    if len(calls) == 1:
        vm = compiled(inputs, body, target, n=calls[0][1])
    else:
        vm = compiled(inputs + ", int64 n", body, target)
    for size, n in calls:
        c = normal(2, size, 3, 2, seed=n).astype(np.float64)
        r = c[..., :1].copy()
        got = vm.run([c, r] if len(calls) == 1 else [c, r, np.array(n)])
        functions = [np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft]
        for y, function, x in zip(got, functions, [c, c, r, c], strict=True):
            assert_equals(y, function(as_complex(x), n, axis=1))


def test_lengths_that_only_the_call_shows():
    cut_or_padded = [(300, 7), (5, 16), (300, 150), (100, 201)]
    check_all_kinds("m", [(n, n) for n in LENGTHS] + cut_or_padded)


@pytest.mark.parametrize(("size", "n"), [(20, 20), (300, 2 * 3 * 4 * 7), (100, 134), (5000, 4800)])
def test_fixed_lengths(size, n):
    check_all_kinds(size, [(size, n)])


@on_simulator
def test_on_a_gpu():
    vm = compiled("float[b,m,2] x", "y = DFT(x)", "cuda")
    for n in (20, 131, 300):
        x = normal(2, n, 2)
        assert_equals(vm.run([x])[0], np.fft.fft(as_complex(x)))
    vm = compiled("float[b,200,1] x", "y = DFT<onesided=1>(x)", "cuda")
    x = normal(3, 200, 1)
    assert_equals(vm.run([x])[0], np.fft.rfft(as_complex(x)))


def test_a_symbolic_length_is_proved_safe():
    model = build("float[b,n,2] x", each("DFT(x)")).SerializeToString()
    proof = supple.compile(model, prove=True).proof
    assert proof.proved > 0
    assert not proof.unknown


def test_a_long_prime_length_is_accurate_in_linear_memory():
    vm, x = compiled("float[b,m,1] x", "y = DFT(x)"), normal(1, 100_003, 1)
    assert_equals(vm.run([x])[0], np.fft.fft(as_complex(x)))
    assert vm.memory_usage()["needed_bytes"] < 400 * x.size
    assert vm.run([x[:0]])[0].shape == (0, 100_003, 2)


def test_exact_zeros_have_the_phase_zero():
    vm = compiled("float[b,m,p] x", each("DFT(x)", "DFT<inverse=1>(x)"))
    for n in LENGTHS:
        real = normal(8, n, 1)
        real[0] = -0.0
        for x in (real, np.concatenate([real, np.zeros_like(real)], -1)):
            for y in vm.run([x]):
                assert_is_plus_zero(y[0])
                assert_is_plus_zero(y[:, [0] if n % 2 else [0, n // 2], 1])


@pytest.mark.parametrize("length", [20, 400, 2 * 67])
def test_frames_of_a_real_signal(length):
    window, x = normal(length, seed=1), normal(2, 1000, 1)
    x[1, 500] = np.nan
    vm = compiled("float[b,t,1] x", "y = STFT(x, hop, window)", hop=7, window=window)
    (y,) = vm.run([x])
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, 1)[:, ::7] * window
    is_spoilt = np.isnan(frames).any(-1)
    assert np.isnan(y[is_spoilt][..., 0]).all()
    assert_equals(y[~is_spoilt], np.fft.rfft(frames[~is_spoilt]))
    assert_is_plus_zero(y[~is_spoilt][:, [0, -1], 1])


def test_a_symmetric_frame_has_a_real_spectrum():
    half = normal(11)
    window = np.concatenate([half, half[-2:0:-1]])
    vm = compiled("float[b,t,1] x", "y = STFT(x, hop, window)", hop=5, window=window)
    assert_is_plus_zero(vm.run([np.full((1, 40, 1), -0.03, np.float32)])[0][..., 1])
