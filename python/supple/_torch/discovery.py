"""Finds the axes that vary, where the user has not said."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator

from supple._runtime import Error
from supple._torch.axes import Axes, Place, default_name
from supple._torch.flat_model import FlatModel
from supple._torch.probing import Prober

# Finding out which of several equal axes belong together takes a call for each subset.
MOST_EQUAL_AXES = 7
ADVICE = 'note: give dynamic_shapes, as in {"x": {0: "batch"}}, or {} if no axis varies'

# The name of an input or a cache, the number of one of its axes, and that axis's size.
Axis = tuple[str, int, int]


def guesses_at_axes(model: FlatModel) -> list[Axes]:
    """From the most general: a model may tolerate sizes that its export doesn't."""
    inputs = model.arguments.inputs
    free = _discover(model)

    def size_at(place: Place) -> int:
        return int(inputs[place[0]].example.shape[place[1]])

    tied = _tie(free, lambda place: (size_at(place), place[1]))
    # An encoder's output and its cache have the same length along different axes.
    all_tied = _tie(tied, lambda place: size_at(place) if size_at(place) > 1 else place)
    batches = {name for (_, axis), name in tied.items() if axis == 0}
    batch_only = {place: name for place, name in tied.items() if name in batches}
    guesses = [free]
    for each in (tied, all_tied, batch_only):
        if each and each not in guesses:
            guesses.append(each)
    return [Axes(inputs, each) for each in guesses]


def _tie(names: dict[Place, str], kind: Callable[[Place], Hashable]) -> dict[Place, str]:
    """Gives the axes of a kind one name."""
    tied: dict[Place, str] = {}
    by_kind: dict[Hashable, str] = {}
    for place, name in names.items():
        own = next((tied[other] for other in tied if names[other] == name), name)
        tied[place] = by_kind.setdefault(kind(place), own)
    return tied


def _discover(model: FlatModel) -> dict[Place, str]:
    """The axes along which the model runs at another size, alone or together with equal ones."""
    inputs = model.arguments.inputs
    # An axis of a cache is one axis, however many layers have it.
    places: dict[Axis, list[Place]] = {}
    for position, each in enumerate(inputs):
        for axis, size in enumerate(each.example.shape):
            places.setdefault((each.group, axis, size), []).append((position, axis))
    by_size: dict[int, list[Axis]] = {}
    for each_axis in places:
        by_size.setdefault(each_axis[2], []).append(each_axis)
    if any(len(equal) > MOST_EQUAL_AXES for equal in by_size.values()):
        raise Error(f"the inputs are too many to find out which axes vary\n{ADVICE}")

    def named(axes: Iterable[Axis], name: str) -> dict[Place, str]:
        return {place: name for each in axes for place in places[each]}

    def runs(sizes: dict[Axis, int]) -> bool:
        names = {place: f"_{size}" for each, size in sizes.items() for place in places[each]}
        by_name = {f"_{size}": size for size in sizes.values()}
        return Prober(model, Axes(inputs, names)).run(by_name) is not None

    found: dict[Place, str] = {}
    for size, equal in by_size.items():
        first, second = 2 * max(size, 1), 3 * max(size, 1)
        subsets = reversed(list(_subsets(equal)))
        free = next((list(s) for s in subsets if runs(dict.fromkeys(s, first))), [])
        # From there on no size is 1, so an axis can't seem independent by broadcasting.
        base = dict.fromkeys(free, first)
        while free:
            parts = (s for s in _subsets(free) if runs(base | dict.fromkeys(s, second)))
            group = next(parts, tuple(free))
            found |= named(group, default_name(inputs, places[group[0]][0]))
            free = [each for each in free if each not in group]
    if any(each.is_cached for each in inputs) and not any(
        inputs[position].is_cached and axis > 0 for position, axis in found
    ):
        raise Error(f"the cache's length varies only with another input's, if at all\n{ADVICE}")
    return dict(sorted(found.items()))


def _subsets(axes: list[Axis]) -> Iterator[tuple[Axis, ...]]:
    for count in range(1, len(axes) + 1):
        yield from itertools.combinations(axes, count)
