"""The compiler's passes, as a value to edit."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from supple import _fork

if TYPE_CHECKING:
    from supple.ir import Pass

TextPass = Callable[[str], str | None]


class Pipeline:
    """An editable list of compiler passes, for `compile(pipeline=...)`.

    A new pipeline holds the standard passes, including those of the plugins loaded so far. The same
    pass may occur several times. Each method that edits the pipeline returns it, so that calls can
    be combined, and raises `Error` if it is given the name of a pass that does not exist.

    A pass written in Python is an `ir.Pass`, as `ir.rewrite` makes. It may also be a plain function
    (a `TextPass`) that takes the model as text IR, and returns new text, or None to change nothing.
    Large constants appear in the text by name only.

    Args:
        passes: Just these passes, as for `ir.optimize`: standard ones by name, and `ir.Pass`es.
    """

    def __init__(self, passes: Iterable[str | Pass] | None = None) -> None:
        with _fork.importing:
            from supple import _compiler

        self._native = _compiler.Pipeline.standard() if passes is None else _compiler.Pipeline()
        # The native passes only borrow these.
        self._functions: list[Pass | TextPass] = []
        for each in [passes] if isinstance(passes, str) or callable(passes) else passes or ():
            if isinstance(each, str):
                self._add("last", "", each, None)
            else:
                self._add("last", "", getattr(each, "__name__", "unnamed"), each)

    def __iter__(self) -> Iterator[str]:
        """Iterates over the names of the passes, in order."""
        return iter(self._native.names())

    def __repr__(self) -> str:
        return f"<supple.Pipeline: {', '.join(self)}>"

    def __copy__(self) -> Pipeline:
        twin = Pipeline()
        twin._native, twin._functions = self._native.copy(), list(self._functions)
        return twin

    def __deepcopy__(self, memo: object) -> Pipeline:
        return self.__copy__()

    def insert_before(self, place: str, name: str, run: Pass | TextPass | None = None) -> Pipeline:
        """Inserts a pass before the first occurrence of another.

        Args:
            place: The name of a pass in this pipeline.
            name: The name of the new pass.
            run: The new pass. Without it, `name` must be the name of a standard pass.
        """
        return self._add("before", place, name, run)

    def insert_after(self, place: str, name: str, run: Pass | TextPass | None = None) -> Pipeline:
        """Inserts a pass after the first occurrence of another.

        Args:
            place: The name of a pass in this pipeline.
            name: The name of the new pass.
            run: The new pass. Without it, `name` must be the name of a standard pass.
        """
        return self._add("after", place, name, run)

    def replace(self, place: str, name: str, run: Pass | TextPass | None = None) -> Pipeline:
        """Replaces every occurrence of a pass, which may be a required one.

        Args:
            place: The name of the pass to replace.
            name: The name of the new pass.
            run: The new pass. Without it, `name` must be the name of a standard pass.
        """
        return self._add("instead", place, name, run)

    def remove(self, name: str) -> Pipeline:
        """Removes every occurrence of an optional pass.

        Args:
            name: The name of the pass to remove.

        Raises:
            Error: The pass is required.
        """
        self._native.remove(name)
        return self

    def until(self, name: str) -> Pipeline:
        """A copy that ends with the first occurrence of a pass, for `ir.optimize`.

        Args:
            name: The name of its last pass.
        """
        start = copy.copy(self)
        start._native = self._native.until(name)
        return start

    def _add(self, how: str, place: str, name: str, run: Pass | TextPass | None) -> Pipeline:
        if not isinstance(name, str) or not (run is None or callable(run)):
            raise TypeError("a pass is a name, or a name and a function")
        if run is not None:
            self._functions.append(run)
        self._native.add(how, place, name, run)
        return self
