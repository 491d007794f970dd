"""examples/language/smollm.cc gives the logits of Hugging Face's Llama."""

import subprocess

import numpy as np
import pytest

import models
import supple
from command import BUILD, succeed

torch = pytest.importorskip("torch", reason=models.NEEDS_TORCH)
transformers = pytest.importorskip("transformers", reason=models.NEEDS_TORCH)


def check_against(model, weights, prompts, folder):
    """Compares the logits of the prompts and of cached steps, and the example's own greedy run."""
    compiled = folder / "smollm.supple"
    command = [BUILD / "bin/example_smollm", weights, compiled, *map(str, prompts[0])]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr == ""  # it would warn of a cache that does not grow in place
    assert "grows in place" in succeed("inspect", compiled)

    vm = supple.VM(supple.load(compiled))
    state, cache, ids, greedy = vm.new_state(), None, np.array(prompts), []
    for _ in range(10):
        with torch.no_grad():
            expected = model(torch.tensor(ids), past_key_values=cache, use_cache=True)
        logits = vm(ids, state=state)
        models.assert_close(logits, expected.logits.numpy())
        cache, ids = expected.past_key_values, logits[:, -1:].argmax(-1)
        greedy.append(ids[0, 0])
    assert [int(token) for token in done.stdout.split()] == greedy
    return greedy


def test_with_random_weights(tmp_path):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=100,
        hidden_size=256,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        rms_norm_eps=1e-5,
        rope_parameters={"rope_type": "default", "rope_theta": 1e5},
        tie_word_embeddings=True,
        initializer_range=0.1,
    )
    model = transformers.LlamaForCausalLM(config).eval()
    model.save_pretrained(tmp_path)
    prompts = np.random.default_rng(0).integers(100, size=(2, 21)).tolist()
    check_against(model, tmp_path / "model.safetensors", prompts, tmp_path)


@pytest.mark.full
def test_with_pretrained_weights(tmp_path):
    from huggingface_hub import hf_hub_download

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer("Rome is the capital of Italy, and the capital of France is").input_ids
    tokens = check_against(model, hf_hub_download(name, "model.safetensors"), [prompt], tmp_path)
    assert tokenizer.decode(tokens).startswith(" Paris")
