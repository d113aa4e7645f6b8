"""ResNet-50, three ways."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static
from transformers import ResNetForImageClassification

from models import inputs
from models.recipes.exporters import dynamo, torchscript
from models.synthetic.builder import Arrays

_RESNET = "microsoft/resnet-50"
_BATCH = {0: "batch"}
_CALIBRATION_IMAGES = 8


def resnet50_ts(destination: Path) -> None:
    """This exporter folds each batch normalization into its convolution."""
    model = ResNetForImageClassification.from_pretrained(_RESNET)
    torchscript(model, inputs.images(batch=2), {"pixel_values": _BATCH}, {"logits": _BATCH}, destination)


def resnet50_bn_dyn(destination: Path) -> None:
    model = ResNetForImageClassification.from_pretrained(_RESNET)
    dynamo(model, inputs.images(batch=2), {"pixel_values": _BATCH}, ["logits"], destination)


def resnet50_qdq(destination: Path) -> None:
    with TemporaryDirectory() as scratch:
        unquantized = Path(scratch, "resnet50.onnx")
        resnet50_ts(unquantized)
        quantize_static(
            unquantized,
            destination,
            _Calibration(),
            quant_format=QuantFormat.QDQ,
            per_channel=True,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
        )


class _Calibration(CalibrationDataReader):  # type: ignore[misc]
    """Noise, like the inputs that the model is checked on. The scales would not suit photographs."""

    def __init__(self) -> None:
        images = np.split(inputs.images(_CALIBRATION_IMAGES)["pixel_values"], _CALIBRATION_IMAGES)
        self._feeds = ({"pixel_values": image} for image in images)

    def get_next(self) -> Arrays | None:
        return next(self._feeds, None)
