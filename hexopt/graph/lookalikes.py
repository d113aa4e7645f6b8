"""Files that get mistaken for a model or for its weights."""

import mmap
import re

_SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch it with `git lfs pull`",
    rb"(\xef\xbb\xbf)?\s*(?i:<!doctype html|<html)": "a web page; download the raw file",
    rb"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint; export the model to ONNX",
    rb"\x80[\x02-\x05]": "a pickle, such as a PyTorch checkpoint; export the model to ONNX",
    rb"....ORTM": "in ONNX Runtime's .ort format; use the ONNX file that it was made from",
    rb'.......\0\{"': "a safetensors file, which holds only weights; export the model to ONNX",
    rb"GGUF": "a GGUF file; export the original model to ONNX",
}
_HEAD_BYTES = 512


def lookalike(file: mmap.mmap) -> str | None:
    """What the file is instead, and what to do about it."""
    head = file[:_HEAD_BYTES]
    return next((advice for signature, advice in _SIGNATURES.items() if re.match(signature, head, re.DOTALL)), None)
