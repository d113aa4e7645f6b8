import json

import pytest

from hexopt.cli import main


@pytest.fixture
def hexopt(capfd, tmp_path, monkeypatch):
    """Runs a command in an empty folder, and gives what it prints."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        assert main(command.split() if isinstance(command, str) else command) == status
        out, err = capfd.readouterr()
        assert (out if status == 2 else err) == ""
        return json.loads(out) if "--json" in command else out + err

    return run
