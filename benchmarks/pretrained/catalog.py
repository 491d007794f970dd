"""The pretrained models, and the function that makes each.

Functions are named, not imported, so that a run on cached models needs no PyTorch.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """Without an original, `function(path)` writes a model and returns its rows. With one,
    `function(original_case, path)` writes a model that is timed on the original's rows.
    """

    function: str
    precision: str = "float32"
    original: str | None = None


CATALOG = {
    "minilm": Recipe("pretrained.encoders:minilm"),
    "reranker": Recipe("pretrained.encoders:reranker"),
    "e5_small": Recipe("pretrained.encoders:e5_small"),
    "distilbert": Recipe("pretrained.encoders:distilbert"),
    "distilgpt2": Recipe("pretrained.decoders:distilgpt2"),
    "smollm2": Recipe("pretrained.decoders:smollm2"),
    "resnet18": Recipe("pretrained.vision:resnet18"),
    "resnet50": Recipe("pretrained.vision:resnet50"),
    "dinov2": Recipe("pretrained.vision:dinov2"),
    "whisper_encoder": Recipe("pretrained.speech:whisper_encoder"),
    "wav2vec2": Recipe("pretrained.speech:wav2vec2"),
    "piper": Recipe("pretrained.speech:piper"),
    "kokoro_lstm": Recipe("pretrained.speech:kokoro_lstm"),
    "minilm_f16": Recipe("pretrained.quantize:float16", "float16", "minilm"),
    "distilgpt2_f16": Recipe("pretrained.quantize:float16", "float16", "distilgpt2"),
    "minilm_int8": Recipe("pretrained.encoders:minilm_int8", "int8", "minilm"),
    "resnet50_int8": Recipe("pretrained.quantize:static_int8", "int8", "resnet50"),
    "kokoro_lstm_int8": Recipe("pretrained.quantize:dynamic_int8", "int8", "kokoro_lstm"),
    "smollm2_int4": Recipe("pretrained.decoders:smollm2_int4", "int4", "smollm2"),
}
