"""Runs a script in an interpreter of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_python(script, **environment):
    """Returns what it printed. It must end cleanly."""
    command = [sys.executable, "-c", textwrap.dedent(script)]
    result = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, f"exit status {result.returncode}\n{result.stdout}\n{result.stderr}"
    assert "Exception ignored" not in result.stderr, result.stderr
    return result.stdout
