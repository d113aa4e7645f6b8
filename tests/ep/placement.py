"""Where a session's nodes ran, from ONNX Runtime's own profile."""

import json
from pathlib import Path

import onnxruntime as ort


def profiling_options(folder):
    options = ort.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(folder / "profile")
    return options


def ops_by_provider(session):
    """Ends the profile. A partition counts as one op, named "partition"."""
    ops = {}
    for event in json.loads(Path(session.end_profiling()).read_text()):
        provider, op_type = event["args"].get("provider"), event["args"].get("op_name")
        if provider:
            ops.setdefault(provider, []).append("partition" if op_type.startswith(provider) else op_type)
    return ops
