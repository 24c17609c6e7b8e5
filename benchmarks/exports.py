"""Writes ordinary ONNX exports of public models, for exports_speed.py. It does not import orch.

YOLOv8n and ssdlite have their own architectures and exporters, with seeded weights.
"""

import os
import sys
from pathlib import Path

import torch

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0")
TOKENS = torch.tensor([[50258, 50259, 50359, 50363]])  # Whisper's prompt for an English transcript


class Calling(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def export(model, out: Path, **inputs) -> None:
    torch.onnx.export(
        model.eval(), tuple(inputs.values()), out, input_names=list(inputs), opset_version=17, dynamo=False
    )


def calibrated(model, layers, example):
    """As initialized, signals fade and every box scores alike. So the batch norms learn from one example."""
    for layer in layers.train().modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.data.fill_(0.5)
            layer.bias.data.fill_(0.5)
    layers(example)
    return model.eval()


def yolov8n(out: Path) -> None:
    from ultralytics import YOLO

    yolo, image = YOLO("yolov8n.yaml"), torch.randn(2, 3, 640, 640)
    calibrated(yolo.model, yolo.model, image)
    for head in yolo.model.model[-1].cv3:
        head[-1].weight.data *= 4
    scores = yolo.model(image)[0][0, 4:].amax(0)
    for head in yolo.model.model[-1].cv3:  # 2% of the anchors pass the usual threshold, as in a busy scene
        head[-1].bias.data += torch.tensor(0.25).logit() - scores.quantile(0.98).logit()
    yolo.model.pt_path = str(out)
    Path(yolo.export(format="onnx", nms=True, simplify=False)).replace(out)


def ssdlite(out: Path) -> None:
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    model, images = ssdlite320_mobilenet_v3_large(weights_backbone=None), 2 * torch.randn(4, 3, 320, 320) - 1
    heads = Calling(model, lambda model, x: model.head(list(model.backbone(x).values())))
    export(calibrated(model, heads, images), out, images=[torch.rand(3, 320, 320)])


def detr(out: Path) -> None:
    from transformers import DetrForObjectDetection

    model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    export(Calling(model, lambda m, x: m(x).to_tuple()[:2]), out, pixel_values=torch.randn(1, 3, 480, 640))


def _whisper():
    from transformers import WhisperForConditionalGeneration

    return WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


def whisper_encoder(out: Path) -> None:
    export(Calling(_whisper().model.encoder, lambda m, x: m(x)[0]), out, features=torch.randn(1, 80, 3000))


def whisper_decoder(out: Path) -> None:
    def logits(model, ids, heard):
        hidden = model.model.decoder(ids, torch.ones_like(ids), heard, use_cache=False)[0]
        return model.proj_out(hidden)

    export(Calling(_whisper(), logits), out, input_ids=TOKENS, heard=torch.randn(1, 1500, 384))


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for write in (yolov8n, ssdlite, detr, whisper_encoder, whisper_decoder):
        if not (path := folder / f"{write.__name__}.onnx").exists():
            torch.manual_seed(0)
            with torch.no_grad():
                write(path)
