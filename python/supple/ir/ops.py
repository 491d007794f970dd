"""Every operator of the registry, by its name in text IR. Those of plugins are here too.

>>> y = ops.softmax(x, axis=-1)

A name that Python reserves has an underscore added, as in `ops.and_`.
"""

import difflib
import keyword
import sys

from supple._compiler.ir import Operator
from supple._compiler.ir import operators as _operators
from supple._runtime import Error


class _UnknownOperatorError(Error, AttributeError):
    """`hasattr` needs it to be an AttributeError."""


_known: dict[str, Operator] = {}


def _refreshed() -> dict[str, Operator]:
    _known.update((n + "_" * keyword.iskeyword(n), op) for n, op in _operators().items())
    return _known


def __dir__() -> list[str]:
    return list(_refreshed())


def __getattr__(name: str) -> Operator:
    if name in _known or name in _refreshed():
        return _known[name]
    message = f"there is no operator {name}"
    if not name.startswith("_") and hasattr(sys.modules["supple.ir"], name):
        message += f"\nnote: ir.{name} builds it from operators"
    elif close := difflib.get_close_matches(name, _known):
        message += f"\nnote: similar names are {', '.join(close)}"
    raise _UnknownOperatorError(message)
