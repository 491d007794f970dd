"""Prints the Python reference, docs/reference/python.md.

Docstrings come from the imported package, as `help` shows them. Signatures are quoted from its
sources and stubs, because `inspect` and nanobind format them differently from version to version.
"""

import ast
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import supple

MODULES = ["supple", "supple.ir", "supple.nn", "supple.onnxruntime", "supple.backend"]
SPECIAL_METHODS = {"__iter__"}

INTRODUCTION = """\
# Python reference

Every public name of the `supple` package. For an introduction, see the guides to
[Python](../guides/python.md), [building models](../guides/building.md),
[passes in Python](../guides/python-passes.md), [PyTorch](../guides/pytorch.md) and
[replacing ONNX Runtime](../guides/onnxruntime.md).

This page is generated from the docstrings. To change it, edit them and run
`./dev python docs/reference/generate_python.py > docs/reference/python.md`."""

Definition = ast.ClassDef | ast.FunctionDef


@dataclass
class Entry:
    """A class, a function, a method or a property."""

    name: str
    signature: str
    docstring: str
    is_member: bool = False


class Source:
    """A module's source, or its stub if the module is native."""

    def __init__(self, module: str) -> None:
        path = Path(supple.__file__).parent.joinpath(*module.split(".")[1:])
        stem = path / "__init__" if path.is_dir() else path
        (file,) = stem.parent.glob(f"{stem.name}.py*")
        self.module = importlib.import_module(module)
        self.lines = file.read_text().splitlines()
        self.body = [
            statement
            for node in ast.parse("\n".join(self.lines)).body
            for statement in (node.body if isinstance(node, ast.With) else [node])
        ]

    def entries(self, name: str, title: str) -> Iterator[Entry]:
        """Those for a name that the module defines, imports, or takes from one of its classes."""
        for node in self.body:
            match node:
                case ast.ImportFrom(str(origin), names) if name in [each.name for each in names]:
                    if not inspect.ismodule(getattr(self.module, name)):
                        yield from Source(origin).entries(name, title)
                case ast.Assign([ast.Name(alias)], ast.Attribute(ast.Name(owner))) if alias == name:
                    for entry in self.entries(owner, owner):
                        if entry.name == f"{owner}.{name}":
                            yield Entry(title, "", f"The same as `{entry.name}`.")
                case ast.FunctionDef() if node.name == name and not is_overload(node):
                    yield Entry(title, self._header(node), docstring(getattr(self.module, name)))
                case ast.ClassDef() if node.name == name:
                    yield from self._class_entries(node, title)

    def _class_entries(self, node: ast.ClassDef, title: str) -> Iterator[Entry]:
        owner = getattr(self.module, node.name)
        headers: dict[str, list[str]] = {}  # an overloaded method has several
        fields = []
        for member in self._members(node):
            if isinstance(member, ast.FunctionDef):
                headers.setdefault(member.name, []).append(self._header(member))
            elif isinstance(member, ast.Assign | ast.AnnAssign):
                fields.append(self.lines[member.lineno - 1].strip())
        body = [each for each in fields if not each.startswith("_")] + headers.get("__init__", [])
        signature = re.sub(r"\((_\w+|Standard)\)$", "(Module)", self._header(node))
        if body:
            signature += ":\n" + textwrap.indent("\n".join(body), "    ")
        yield Entry(title, signature, docstring(owner))
        for name, overloads in headers.items():
            if not name.startswith("_") or name in SPECIAL_METHODS:
                text = docstring(getattr(owner, name))
                yield Entry(f"{title}.{name}", "\n".join(overloads), text, is_member=True)

    def _members(self, node: ast.ClassDef) -> Iterator[ast.stmt]:
        """A class with no `__init__` of its own also shows the members of its private base."""
        if not any(
            isinstance(each, ast.FunctionDef) and each.name == "__init__" for each in node.body
        ):
            bases = [base for base in map(ast.unparse, node.bases) if base.startswith("_")]
            for other in self.body:
                if isinstance(other, ast.ClassDef) and other.name in bases:
                    yield from self._members(other)
        yield from node.body

    def _header(self, node: Definition) -> str:
        """From the first decorator to the colon."""
        first = min(each.lineno for each in [node, *node.decorator_list])
        text = textwrap.dedent("\n".join(self.lines[first - 1 : node.end_lineno]))
        return re.split(r":(?: \.\.\.)?$", text.removeprefix("@final\n"), flags=re.MULTILINE)[0]


def is_overload(node: ast.FunctionDef) -> bool:
    return "overload" in map(ast.unparse, node.decorator_list)


def docstring(value: object) -> str:
    """Without the signature that nanobind, or a dataclass with no docstring, puts first."""
    return inspect.cleandoc(re.sub(r"\A\w*\(.*", "", value.__doc__ or ""))


def entries_of(module: str) -> Iterator[Entry]:
    """A name with no definition here, such as `__version__`, is in the module's docstring."""
    source = Source(module)
    for name in source.module.__all__:
        yield from source.entries(name, f"{module}.{name}")
    if module == "supple":
        # `Executable.proof` gives one. It is not exported, since that would load the compiler.
        yield from Source("supple._compiler").entries("ProofReport", "ProofReport")


def as_markdown(text: str) -> Iterator[str]:
    """The paragraphs of a docstring in Google's style."""
    for paragraph in text.split("\n\n"):
        heading, _, rest = paragraph.partition("\n")
        rest = textwrap.dedent(rest)
        if heading in ("Args:", "Attributes:", "Raises:"):
            yield f"**{heading}**"
            yield re.sub(r"^(\w[\w., ]*):", r"- `\1`:", rest, flags=re.MULTILINE).replace(
                "\n  ", "\n"
            )
        elif heading == "Returns:":
            yield f"**{heading}** {rest}"
        elif heading.startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        else:
            yield textwrap.fill(paragraph, 110, break_on_hyphens=False)


def paragraphs() -> Iterator[str]:
    yield INTRODUCTION
    for module in MODULES:
        yield f"## `{module}`"
        yield from as_markdown(docstring(importlib.import_module(module)))
        for entry in entries_of(module):
            yield f"{'####' if entry.is_member else '###'} `{entry.name}`"
            if entry.signature:
                # Not "python", which marks the manual's samples that the tests run.
                yield f"```py\n{entry.signature}\n```"
            yield from as_markdown(entry.docstring)


if __name__ == "__main__":
    print("\n\n".join(paragraphs()))
