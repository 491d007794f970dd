"""`supple.from_torch` of methods, functions, several at once, and encoder-decoder models."""

import io
import sys
import time

import numpy as np
import pytest

import models
import supple

torch = pytest.importorskip("torch", reason=models.NEEDS_TORCH)

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.unsanitized,
]


class Autoencoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.dropout = torch.nn.Linear(300, 200), torch.nn.Dropout()

    def encode(self, x):
        return self.dropout(self.layer(x)).relu()

    def decode(self, code):
        return code @ self.layer.weight


def test_methods_and_functions_share_their_weights(tmp_path):
    torch.manual_seed(0)
    model, x = Autoencoder(), torch.randn(2, 300)
    functions = {"encode": model.encode, "both": lambda x: model.decode(model.encode(x))}
    executable = supple.from_torch(functions, {"encode": x, "both": x})
    assert model.training
    model.eval()
    vm, x = supple.VM(executable), torch.randn(7, 300)
    for name, function in functions.items():
        models.assert_close(vm[name](x), function(x).detach().numpy())
    executable.save(tmp_path / "module")
    supple.from_torch(functions["both"], x).save(tmp_path / "one")
    assert (tmp_path / "module").stat().st_size < 1.05 * (tmp_path / "one").stat().st_size


def test_a_module_behind_a_plain_object_is_evaluated_and_left_unchanged():
    class Norm(torch.nn.BatchNorm1d):
        def apply_to(self, x):
            statistics = self.running_mean, self.running_var
            return torch.nn.functional.batch_norm(x, *statistics, training=self.training)

    class Pipeline:
        def __init__(self):
            self.stages = [Norm(8)]

        def run(self, x):
            return self.stages[0].apply_to(x)

    pipeline, x = Pipeline(), torch.randn(3, 8)
    vm = supple.VM(supple.from_torch(pipeline.run, x))
    assert pipeline.stages[0].training
    assert not pipeline.stages[0].running_mean.any()
    models.assert_close(vm(x), x.numpy())


def test_a_failure_names_its_function():
    model = Autoencoder()
    with pytest.raises(supple.Error, match='function "decode": the model fails on the example'):
        supple.from_torch({"decode": model.decode}, {"decode": torch.ones(1, 3)})
    with pytest.raises(supple.Error, match="example_inputs takes a dict by function"):
        supple.from_torch({"decode": model.decode}, torch.ones(1, 200))


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal_alone(monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    pauses = [1.0]

    def slow(x):
        time.sleep(pauses.pop() if pauses else 0)
        return x + 1

    supple.from_torch({"slow": slow}, {"slow": torch.ones(2)})
    if is_terminal:
        assert "slow: running the model in PyTorch" in screen.getvalue()
        assert screen.getvalue().endswith(" \r")
    else:
        assert screen.getvalue() == ""


@pytest.mark.filterwarnings("error::supple.PerformanceWarning")
def test_an_encoder_decoder_needs_no_word_on_its_axes():
    import transformers

    torch.manual_seed(0)
    sizes = {"vocab_size": 99, "d_model": 24, "d_kv": 8, "d_ff": 32, "num_layers": 1}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes)).eval()
    begin = {"decoder_input_ids": torch.tensor([[0]])}
    start = {"input_ids": torch.tensor([[5, 6, 7, 8, 9]]), **begin}
    first = model(**start)
    encoded = (first.encoder_last_hidden_state,)
    step = {**begin, "encoder_outputs": encoded, "past_key_values": first.past_key_values}
    executable = supple.from_torch(
        {"start": model, "step": model},
        {"start": start, "step": step},
        state={"past_key_values.*": "present.*", "encoder_outputs.0": "encoder_last_hidden_state"},
    )

    source, target = torch.randint(99, (2, 11)), torch.randint(99, (2, 6))
    expected = model(source, decoder_input_ids=target).logits.detach().numpy()
    vm = supple.VM(executable)
    state = vm.new_state()
    logits = [vm["start"](source, target[:, :1], state=state)]
    logits += [vm["step"](target[:, i : i + 1], state=state) for i in range(1, 6)]
    models.assert_close(np.concatenate(logits, axis=1), expected)
    state.truncate(2)
    state.reorder([1, 1, 0])
    models.assert_close(vm["step"](target[[1, 1, 0], 2:], state=state), expected[[1, 1, 0], 2:])
