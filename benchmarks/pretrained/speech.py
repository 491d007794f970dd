"""Speech synthesis and recognition. The recognizers listen to what Piper says."""

import functools
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import transformers
from numpy.typing import NDArray
from onnx.utils import Extractor

from harness.arrays import Arrays
from harness.reference import open_unoptimized, run
from pretrained.sources import Rows, download
from pretrained.tracing import BATCH, Traced

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SAMPLE_RATE = 16_000  # of both recognizers

# "Good morning." and "The next train to the city leaves from platform two in ten minutes."
GREETING = "ɡˈʊd mˈɔːɹnɪŋ."  # noqa: RUF001
ANNOUNCEMENT = "ðə nˈɛkst tɹˈeɪn tə ðə sˈɪɾi lˈiːvz fɹʌm plˈætfɔːɹm tˈuː ɪn tˈɛn mˈɪnɪts."  # noqa: RUF001


@functools.cache
def voice_settings() -> dict[str, Any]:
    return dict(json.loads(download(VOICE[0], f"{VOICE[1]}.json").read_bytes()))


def piper_inputs(phonemes: str) -> Arrays:
    symbols = "_".join(f"^{phonemes}$")  # a start, an end, and a pad between any two
    ids = [each for symbol in symbols for each in voice_settings()["phoneme_id_map"][symbol]]
    noise, pace = 0, 1  # with noise, no two engines would agree
    return [np.array([ids]), np.array([len(ids)]), np.array([noise, pace, noise], np.float32)]


def piper(path: Path) -> Rows:
    shutil.copyfile(download(*VOICE), path)
    return {f"{len(each)} phonemes": piper_inputs(each) for each in (GREETING, ANNOUNCEMENT)}


@functools.cache
def announcement() -> NDArray[np.float64]:
    wave = run(open_unoptimized(download(*VOICE)), piper_inputs(ANNOUNCEMENT))[0].ravel()
    step = voice_settings()["audio"]["sample_rate"] / SAMPLE_RATE
    return np.asarray(np.interp(np.arange(0, len(wave), step), np.arange(len(wave)), wave))


def speech(seconds: int) -> NDArray[np.float32]:
    return np.resize(announcement(), seconds * SAMPLE_RATE).astype(np.float32)


def whisper_encoder(path: Path) -> Rows:
    extract = transformers.WhisperFeatureExtractor()
    spectrogram = extract(speech(30), sampling_rate=SAMPLE_RATE, return_tensors="np").input_features
    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    rows = {f"{batch} x 30 s": [spectrogram.repeat(batch, 0)] for batch in (1, 2)}
    traced = Traced(encoder, lambda network, x: network(x).last_hidden_state)
    traced.export(path, {"spectrogram": BATCH}, [spectrogram], rows.values())
    return rows


def wav2vec2(path: Path) -> Rows:
    network = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    waves = {seconds: speech(seconds)[None] for seconds in (1, 4)}
    rows = {f"{seconds} s": [(x - x.mean()) / x.std()] for seconds, x in waves.items()}
    traced = Traced(network, lambda network, x: network(x).logits)
    traced.export(path, {"wave": {0: "batch", 1: "samples"}}, rows["1 s"], rows.values())
    return rows


def kokoro_lstm(path: Path) -> Rows:
    """Kokoro's duration predictor, four bidirectional LSTMs, cut out of the published model."""
    model = onnx.load(download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    states = "/encoder/bert_encoder/Add_output_0"
    durations = "/encoder/predictor/duration_proj/linear_layer/Add_output_0"
    del model.graph.value_info[:]
    model.graph.value_info.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, "seq", width])
        for name, width in [(states, 512), (durations, 50)]
    )

    def save_part(inputs: list[str], output: str) -> None:
        part = Extractor(model).extract_model(inputs, [output])
        del part.graph.value_info[:]
        onnx.save(part, path)

    # The part before the cut gives the inputs. Phonemes and voice are seeded.
    save_part(["input_ids"], states)
    encoder, random = open_unoptimized(path), np.random.default_rng(0)
    voice = random.normal(0, 0.1, (1, 256)).astype(np.float32)
    rows = {
        f"{length} phonemes": [*run(encoder, [random.integers(43, 69, (1, length))]), voice]
        for length in (30, 200)
    }
    save_part([states, "style"], durations)
    return rows
