"""One pass through torch.export, and the translation of its program to ONNX.

This takes the steps of `torch.onnx.export` one by one, since most programs are only compared with
an earlier one. It leaves out the optimizer, which takes nearly equal constants for equal.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from onnxscript import ir
from torch import _meta_registrations
from torch.fx.experimental import _config as symbolic_config
from torch.onnx._internal.exporter import _core, _fx_passes, _registration

from supple._torch.flat_model import FlatModel, Tensors
from supple._torch.operators import half_floats, strides
from supple._torch.operators.for_export import translation_table
from supple._torch.recurrent import RecurrentAsOnnx

# That of the exporter's own translations.
OPSET = 18

# The exporter ignores or refuses some of their arguments, but PyTorch can spell them out.
_SPELLED_OUT = [
    torch.ops.aten.cross_entropy_loss.default,
    torch.ops.aten.std_mean.dim,
    torch.ops.aten.var_mean.dim,
]


class _Exportable(FlatModel):
    def __init__(self, model: FlatModel, on_entry: Callable[[Tensors], None]) -> None:
        super().__init__(model.model, model.arguments)
        self._on_entry = on_entry

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        self._on_entry(tensors)
        mode = RecurrentAsOnnx()
        with mode:
            results = super().forward(*tensors)
        mode.packs.refuse_stand_ins(results)
        return results


def _window_count(
    size: Any, window: int, before: int, after: int, stride: int, dilation: int, ceil_mode: bool
) -> Any:
    """PyTorch's own formula branches on the size, which would double the cases with each pool."""
    reach = dilation * (window - 1) + 1
    if ceil_mode:
        after = min(after + stride - 1, reach - 1)  # No window starts beyond the input.
    return (size + before + after - reach) // stride + 1


@contextlib.contextmanager
def _general_shapes() -> Iterator[None]:
    with (
        # This has slices and broadcasts take their general forms, and not those for the example.
        symbolic_config.patch(backed_size_oblivious=True),
        mock.patch.object(_meta_registrations, "pooling_output_shape_pad_lr", _window_count),
    ):
        yield


def capture(
    model: FlatModel,
    inputs: Tensors,
    dynamic_axes: Sequence[Sequence[int]],
    on_entry: Callable[[Tensors], None],
) -> torch.export.ExportedProgram:
    """`on_entry` gets the symbolic inputs, before the model runs and perhaps fails."""
    shapes = [tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in dynamic_axes)]
    module = _Exportable(model, on_entry)
    with _general_shapes():
        program = torch.export.export(module, tuple(inputs), dynamic_shapes=shapes, strict=False)
        if not any(node.target in _SPELLED_OUT for node in program.graph.nodes):
            return program
        known = torch.export.default_decompositions()
        return program.run_decompositions({each: known[each] for each in _SPELLED_OUT})


def decompose(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """Into operators that have a translation. This may record further conditions."""
    with _general_shapes():
        program = _fx_passes.decompose_with_registry(program, _registry())
        for module in program.graph_module.modules():
            strides.put_in_memory_order(module.graph)
            half_floats.widen(module.graph)
        _fx_passes.insert_type_promotion_nodes(program.graph_module)
        _fx_passes.remove_assertion_nodes(program.graph_module)
    return program


def translate(decomposed: torch.export.ExportedProgram) -> ir.Model:
    """The values have the names of the program's nodes."""
    return _core._exported_program_to_onnx_program(decomposed, registry=_registry()).model


@functools.cache
def _registry() -> Any:
    registry = _registration.ONNXRegistry.from_torchlib(opset_version=OPSET)
    for operator, translation in translation_table().items():
        registry.register_op(operator, translation)
    # Older releases choose among an operator's translations by their signatures.
    for translations in registry.functions.values():
        if any(each.is_custom for each in translations):
            translations[:] = [each for each in translations if each.is_custom or each.is_complex]
    return registry
