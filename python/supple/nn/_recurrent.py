"""The recurrent layers and their cells. They take PyTorch's `dropout`, which has no effect."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from supple._runtime import Error
from supple.nn._standard import Standard

if TYPE_CHECKING:
    from supple._compiler.ir import Operand, Value


def _given(*inputs: Operand | None) -> list[Operand]:
    return [each for each in inputs if each is not None]


def _pair(states: tuple[Value, Value] | None) -> tuple[Value, ...]:
    if states is None:
        return ()
    if not isinstance(states, tuple | list) or len(states) != 2:
        raise Error(f"hx must be the pair (h, c), not {states!r}")
    return tuple(states)


class LSTM(Standard):
    """Takes (time, batch, features), or with `batch_first` (batch, time, features)."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
    ) -> None:
        super().__init__(
            input_size=input_size,
            hidden_size=hidden_size,
            num_layers=num_layers,
            bias=bias,
            batch_first=batch_first,
            bidirectional=bidirectional,
            proj_size=proj_size,
        )

    def forward(  # type: ignore[override]
        self, input: Value, hx: tuple[Value, Value] | None = None, lengths: Operand | None = None
    ) -> tuple[Value, tuple[Value, Value]]:
        """Gives every step's output, and the last h and c.

        Args:
            input: The sequence.
            hx: The initial h and c, each (layers * directions, batch, size). The default is zeros.
            lengths: An integer for each row. As in a packed sequence, the row ends there, and its
                later outputs are zeros.
        """
        output, h, c = self._layer.run(input, *_pair(hx), *_given(lengths))
        return output, (h, c)


class GRU(Standard):
    """Gated recurrent units, for sequences that are laid out as an LSTM's."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        super().__init__(
            input_size=input_size,
            hidden_size=hidden_size,
            num_layers=num_layers,
            bias=bias,
            batch_first=batch_first,
            bidirectional=bidirectional,
        )

    def forward(  # type: ignore[override]
        self, input: Value, hx: Value | None = None, lengths: Operand | None = None
    ) -> tuple[Value, Value]:
        """As an LSTM's, but its state is h alone."""
        output, h = self._layer.run(input, *_given(hx, lengths))
        return output, h


class RNN(Standard):
    """An Elman network, for sequences that are laid out as an LSTM's."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: Literal["tanh", "relu"] = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        super().__init__(
            input_size=input_size,
            hidden_size=hidden_size,
            num_layers=num_layers,
            nonlinearity=nonlinearity,
            bias=bias,
            batch_first=batch_first,
            bidirectional=bidirectional,
        )

    def forward(  # type: ignore[override]
        self, input: Value, hx: Value | None = None, lengths: Operand | None = None
    ) -> tuple[Value, Value]:
        """As an LSTM's, but its state is h alone."""
        output, h = self._layer.run(input, *_given(hx, lengths))
        return output, h


class LSTMCell(Standard):
    """One step of an LSTM, for (batch, input_size)."""

    _optional = ("bias_ih", "bias_hh")

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(input_size=input_size, hidden_size=hidden_size, bias=bias)

    def forward(  # type: ignore[override]
        self, input: Value, hx: tuple[Value, Value] | None = None
    ) -> tuple[Value, Value]:
        """Gives the next h and c. The default for `hx` is zeros."""
        h, c = self._layer.run(input, *_pair(hx))
        return h, c


class GRUCell(Standard):
    """One step of a GRU, for (batch, input_size)."""

    _optional = ("bias_ih", "bias_hh")

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(input_size=input_size, hidden_size=hidden_size, bias=bias)

    def forward(self, input: Value, hx: Value | None = None) -> Value:
        """Gives the next h. The default for `hx` is zeros."""
        return self._layer.run(input, *_given(hx))[0]


class RNNCell(Standard):
    """One step of an RNN, for (batch, input_size)."""

    _optional = ("bias_ih", "bias_hh")

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Literal["tanh", "relu"] = "tanh",
    ) -> None:
        super().__init__(
            input_size=input_size, hidden_size=hidden_size, bias=bias, nonlinearity=nonlinearity
        )

    def forward(self, input: Value, hx: Value | None = None) -> Value:
        """Gives the next h. The default for `hx` is zeros."""
        return self._layer.run(input, *_given(hx))[0]
