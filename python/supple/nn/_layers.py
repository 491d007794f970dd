"""The layers with one input and one output."""

from collections.abc import Sequence

from supple.nn._standard import Standard

# One number for all axes, or one for each.
Sizes = int | Sequence[int]


class Linear(Standard):
    """Maps (..., in_features) to (..., out_features), with "weight" and "bias"."""

    _optional = ("bias",)

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__(in_features=in_features, out_features=out_features, bias=bias)


class Embedding(Standard):
    """Integers to the rows of "weight". An index that is negative or too large is an error."""

    def __init__(self, num_embeddings: int, embedding_dim: int) -> None:
        super().__init__(num_embeddings=num_embeddings, embedding_dim=embedding_dim)


class Flatten(Standard):
    """Merges the axes from `start_dim` to `end_dim`, both included."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__(start_dim=start_dim, end_dim=end_dim)


class LayerNorm(Standard):
    """Normalizes over the last axes, which have the sizes `normalized_shape`."""

    _optional = ("weight", "bias")

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__(
            normalized_shape=normalized_shape,
            eps=eps,
            elementwise_affine=elementwise_affine,
            bias=bias,
        )


class RMSNorm(Standard):
    """Divides by the root of the mean square over the last axes.

    Without `eps`, it adds the machine epsilon of f32, or of f64 for such an input.
    """

    _optional = ("weight",)

    def __init__(
        self, normalized_shape: Sizes, eps: float | None = None, elementwise_affine: bool = True
    ) -> None:
        super().__init__(
            normalized_shape=normalized_shape, eps=eps, elementwise_affine=elementwise_affine
        )


class GroupNorm(Standard):
    """Normalizes each group of channels of (batch, channels, ...)."""

    _optional = ("weight", "bias")

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True
    ) -> None:
        super().__init__(num_groups=num_groups, num_channels=num_channels, eps=eps, affine=affine)


class _BatchNorm(Standard):
    _optional = ("weight", "bias")

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
    ) -> None:
        super().__init__(num_features=num_features, eps=eps, affine=affine)


class BatchNorm1d(_BatchNorm):
    """Normalizes axis 1 by "running_mean" and "running_var". `momentum` has no effect."""


class BatchNorm2d(_BatchNorm):
    """The same, for images."""


class _Conv(Standard):
    _optional = ("bias",)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(
            in_channels=in_channels,
            out_channels=out_channels,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            groups=groups,
            bias=bias,
        )


class Conv1d(_Conv):
    """A convolution of (batch, channels, length), which pads with zeros."""


class Conv2d(_Conv):
    """A convolution of (batch, channels, height, width), which pads with zeros."""


class _ConvTranspose(Standard):
    _optional = ("bias",)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
    ) -> None:
        super().__init__(
            in_channels=in_channels,
            out_channels=out_channels,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            output_padding=output_padding,
            groups=groups,
            bias=bias,
            dilation=dilation,
        )


class ConvTranspose1d(_ConvTranspose):
    """A transposed convolution of (batch, channels, length)."""


class ConvTranspose2d(_ConvTranspose):
    """A transposed convolution of (batch, channels, height, width)."""


class _MaxPool(Standard):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            ceil_mode=ceil_mode,
        )


class MaxPool1d(_MaxPool):
    """The maximum of each window of (batch, channels, length)."""


class MaxPool2d(_MaxPool):
    """The maximum of each window of (batch, channels, height, width)."""


class _AvgPool(Standard):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
        )


class AvgPool1d(_AvgPool):
    """The mean of each window of (batch, channels, length)."""


class AvgPool2d(_AvgPool):
    """The mean of each window of (batch, channels, height, width)."""


class _AdaptiveAvgPool(Standard):
    def __init__(self, output_size: Sizes) -> None:
        super().__init__(output_size=output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Averages (batch, channels, length) down to `output_size`."""


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Averages (batch, channels, height, width) down to `output_size`."""
