"""Translates English with t5-small, from one executable that holds its encoder and its decoder.

usage: translate.py [TEXT [LANGUAGE]], where the language is German, French or Romanian
"""

import sys

import numpy as np
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import supple

NAME = "google-t5/t5-small"
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForSeq2SeqLM.from_pretrained(NAME)
BEGIN = model.generation_config.decoder_start_token_id


def convert() -> supple.Executable:
    """`start` encodes the text and fills the cache. `step` goes on from the cache."""
    begin = {"decoder_input_ids": torch.tensor([[BEGIN]])}
    start = {"input_ids": tokenizer("Any text will do.", return_tensors="pt").input_ids, **begin}
    first = model(**start)
    encoded = (first.encoder_last_hidden_state,)
    step = {**begin, "encoder_outputs": encoded, "past_key_values": first.past_key_values}
    step_axes = {
        "encoder_outputs": {1: "source"},
        "past_key_values": {"encoder": {2: "source"}, "decoder": {2: "past"}},
    }
    return supple.from_torch(
        {"start": model, "step": model},
        {"start": start, "step": step},
        {"start": {"input_ids": {1: "source"}}, "step": step_axes},
        state={"past_key_values.*": "present.*", "encoder_outputs.0": "encoder_last_hidden_state"},
    )


def generate(vm: supple.VM, ids: np.ndarray, most: int = 200) -> list[int]:
    state = vm.new_state()
    logits = vm["start"](ids, np.array([[BEGIN]]), state=state)
    tokens = [int(logits[0, -1].argmax())]
    while tokens[-1] != tokenizer.eos_token_id and len(tokens) < most:
        logits = vm["step"](np.array([tokens[-1:]]), state=state)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def main(text: str = "The house is wonderful.", language: str = "German") -> None:
    ids = tokenizer(f"translate English to {language}: {text}", return_tensors="np").input_ids
    print(tokenizer.decode(generate(supple.VM(convert()), ids), skip_special_tokens=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
