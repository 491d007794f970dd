"""PyTorch's operators in ONNX's, where its exporters give them another meaning.

Each is defined once, and serves both exporters, unless it names the one that needs it.
"""

from supple._torch.operators import generators, indexing, layers, pointwise, reductions, resampling

__all__ = ["generators", "indexing", "layers", "pointwise", "reductions", "resampling"]
