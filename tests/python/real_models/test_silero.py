"""The unmodified silero-vad package finds the same speech through the stand-in module."""

import json
import subprocess
import sys

import numpy as np
import pytest

import models

pytestmark = pytest.mark.full

SCRIPT = """
import json, sys
if sys.argv[1] == "supple":
    import supple.onnxruntime
    supple.onnxruntime.register()
import numpy as np, torch
from silero_vad import VADIterator, get_speech_timestamps, load_silero_vad

audio = torch.from_numpy(np.load(sys.argv[2]))
model = load_silero_vad(onnx=True)
found = [get_speech_timestamps(audio[::k], model, sampling_rate=16000 // k) for k in (1, 2)]
stream = VADIterator(model)
events = [stream(chunk) for chunk in audio.split(512) if len(chunk) == 512]
print(json.dumps([type(model.session).__module__, found, [event for event in events if event]]))
"""


def synthetic_speech():
    """Three phrases of vowels from a source and formant filters, with silence between them."""
    rate, random = 16000, np.random.default_rng(0)
    vowels = [(730, 1090, 2440), (270, 2290, 3010), (530, 1840, 2480), (300, 870, 2240)]
    parts = []
    for _ in range(3):
        parts.append(np.zeros(rate))
        for _ in range(7):
            time = np.arange(random.integers(2400, 4000)) / rate
            glide = (time / time[-1])[:, None]
            start, end = (np.array(vowels[i]) for i in random.permutation(4)[:2])
            formants = start + (end - start) * glide
            pitch = random.uniform(110, 150) - 20 * glide
            overtones = np.arange(1, 30)
            distance = (pitch * overtones)[:, :, None] - formants[:, None, :]
            gains = (1 / (1 + (distance / 70) ** 2)).sum(2) / overtones
            phase = 2 * np.pi * np.cumsum(pitch, 0) / rate
            parts.append(
                (gains * np.sin(phase * overtones)).sum(1) * np.sin(np.pi * glide[:, 0]) ** 0.5
            )
    audio = np.nan_to_num(np.concatenate([*parts, np.zeros(rate)]))
    return (0.5 * audio / abs(audio).max() + random.normal(0, 1e-3, audio.shape)).astype(np.float32)


def test_it_finds_the_same_speech(tmp_path):
    np.save(tmp_path / "audio.npy", synthetic_speech())

    def detect(engine):
        command = [sys.executable, "-c", SCRIPT, engine, tmp_path / "audio.npy"]
        environment = models.environment() | {"SUPPLE_CACHE_DIR": str(tmp_path)}
        return json.loads(subprocess.check_output(command, env=environment))

    (module, *ours), (_, *theirs) = detect("supple"), detect("onnxruntime")
    assert module == "supple.onnxruntime"
    assert ours == theirs
    assert len(theirs[0][0]) >= 3
