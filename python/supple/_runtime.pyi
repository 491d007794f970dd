import os
from collections.abc import Mapping, Sequence
from typing import Any, final

from numpy.typing import ArrayLike, NDArray

from supple._compiler import ProofReport

class Error(Exception): ...

@final
class Executable:
    def save(self, path: str | os.PathLike[str]) -> None: ...
    @property
    def buckets(self) -> dict[str, list[int]]: ...
    @property
    def proof(self) -> ProofReport | None: ...

@final
class VM:
    def __init__(
        self,
        executable: Executable,
        threads: int = 0,
        *,
        memory_limit: int | None = None,
        shape_log: str | os.PathLike[str] | None = None,
    ) -> None: ...
    def run(
        self,
        inputs: Mapping[str, ArrayLike] | list[Any] | tuple[ArrayLike, ...],
        *,
        out: Sequence[NDArray[Any]] | None = None,
    ) -> list[NDArray[Any]]: ...
    def release_memory(self) -> None: ...
    def memory_usage(self) -> dict[str, int]: ...
    @property
    def threads(self) -> int: ...

def load(path: str | os.PathLike[str]) -> Executable: ...
