"""The activations. They take PyTorch's `inplace`, which has no effect."""

from typing import Literal

from supple.nn._standard import Standard


class ReLU(Standard):
    """`maximum(x, 0)`"""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()


class ReLU6(Standard):
    """`clamp(x, 0, 6)`"""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()


class LeakyReLU(Standard):
    """`where(x < 0, x * negative_slope, x)`"""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(negative_slope=negative_slope)


class ELU(Standard):
    """`where(x < 0, alpha * (exp(x) - 1), x)`"""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha=alpha)


class GELU(Standard):
    """`x * (1 + erf(x / sqrt(2))) / 2`, or its approximation by tanh."""

    def __init__(self, approximate: Literal["none", "tanh"] = "none") -> None:
        super().__init__(approximate=approximate)


class SiLU(Standard):
    """`x * sigmoid(x)`"""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()


class Mish(Standard):
    """`x * tanh(softplus(x))`"""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()


class Softplus(Standard):
    """`log(1 + exp(x))`"""

    def __init__(self) -> None:
        super().__init__()


class Hardsigmoid(Standard):
    """`clamp(x / 6 + 0.5, 0, 1)`"""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()


class Hardswish(Standard):
    """`x * clamp(x / 6 + 0.5, 0, 1)`"""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()


class Tanh(Standard):
    """`tanh(x)`"""

    def __init__(self) -> None:
        super().__init__()


class Sigmoid(Standard):
    """`1 / (1 + exp(-x))`"""

    def __init__(self) -> None:
        super().__init__()


class Softmax(Standard):
    """The softmax along an axis."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim=dim)


class LogSoftmax(Standard):
    """The logarithm of the softmax along an axis."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim=dim)


class Identity(Standard):
    """Gives its input."""

    def __init__(self) -> None:
        super().__init__()


class Dropout(Standard):
    """Gives its input, as in inference. It keeps a Sequential's layers at PyTorch's numbers."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
