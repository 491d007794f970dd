"""Language models with a KV cache: a prompt, and then single tokens."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import transformers
from huggingface_hub import snapshot_download
from torch import Tensor, nn

from harness.arrays import Arrays
from harness.cases import Case
from harness.reference import open_unoptimized, run
from pretrained.sources import Rows, passages
from pretrained.tracing import BATCH_AND_SEQ, Traced

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = 48
CACHE_LENGTHS = PROMPT, 400


def generation_rows(
    repository: str, empty_cache: Arrays, step: Callable[[Arrays], Arrays], with_positions: bool
) -> Rows:
    """`step` runs the model. It returns the logits and then the grown cache."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    text = " ".join(passages())
    ids = np.array([tokenizer.encode(text, truncation=True, max_length=max(CACHE_LENGTHS) + 1)])

    def inputs(start: int, stop: int) -> Arrays:
        cache = step(inputs(0, start))[1:] if start else empty_cache
        positions = [np.arange(start, stop)[None]] * with_positions
        return [ids[:, start:stop], np.ones((1, stop), np.int64), *positions, *cache]

    steps = {f"1 token, {past} cached": inputs(past, past + 1) for past in CACHE_LENGTHS}
    return {f"prompt of {PROMPT} tokens": inputs(0, PROMPT)} | steps


def decode(
    network: nn.Module, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor
) -> tuple[Tensor, ...]:
    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
        cache.update(keys, values, layer)
        # Or the graph would copy them once more.
        cache.layers[layer].keys, cache.layers[layer].values = keys, values
    result = network(ids, cache, attention_mask=mask, position_ids=positions, logits_to_keep=1)
    return result.logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def distilgpt2(path: Path) -> Rows:
    repository = "distilbert/distilgpt2"
    traced = Traced(transformers.AutoModelForCausalLM.from_pretrained(repository), decode)
    config = traced.network.config
    names = [f"{kind}_{layer}" for layer in range(config.n_layer) for kind in ("keys", "values")]
    empty = np.zeros((1, config.n_head, 0, config.n_embd // config.n_head), np.float32)
    rows = generation_rows(repository, [empty] * len(names), traced.on_arrays, with_positions=True)
    axes = {
        "input_ids": BATCH_AND_SEQ,
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": BATCH_AND_SEQ,
    } | {name: {0: "batch", 2: "past"} for name in names}
    # Several tokens on top of a cache, so that tracing takes the general path.
    ids, mask, positions, *cache = list(rows.values())[1]
    example = [ids.repeat(3, 1), np.pad(mask, [(0, 0), (0, 2)], "edge"), positions + np.arange(3)]
    traced.export(path, axes, example + cache, rows.values())
    return rows


def build_with_genai(precision: str, path: Path) -> None:
    """ONNX Runtime GenAI's builder writes the graph directly, with ONNX Runtime's own operators."""
    weights = snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "--input", weights]
        command += ["--output", scratch, "--cache_dir", scratch, "--precision", precision]
        command += ["--execution_provider", "cpu", "--extra_options", "hf_token=false"]
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        if done.returncode:
            raise RuntimeError(done.stderr.strip().rpartition("\n")[2])
        onnx.save(onnx.load(Path(scratch, "model.onnx")), path)  # with its weights inside


def smollm2(path: Path) -> Rows:
    build_with_genai("fp32", path)
    config = transformers.AutoConfig.from_pretrained(SMOLLM2)
    empty = np.zeros((1, config.num_key_value_heads, 0, config.head_dim), np.float32)
    session, cache = open_unoptimized(path), [empty] * (2 * config.num_hidden_layers)
    return generation_rows(SMOLLM2, cache, lambda x: run(session, x), with_positions=False)


def smollm2_int4(_: Case, path: Path) -> None:
    build_with_genai("int4", path)
