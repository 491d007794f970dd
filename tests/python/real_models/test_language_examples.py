"""The programs in examples/language, beside Hugging Face's greedy `generate`."""

import io
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import supple

pytestmark = pytest.mark.full

EXAMPLES = Path(__file__).resolve().parents[3] / "examples/language"


def load(name):
    """The example's names, with a `convert` that converts once, and a VM for what that gives."""
    names = runpy.run_path(str(EXAMPLES / name))["main"].__globals__
    executable = names["convert"]()
    names["convert"] = lambda: executable
    return SimpleNamespace(**names), supple.VM(executable)


def test_chat(monkeypatch, capsys):
    import torch

    example, vm = load("chat.py")
    chat, messages = example.Chat(vm), []
    for line in ["What is the capital of France?", "Tell me a short story about it."]:
        messages.append({"role": "user", "content": line})
        prompt = example.tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        ids = prompt["input_ids"]
        expected = example.model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=60)
        tokens = list(chat.reply(ids, most=60))
        assert tokens == expected[0, len(ids) :].tolist()
        answer = example.tokenizer.decode(tokens, skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})

    monkeypatch.setattr(sys, "stdin", io.StringIO("What is the capital of Italy?\n"))
    example.main()
    assert "Rome" in capsys.readouterr().out


def test_transcribe(capsys):
    import torch

    example, vm = load("transcribe.py")
    for text in ["Hello, this is a test of speech recognition.", "One, two, three, four."]:
        features = example.speak(text)
        expected = example.model.generate(
            torch.tensor(features), language="en", task="transcribe", do_sample=False
        )
        end = example.model.generation_config.eos_token_id
        assert example.generate(vm, features) == [*expected[0].tolist(), end]
    example.main()
    assert "How are you today?" in capsys.readouterr().out


def test_translate(capsys):
    example, vm = load("translate.py")
    for text in ["to French: Hello.", "to German: My sister reads a new book every single week."]:
        ids = example.tokenizer(f"translate English {text}", return_tensors="pt").input_ids
        expected = example.model.generate(ids, do_sample=False, max_new_tokens=200)
        assert example.generate(vm, ids.numpy()) == expected[0, 1:].tolist()
    example.main()
    assert capsys.readouterr().out == "Das Haus ist wunderbar.\n"


def test_prefill_and_decode_together_are_hardly_larger_than_either(tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32
    )
    prompt = torch.tensor([[5, 6, 7]])
    examples = {
        "prefill": {"input_ids": prompt},
        "decode": {"input_ids": prompt[:, :1], "past_key_values": model(prompt).past_key_values},
    }
    axes = {"prefill": {"input_ids": {1: "seq"}}, "decode": {"past_key_values": {2: "past"}}}

    def size_of(*names):
        state = {"past_key_values.*": "present.*"} if "decode" in names else None
        parts = [{name: each[name] for name in names} for each in (examples, axes)]
        supple.from_torch(dict.fromkeys(names, model), *parts, state=state).save(tmp_path / "m")
        return (tmp_path / "m").stat().st_size

    both, alone = size_of("prefill", "decode"), [size_of("prefill"), size_of("decode")]
    assert both <= 1.05 * min(alone), (both, alone)
