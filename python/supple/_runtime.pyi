import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeVar, final, overload, type_check_only

from numpy.typing import ArrayLike, NDArray

from supple._compiler import ProofReport

version: str

class Error(Exception): ...

@type_check_only
class _DeviceArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...

@type_check_only
class _DLPackArray(Protocol):
    def __dlpack_device__(self) -> tuple[int, int]: ...

_Input = ArrayLike | _DeviceArray | _DLPackArray
_Inputs = Mapping[str, _Input | None] | list[Any] | tuple[_Input, ...]
_Output = TypeVar("_Output", bound=NDArray[Any] | _DeviceArray | _DLPackArray)

@final
class Port:
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int | str, ...] | None: ...
    @property
    def kind(self) -> Literal["tensor", "list", "optional", "optional_list"]: ...

@final
class Executable:
    def save(self, path: str | os.PathLike[str]) -> None: ...
    @property
    def inputs(self) -> list[Port]: ...
    @property
    def outputs(self) -> list[Port]: ...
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
    def run(
        self, inputs: _Inputs, *, out: None = None, timeout: float | None = None
    ) -> list[NDArray[Any]]: ...
    @overload
    def run(
        self, inputs: _Inputs, *, out: Sequence[_Output], timeout: float | None = None
    ) -> list[_Output]: ...
    def cancel(self) -> None: ...
    def release_memory(self) -> None: ...
    def memory_usage(self) -> dict[str, int]: ...
    @property
    def threads(self) -> int: ...

def load(path: str | os.PathLike[str], *, mmap: bool = False) -> Executable: ...
def usable_cpus() -> int: ...
def digest(content: bytes, /) -> str: ...
def digest_file(path: str | os.PathLike[str], /) -> str: ...
