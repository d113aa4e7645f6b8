"""Transformer encoders of text, images and speech."""

from pathlib import Path

from transformers import BertModel, ViTForImageClassification, WhisperModel

from models import inputs
from models.recipes.exporters import dynamo, torchscript

_BATCH = {0: "batch"}
_TOKENS = {0: "batch", 1: "sequence"}


def bert_ts(destination: Path) -> None:
    model = BertModel.from_pretrained("google-bert/bert-base-uncased", add_pooling_layer=False)
    example = inputs.sentences(batch=2, sequence=16)
    torchscript(model, example, dict.fromkeys(example, _TOKENS), {"last_hidden_state": _TOKENS}, destination)


def vit_dyn(destination: Path) -> None:
    model = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    dynamo(model, inputs.images(batch=2), {"pixel_values": _BATCH}, ["logits"], destination)


def whisper_enc_dyn(destination: Path) -> None:
    model = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    dynamo(model, inputs.spectrograms(batch=2), {"input_features": _BATCH}, ["last_hidden_state"], destination)
