"""`python -m models.recipes MODULE NAME DESTINATION` runs one recipe, in a process that gives its memory back."""

import sys
from importlib import import_module
from pathlib import Path

module, name, destination = sys.argv[1:]
getattr(import_module(module), name)(Path(destination))
