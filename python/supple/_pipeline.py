"""The compiler's passes, as a value to edit."""

from collections.abc import Callable, Iterator

from supple import _fork

TextPass = Callable[[str], str | None]


class Pipeline:
    """The standard passes, with those of the plugins loaded so far. `compile` takes it.

    A new pass is the name of a standard one, or a name and a function. That function takes text IR,
    in which large constants are only named, and returns other text, or None to change nothing.
    A pass may occur several times. A name that none has raises `Error`.
    """

    def __init__(self) -> None:
        with _fork.importing:
            from supple import _compiler

        self._native = _compiler.Pipeline.standard()
        # The native passes only borrow these.
        self._functions: list[TextPass] = []

    def __iter__(self) -> Iterator[str]:
        """The passes' names, in order."""
        return iter(self._native.names())

    def __repr__(self) -> str:
        return f"<supple.Pipeline: {', '.join(self)}>"

    def __copy__(self) -> "Pipeline":
        twin = Pipeline()
        twin._native, twin._functions = self._native.copy(), list(self._functions)
        return twin

    def __deepcopy__(self, memo: object) -> "Pipeline":
        return self.__copy__()

    def insert_before(self, place: str, name: str, run: TextPass | None = None) -> "Pipeline":
        """Adds a pass before the first that is called `place`, and returns this pipeline."""
        return self._add("before", place, name, run)

    def insert_after(self, place: str, name: str, run: TextPass | None = None) -> "Pipeline":
        """Adds a pass after the first that is called `place`, and returns this pipeline."""
        return self._add("after", place, name, run)

    def replace(self, place: str, name: str, run: TextPass | None = None) -> "Pipeline":
        """Runs a pass instead of each that is called `place`, and returns this pipeline."""
        return self._add("instead", place, name, run)

    def remove(self, name: str) -> "Pipeline":
        """Drops each pass of that name, unless it is required, and returns this pipeline."""
        self._native.remove(name)
        return self

    def _add(self, how: str, place: str, name: str, run: TextPass | None) -> "Pipeline":
        if not isinstance(name, str) or not (run is None or callable(run)):
            raise TypeError("a pass is a name, or a name and a function")
        if run is not None:
            self._functions.append(run)
        self._native.add(how, place, name, run)
        return self
