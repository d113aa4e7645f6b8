"""Models that their publishers exported."""

import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

_MINILM = "Xenova/all-MiniLM-L6-v2"


def minilm(destination: Path) -> None:
    _download(_MINILM, "onnx/model.onnx", destination)


def minilm_q8(destination: Path) -> None:
    _download(_MINILM, "onnx/model_quantized.onnx", destination)


def piper(destination: Path) -> None:
    _download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", destination)


def _download(repository: str, file: str, destination: Path) -> None:
    shutil.copyfile(hf_hub_download(repository, file), destination)
