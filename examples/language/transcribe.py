"""Has espeak-ng speak a sentence, and transcribes it with whisper-tiny, from one executable.

usage: transcribe.py [TEXT]
"""

import io
import subprocess
import sys
import wave

import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import supple

NAME = "openai/whisper-tiny"
RATE = 16_000
processor = WhisperProcessor.from_pretrained(NAME)
model = WhisperForConditionalGeneration.from_pretrained(NAME)
TASK = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
PROMPT = np.array([processor.tokenizer.convert_tokens_to_ids(TASK)])


def speak(text: str) -> np.ndarray:
    """The features of the speech, as Whisper takes them."""
    command = ["espeak-ng", "--stdout", "--stdin", "-v", "en-us", "-s", "140"]
    made = subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True)
    with wave.open(io.BytesIO(made.stdout)) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 2**15
        times = np.arange(0, len(samples), sound.getframerate() / RATE)
    resampled = np.interp(times, np.arange(len(samples)), samples)
    return processor(resampled, sampling_rate=RATE, return_tensors="np").input_features


def convert() -> supple.Executable:
    """`start` encodes the sound and fills the cache. `step` goes on from the cache."""
    prompt = {"decoder_input_ids": torch.tensor(PROMPT)}
    start = {"input_features": torch.randn(1, model.config.num_mel_bins, 3000), **prompt}
    first = model(**start)
    encoded = (first.encoder_last_hidden_state,)
    step = {**prompt, "encoder_outputs": encoded, "past_key_values": first.past_key_values}
    tokens = {"decoder_input_ids": {1: "seq"}}
    return supple.from_torch(
        {"start": model, "step": model},
        {"start": start, "step": step},
        {"start": tokens, "step": {**tokens, "past_key_values.decoder": {2: "past"}}},
        state={"past_key_values.*": "present.*", "encoder_outputs.0": "encoder_last_hidden_state"},
    )


def generate(vm: supple.VM, features: np.ndarray, most: int = 200) -> list[int]:
    state, rules = vm.new_state(), model.generation_config
    scores = vm["start"](features, PROMPT, state=state)[0, -1]
    scores[rules.begin_suppress_tokens] = -np.inf
    tokens: list[int] = []
    while True:
        scores[rules.suppress_tokens] = -np.inf
        tokens.append(int(scores.argmax()))
        if tokens[-1] == rules.eos_token_id or len(tokens) == most:
            return tokens
        scores = vm["step"](np.array([tokens[-1:]]), state=state)[0, -1]


def main(text: str = "Good morning. How are you today?") -> None:
    features = speak(text)
    print(processor.decode(generate(supple.VM(convert()), features), skip_special_tokens=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
