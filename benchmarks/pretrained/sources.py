"""Where the models and their inputs come from."""

import re
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from harness.arrays import Arrays

Rows = dict[str, Arrays]  # a model's inputs, by their label in the report

QUERY = "can I sell software that includes this library?"


def download(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))


def passages() -> list[str]:
    """The paragraphs of this project's licence: real English, in pieces of very unequal length."""
    licence = (Path(__file__).resolve().parents[2] / "LICENSE").read_text()
    paragraphs = (each.split() for each in re.split(r"\n\s*\n", licence))
    return [" ".join(words) for words in paragraphs if len(words) >= 12]


def describe_batch(mask: NDArray[Any]) -> str:
    batch, length = mask.shape
    padding = f", {1 - mask.mean():.0%} padding" if not mask.all() else ""
    return f"{batch} x {length} tokens{padding}"
