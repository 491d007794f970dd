"""Real networks as PyTorch exports them. The imports are local because only --full has them."""

import pytest

import models
import supple

pytestmark = pytest.mark.full


def export(network, path, batch, **options):
    import torch

    example = torch.zeros(batch, 3, 224, 224)
    torch.onnx.export(network, (example,), path, input_names=["image"], **options)
    return path


def assert_matches_pytorch(executable, network, batches):
    import torch

    vm = supple.VM(executable)
    for batch in batches:
        image = models.normal(batch, 3, 224, 224, seed=batch)
        with torch.no_grad():
            expected = network(torch.from_numpy(image)).numpy()
        models.assert_close(vm.run({"image": image})[0], expected)


def test_pretrained_resnet_with_a_dynamic_batch(tmp_path):
    import timm

    network = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    path = export(network, tmp_path / "m.onnx", batch=2, dynamo=True, dynamic_shapes=[{0: "batch"}])
    assert_matches_pytorch(supple.compile(path), network, [1, 2, 7])


@pytest.mark.parametrize("dynamo", [True, False])
def test_resnet_exported_at_batch_1_is_freed(tmp_path, dynamo):
    import torch
    import torchvision

    torch.manual_seed(0)
    network = torchvision.models.resnet18().eval()
    path = export(network, tmp_path / "m.onnx", batch=1, dynamo=dynamo)
    executable = supple.compile(path, shape={"image": ["batch", 3, 224, 224]})
    assert_matches_pytorch(executable, network, [1, 2, 5])


@pytest.mark.filterwarnings("ignore:.*each row runs by itself")
@pytest.mark.parametrize("dynamo", [True, False])
def test_bert_exported_at_batch_1_takes_a_mask_per_row(tmp_path, dynamo):
    import torch
    from transformers import BertConfig, BertModel

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 2}
            self.bert = BertModel(BertConfig(vocab_size=99, initializer_range=0.2, **sizes))

        def forward(self, ids, mask):
            outputs = self.bert(input_ids=ids, attention_mask=mask)
            return outputs.last_hidden_state, outputs.pooler_output

    torch.manual_seed(0)
    network = Encoder().eval()
    ids = torch.randint(0, 99, (3, 11))
    mask = (torch.arange(11) < torch.tensor([[9], [11], [4]])).long()
    path = tmp_path / "m.onnx"
    torch.onnx.export(
        network, (ids[:1], mask[:1]), path, input_names=["ids", "mask"], dynamo=dynamo
    )
    vm = supple.VM(supple.compile(path, shape={"ids": "batch,11", "mask": "batch,11"}))
    with torch.no_grad():
        for got, expected in zip(
            vm.run([ids.numpy(), mask.numpy()]), network(ids, mask), strict=True
        ):
            models.assert_close(got, expected.numpy())
