"""Chats with SmolLM2 in the terminal. An empty line or Ctrl-D ends it.

The conversation so far stays in the model's state, so a turn computes only its own tokens.
"""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import supple

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)


def convert() -> supple.Executable:
    ids = torch.tensor([[5, 6, 7]])
    cache = model(ids).past_key_values
    return supple.from_torch(
        model,
        {"input_ids": ids, "past_key_values": cache, "logits_to_keep": 1},
        {"input_ids": {1: "seq"}, "past_key_values": {2: "past"}},
        state={"past_key_values.*": "present.*"},
    )


class Chat:
    def __init__(self, vm: supple.VM) -> None:
        self.vm, self.state = vm, vm.new_state()
        self.seen: list[int] = []  # the tokens that the state holds

    def reply(self, prompt: list[int], most: int = 300) -> Iterator[int]:
        # Keep what the prompt shares with the last turn: a reply may be tokenized anew.
        same = [a == b for a, b in zip(self.seen, prompt[:-1], strict=False)]
        kept = [*same, False].index(False)
        self.state.truncate(kept)
        self.seen, new = prompt[:kept], prompt[kept:]
        for _ in range(most):
            logits = self.vm(np.array([new]), state=self.state)
            self.seen += new
            new = [int(logits[0, -1].argmax())]
            yield new[0]
            if new == [tokenizer.eos_token_id]:
                break


def main() -> None:
    chat, messages = Chat(supple.VM(convert())), []
    screen = TextStreamer(tokenizer, skip_special_tokens=True)
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while line := input("> "):
            messages.append({"role": "user", "content": line})
            prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
            tokens = []
            for token in chat.reply(prompt["input_ids"]):
                tokens.append(token)
                screen.put(np.array([token]))
            screen.end()
            answer = tokenizer.decode(tokens, skip_special_tokens=True)
            messages.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    main()
