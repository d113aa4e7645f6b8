"""The zoo's architectures and two more, with seeded random weights, which need no download.

Each comes at the size of the real model, and at a size that the simulator runs in a moment.
"""

from typing import Protocol

import onnx_ir as ir

from models.synthetic.builder import Arrays
from models.synthetic.encoders import Bert, Vit, WhisperEncoder
from models.synthetic.llama import Llama
from models.synthetic.mobilenet import LARGE, Block, MobileNet
from models.synthetic.resnet import ResNet
from models.synthetic.unet import UNet


class Architecture(Protocol):
    def build(self) -> ir.Model:
        """The model, with the same random weights every time."""

    def inputs(self, batch: int = 1) -> Arrays:
        """Its usual inputs."""


# The sizes of all-MiniLM-L6-v2, bert-base-uncased, vit-base-patch16-224, whisper-tiny, SmolLM2-135M, resnet-50 and
# MobileNetV3-Large, and of a U-Net that is half as wide as the first one.
FULL: dict[str, Architecture] = {
    "minilm": Bert(layers=6, width=384, heads=12, opset=11),
    "bert": Bert(layers=12, width=768, heads=12, opset=17),
    "vit": Vit(layers=12, width=768, heads=12, opset=20),
    "whisper_encoder": WhisperEncoder(layers=4, width=384, heads=6, opset=20),
    "llama": Llama(layers=30, heads=9, cache_heads=3, head_size=64, inner=1536, vocabulary=49152),
    "resnet50": ResNet(depths=(3, 4, 6, 3), width=64, image=224, classes=1000),
    "mobilenet": MobileNet(blocks=LARGE, stem=16, features=1280, image=224, classes=1000),
    "unet": UNet(levels=4, depth=2, width=32, classes=2, image=(256, 256)),
}

TINY: dict[str, Architecture] = {
    "minilm": Bert(layers=2, width=32, heads=4, opset=11, vocabulary=100, positions=64),
    "bert": Bert(layers=2, width=48, heads=3, opset=17, vocabulary=100, positions=64),
    "vit": Vit(layers=2, width=32, heads=2, opset=20, image=32, patch=8, classes=10),
    "whisper_encoder": WhisperEncoder(layers=2, width=32, heads=2, opset=20, mels=8, frames=40),
    "llama": Llama(layers=2, heads=4, cache_heads=2, head_size=8, inner=48, vocabulary=100),
    "resnet50": ResNet(depths=(2, 1), width=4, image=32, classes=10),
    "mobilenet": MobileNet(
        blocks=(Block(5, 24, 8, 1, True, True),),
        stem=8,
        features=32,
        image=32,
        classes=10,
    ),
    "unet": UNet(levels=2, depth=1, width=12, classes=2, image=(16, 24)),
}
