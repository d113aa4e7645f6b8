"""Real models, from the Hugging Face hub."""

from pathlib import Path

from huggingface_hub import hf_hub_download


def fetch_minilm() -> Path:
    """A sentence encoder of 90 MB at opset 11. It is downloaded once, into the hub's cache."""
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
