"""The tuple of a tensor's sizes."""

from typing import Any

from supple._compiler.ir import Dim


class Shape(tuple[Dim | int, ...]):
    """Two shapes are equal if their sizes are the same expressions, which can always be told."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple):
            return NotImplemented
        return len(self) == len(other) and all(map(_are_same, self, other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return super().__hash__()

    def __getitem__(self, index: Any) -> Any:  # noqa: ANN401
        part = super().__getitem__(index)
        return Shape(part) if isinstance(index, slice) else part


def _are_same(a: object, b: object) -> bool:
    if isinstance(a, Dim) and isinstance(b, Dim):
        return isinstance(difference := a - b, int) and difference == 0
    return not isinstance(a, Dim) and not isinstance(b, Dim) and a == b
