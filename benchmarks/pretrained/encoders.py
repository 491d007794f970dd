"""Text encoders, on batches that are padded to their longest text."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import transformers
from torch import Tensor, nn

from harness.cases import Case
from pretrained.sources import QUERY, Rows, describe_batch, download, passages
from pretrained.tracing import BATCH_AND_SEQ, Traced

MINILM = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 128
INPUTS = "input_ids", "attention_mask", "token_type_ids"

Batch = Sequence[str | tuple[str, str]]


def tokenize(repository: str, names: Sequence[str], *batches: Batch) -> Rows:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    rows = {}
    for batch in batches:
        tokens = tokenizer(
            batch,
            padding="longest",
            truncation=True,
            max_length=MOST_TOKENS,
            return_token_type_ids=True,
            return_tensors="np",
        )
        rows[describe_batch(tokens["attention_mask"])] = [tokens[name] for name in names]
    return rows


def export(
    network: nn.Module, call: Callable[..., Tensor], names: Sequence[str], rows: Rows, path: Path
) -> Rows:
    example = [array[:2] for array in list(rows.values())[-1]]
    Traced(network, call).export(path, dict.fromkeys(names, BATCH_AND_SEQ), example, rows.values())
    return rows


def classify(network: nn.Module, *inputs: Tensor) -> Tensor:
    return network(**dict(zip(INPUTS, inputs, strict=False))).logits


def embed(network: nn.Module, ids: Tensor, mask: Tensor) -> Tensor:
    """The mean of the states of the real tokens, scaled to length 1."""
    states = network(input_ids=ids, attention_mask=mask).last_hidden_state
    total = states.masked_fill(mask[:, :, None] == 0, 0).sum(1)
    return torch.nn.functional.normalize(total / mask.sum(1, keepdim=True))


def minilm(path: Path) -> Rows:
    shutil.copyfile(download(MINILM, "onnx/model.onnx"), path)
    texts = passages()
    batches = [QUERY], texts[2:3], texts[:8]
    return tokenize("sentence-transformers/all-MiniLM-L6-v2", INPUTS, *batches)


def minilm_int8(_: Case, path: Path) -> None:
    shutil.copyfile(download(MINILM, "onnx/model_quantized.onnx"), path)


def reranker(path: Path) -> Rows:
    repository = "cross-encoder/ms-marco-MiniLM-L6-v2"
    pairs = [(QUERY, text) for text in passages()]
    rows = tokenize(repository, INPUTS, pairs[:4], pairs[4:20])
    network = transformers.AutoModelForSequenceClassification.from_pretrained(repository)
    return export(network, classify, INPUTS, rows, path)


def e5_small(path: Path) -> Rows:
    repository, names = "intfloat/e5-small-v2", INPUTS[:2]
    texts = [f"passage: {text}" for text in passages()[8:16]]
    rows = tokenize(repository, names, [f"query: {QUERY}"], texts)
    return export(transformers.AutoModel.from_pretrained(repository), embed, names, rows, path)


def distilbert(path: Path) -> Rows:
    repository, names = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", INPUTS[:2]
    texts = passages()
    rows = tokenize(repository, names, texts[:1], texts[1:5])
    network = transformers.AutoModelForSequenceClassification.from_pretrained(repository)
    return export(network, classify, names, rows, path)
