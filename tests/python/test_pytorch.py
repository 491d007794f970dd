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
