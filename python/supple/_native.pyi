import os
from collections.abc import Mapping
from typing import Any, final

from numpy.typing import ArrayLike, NDArray

class Error(Exception): ...

@final
class Executable:
    def save(self, path: str | os.PathLike[str]) -> None: ...

@final
class VM:
    def __init__(self, executable: Executable, threads: int = 0) -> None: ...
    def run(
        self, inputs: Mapping[str, ArrayLike] | list[Any] | tuple[ArrayLike, ...]
    ) -> list[NDArray[Any]]: ...
    @property
    def threads(self) -> int: ...

def load(path: str | os.PathLike[str]) -> Executable: ...
def compile(
    model: str | bytes,
    shapes: dict[str, list[str]],
    constants: dict[str, ArrayLike],
    cpu: str,
    warnings: list[str],
    /,
) -> Executable: ...
