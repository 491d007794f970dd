"""Attention and transformers. They take PyTorch's `dropout`, which has no effect."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from supple._runtime import Error
from supple.nn._module import Module
from supple.nn._standard import Standard

if TYPE_CHECKING:
    from supple._compiler.ir import Operand, Size, TensorType, Value


class MultiheadAttention(Standard):
    """Takes (time, batch, features), or with `batch_first` (batch, time, features)."""

    _optional = ("in_proj_bias",)

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
    ) -> None:
        super().__init__(
            embed_dim=embed_dim,
            num_heads=num_heads,
            bias=bias,
            kdim=kdim,
            vdim=vdim,
            batch_first=batch_first,
        )

    def forward(  # type: ignore[override]
        self,
        query: Value,
        key: Value,
        value: Value,
        key_padding_mask: Operand | None = None,
        need_weights: Literal[False] = False,
        attn_mask: Operand | None = None,
        *,
        is_causal: bool = False,
    ) -> tuple[Value, None]:
        """Gives the output, and None in place of the attention weights.

        In a bool mask, true hides a key. A float mask is added to the scores.

        Args:
            query, key, value: The sequences.
            key_padding_mask: (batch, keys).
            need_weights: It must be False.
            attn_mask: (queries, keys) or (batch * heads, queries, keys).
            is_causal: Hides from query i the keys after i. It needs no `attn_mask`.
        """
        if need_weights:
            raise Error(
                "MultiheadAttention does not give its weights, so need_weights must be False"
            )
        return self._layer.attend(query, key, value, (key_padding_mask, attn_mask, is_causal)), None


class RotaryEmbedding(Standard):
    """A rotary position embedding, for (batch, heads, time, width).

    Args:
        dim: It turns that many leading elements of each head in pairs, and keeps the rest.
        base: Pair i turns by `position * base ** (-2 * i / dim)`. It is also called `rope_theta`.
        interleaved: Neighbours form the pairs, as in GPT-J. Otherwise the halves do, as in Llama.
    """

    def __init__(self, dim: int, base: float = 10000.0, interleaved: bool = False) -> None:
        super().__init__(dim=dim, base=base, interleaved=interleaved)

    def forward(self, input: Value, positions: Operand | None = None) -> Value:
        """`positions` is (time) or (batch, time). The default is 0, 1 and so on."""
        return self._layer.run(input, *([] if positions is None else [positions]))[0]


class GroupedQueryAttention(Standard):
    """The causal self-attention of a decoder such as Llama, for (batch, time, embed_dim).

    Its layers have Hugging Face's names: "q_proj", "k_proj", "v_proj" and "o_proj".

    Args:
        embed_dim: The features of the input and of the output.
        num_heads: The heads of the queries.
        num_kv_heads: Those of the keys and the values. The default is `num_heads`.
        head_dim: The default is `embed_dim // num_heads`.
        bias: Whether the four layers have one.
        rotary: It applies to the queries and the keys.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        num_kv_heads: int | None = None,
        head_dim: int | None = None,
        bias: bool = False,
        rotary: RotaryEmbedding | None = None,
    ) -> None:
        super().__init__(
            embed_dim=embed_dim,
            num_heads=num_heads,
            num_kv_heads=num_kv_heads,
            head_dim=head_dim,
            bias=bias,
            rotary=rotary,
        )

    def forward(
        self,
        input: Value,
        cache: tuple[Value, Value] | None = None,
        *,
        key_padding_mask: Operand | None = None,
        positions: Operand | None = None,
    ) -> Any:
        """Gives the output, or with a cache `output, (keys, values)`, which include the new tokens.

        Args:
            input: The new tokens.
            cache: The keys and the values of the earlier ones, of the type that `cache_type` gives.
            key_padding_mask: (batch, past + time). As bools, true hides a key.
            positions: (time) or (batch, time), for `rotary`. By default they follow the cache.
        """
        output, keys, values = self._layer.attend_with_cache(
            input, cache, key_padding_mask, positions
        )
        return output if cache is None else (output, (keys, values))

    def cache_type(self, batch: Size, past: Size) -> TensorType:
        """`f32(batch, num_kv_heads, past, head_dim)`"""
        return self._layer.cache_type(batch, past)


class _TransformerLayer(Standard):
    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Literal["relu", "gelu"] | Module = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__(
            d_model=d_model,
            nhead=nhead,
            dim_feedforward=dim_feedforward,
            activation=activation,
            layer_norm_eps=layer_norm_eps,
            batch_first=batch_first,
            norm_first=norm_first,
            bias=bias,
        )


class TransformerEncoderLayer(_TransformerLayer):
    """Self-attention and a feed-forward block. `activation` may also be a standard activation."""

    def forward(
        self,
        src: Value,
        src_mask: Operand | None = None,
        src_key_padding_mask: Operand | None = None,
        is_causal: bool = False,
    ) -> Value:
        """The masks are those of `MultiheadAttention`."""
        return self._layer.encode(src, (src_key_padding_mask, src_mask, is_causal))


class TransformerDecoderLayer(_TransformerLayer):
    """The same, and between those two blocks attention to the encoder's output, the memory."""

    def forward(  # type: ignore[override]
        self,
        tgt: Value,
        memory: Value,
        tgt_mask: Operand | None = None,
        memory_mask: Operand | None = None,
        tgt_key_padding_mask: Operand | None = None,
        memory_key_padding_mask: Operand | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Value:
        """The masks are those of `MultiheadAttention`."""
        masks = (tgt_key_padding_mask, tgt_mask, tgt_is_causal)
        memory_masks = (memory_key_padding_mask, memory_mask, memory_is_causal)
        return self._layer.decode(tgt, memory, masks, memory_masks)


def _norm(norm: Module | None) -> Module | None:
    if not isinstance(norm, Module | None):
        raise Error(f"norm must be a module or None, not {norm!r}")
    return norm


class TransformerEncoder(Standard):
    """Copies of a layer, as "layers.0", "layers.1" and so on, and then optionally a norm."""

    def __init__(
        self, encoder_layer: TransformerEncoderLayer, num_layers: int, norm: Module | None = None
    ) -> None:
        super().__init__(encoder_layer=encoder_layer, num_layers=num_layers)
        self.norm = _norm(norm)

    def forward(
        self,
        src: Value,
        mask: Operand | None = None,
        src_key_padding_mask: Operand | None = None,
        is_causal: bool = False,
    ) -> Value:
        """The masks are those of `MultiheadAttention`."""
        output = self._layer.encode(src, (src_key_padding_mask, mask, is_causal))
        return output if self.norm is None else self.norm(output)


class TransformerDecoder(Standard):
    """Copies of a layer, as "layers.0", "layers.1" and so on, and then optionally a norm."""

    def __init__(
        self, decoder_layer: TransformerDecoderLayer, num_layers: int, norm: Module | None = None
    ) -> None:
        super().__init__(decoder_layer=decoder_layer, num_layers=num_layers)
        self.norm = _norm(norm)

    def forward(  # type: ignore[override]
        self,
        tgt: Value,
        memory: Value,
        tgt_mask: Operand | None = None,
        memory_mask: Operand | None = None,
        tgt_key_padding_mask: Operand | None = None,
        memory_key_padding_mask: Operand | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Value:
        """The masks are those of `MultiheadAttention`."""
        masks = (tgt_key_padding_mask, tgt_mask, tgt_is_causal)
        memory_masks = (memory_key_padding_mask, memory_mask, memory_is_causal)
        output = self._layer.decode(tgt, memory, masks, memory_masks)
        return output if self.norm is None else self.norm(output)
