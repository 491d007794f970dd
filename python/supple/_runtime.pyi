import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar, final, overload, type_check_only

from numpy.typing import ArrayLike, NDArray

from supple._compiler import ProofReport

class Error(Exception): ...

@type_check_only
class _DeviceArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...

_Input = ArrayLike | _DeviceArray
_Inputs = Mapping[str, _Input] | list[Any] | tuple[_Input, ...]
_Output = TypeVar("_Output", bound=NDArray[Any] | _DeviceArray)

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
        device: int = 0,
        stream: int | None = None,
    ) -> None: ...
    @overload
    def run(self, inputs: _Inputs, *, out: None = None) -> list[NDArray[Any]]: ...
    @overload
    def run(self, inputs: _Inputs, *, out: Sequence[_Output]) -> list[_Output]: ...
    def release_memory(self) -> None: ...
    def memory_usage(self) -> dict[str, int]: ...
    @property
    def threads(self) -> int: ...

def load(path: str | os.PathLike[str]) -> Executable: ...
