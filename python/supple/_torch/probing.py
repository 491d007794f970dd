"""Runs the model in PyTorch, to learn which sizes it takes and what it gives there."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from supple._runtime import Error
from supple._torch.axes import Axes, Sizes, size_of
from supple._torch.flat_model import FlatModel

# A sample may have no longer axis, and no more elements, unless the example does.
LONGEST_AXIS = 2100
MOST_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class Sample:
    sizes: Sizes
    inputs: list[torch.Tensor]
    results: dict[str, torch.Tensor]
    # The symbol whose size it is about; None for the example.
    symbol: str | None = None


class Prober:
    def __init__(self, model: FlatModel, axes: Axes) -> None:
        self._model = model
        self._axes = axes
        self.last_refusal = ""

    def run(self, sizes: Sizes, symbol: str | None = None) -> Sample | None:
        """None if the model refuses those sizes."""
        if not self._axes.allows(sizes):
            return None
        inputs = self._axes.resized(sizes)
        try:
            return Sample(sizes, inputs, self._model.named_results(inputs), symbol)
        except Error:
            raise
        except Exception as error:
            self.last_refusal = f"{type(error).__name__}: {error}".strip()
            return None

    def move(self, base: Sizes, symbol: str, choices: Sequence[int]) -> Sample | None:
        """A sample at the first of those sizes that the model takes."""
        samples = (self.run(sizes, symbol) for sizes in _moves(base, symbol, choices))
        return next((sample for sample in samples if sample is not None), None)

    def drop_optional_axes_that_are_fixed(self) -> None:
        for symbol in self._axes.optional:
            sizes = self._axes.example_sizes()
            if not self.move(sizes, symbol, [sizes[symbol] + 1, 2 * sizes[symbol]]):
                self._axes.names = {p: n for p, n in self._axes.names.items() if n != symbol}

    def enlarge(self, sizes: Sizes) -> Sizes:
        """Exporters fix an axis of size 0 or 1, and may take equal sizes for one symbol."""
        for symbol in sizes:
            others = {size for name, size in sizes.items() if name != symbol}
            if sizes[symbol] > 1 and sizes[symbol] not in others:
                continue
            larger = [size for size in range(max(sizes[symbol], 1) + 1, 4096) if size not in others]
            if sample := self.move(sizes, symbol, larger[:2]):
                sizes = sample.sizes
            elif sizes[symbol] <= 1:
                raise self._never_varies(symbol)
        return sizes

    def samples_around(self, base: Sizes) -> list[Sample]:
        """For each symbol: the least size, a neighbour of the base's, and a larger one."""
        samples = []
        for symbol, size in base.items():
            multiples = [size + step for step in (2, 4, 8, 16, 32, 64)]
            large = [2 * size + 9, 2 * size] if size <= 64 else [size + 32, size + 64]
            wanted = [[1], [size + 1, size - 1, *multiples], [*large, size // 2]]
            if self._axes.is_cache_length(symbol):
                wanted.append([0])
            found = [self.move(base, symbol, choices) for choices in wanted]
            if not any(found):
                raise self._never_varies(symbol)
            samples += [sample for sample in found if sample is not None]
        return samples

    def large_samples(self, base: Sizes) -> list[Sample]:
        """A loop in long steps shows only at a size beyond those."""
        samples = []
        for symbol, size in base.items():
            choices = [max(least, 3 * size) for least in (1100, 300)]
            affordable = [n for n in choices if self.can_afford(base | {symbol: n}, base)]
            samples.append(self.move(base, symbol, affordable))
        return [sample for sample in samples if sample is not None]

    def can_afford(self, sizes: Sizes, base: Sizes) -> bool:
        def elements(at: Sizes) -> int:
            shapes = map(self._axes.shape_of, range(len(self._axes.inputs)))
            return sum(math.prod(size_of(size, at) for size in shape) for shape in shapes)

        # All sizes together also bound the work on small inputs, such as token ids.
        return (
            all(sizes[name] <= max(LONGEST_AXIS, 4 * base[name]) for name in base)
            and elements(sizes) <= max(MOST_ELEMENTS, 8 * elements(base))
            and math.prod(sizes.values()) <= max(LONGEST_AXIS * 32, 8 * math.prod(base.values()))
        )

    def _never_varies(self, symbol: str) -> Error:
        return Error(
            f"PyTorch runs the model at no other size of {self._axes.describe_symbol(symbol)}\n"
            f"note: {self.last_refusal or 'its range allows none'}\n"
            "note: in dynamic_shapes, give axes that must be equal the same name"
        )


def _moves(base: Sizes, symbol: str, choices: Sequence[int]) -> Iterator[Sizes]:
    """The symbol alone, and then with each other one in step, as a mask's length may have to be."""
    choices = [size for size in choices if size != base[symbol]]
    for size in choices:
        yield base | {symbol: size}
    for size in choices[:2]:
        for other in base:
            if other != symbol and (moved := base[other] + size - base[symbol]) > 0:
                yield base | {symbol: size, other: moved}
