"""torchvision's detectors, whose every size after the backbone depends on data."""

import numpy as np
import onnxruntime
import pytest

import models
import supple

pytestmark = pytest.mark.full

SIZES = [(96, 96), (70, 131), (150, 83)]


def image(height, width):
    return np.random.default_rng(height).random((3, height, width), np.float32)


def export(name, least_score, path):
    import torch
    from torchvision.models import detection

    torch.manual_seed(0)
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    network = getattr(detection, name)(
        backbone,
        num_classes=4,
        min_size=96,
        max_size=160,
        rpn_pre_nms_top_n_test=50,
        rpn_post_nms_top_n_test=20,
        box_detections_per_img=8,
        box_score_thresh=least_score,
    ).eval()
    torch.onnx.export(
        network,
        ([torch.from_numpy(image(100, 120))],),
        path,
        dynamo=False,
        opset_version=17,
        input_names=["image"],
        dynamic_axes={"image": {1: "height", 2: "width"}},
    )
    return path


@pytest.mark.parametrize("detects", [True, False])
@pytest.mark.parametrize("name", ["FasterRCNN", "MaskRCNN"])
def test_detector(tmp_path, name, detects):
    path = export(name, 0.05 if detects else 1.0, tmp_path / "m.onnx")
    vm = supple.VM(supple.compile(path))
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for size in SIZES:
        inputs = {"image": image(*size)}
        expected = session.run(None, inputs)
        assert (len(expected[0]) > 0) == detects
        for got, wanted in zip(vm.run(inputs), expected, strict=True):
            models.assert_close(got, wanted)
