"""The provider's options, which ONNX Runtime hands over as text."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hexopt.base.errors import UsageError
from hexopt.base.options import Options
from hexopt.ep import device_options
from hexopt.ep.bridge import PROVIDER_NAME
from hexopt.ep.placement.placing import chosen_placement
from hexopt.request import Request
from hexopt.rewrite.rule import Rule
from hexopt.rewrite.rule_files import load_rules

OF_THE_PROVIDER = (*device_options.NAMES, "placement")
_ONLY_FOR_FILES = ("target", "explain", "inputs")  # as the command line calls them

SEPARATOR = ";"  # between the values of a flag that the command line would repeat


@dataclass(frozen=True)
class ProviderOptions:
    placement: str
    of_the_pipeline: Mapping[str, str]  # as they were given, in order
    pipeline: Options
    rules: Sequence[Rule]

    @classmethod
    def parse(cls, given: Mapping[str, str]) -> "ProviderOptions":
        names = (*OF_THE_PROVIDER, *OF_THE_PIPELINE)
        for name in sorted(given.keys() - names):
            if name in _ONLY_FOR_FILES:
                raise UsageError(f"{PROVIDER_NAME} has no option {name!r}; give it to `hexopt optimize` instead")
            nearest = "".join(f"did you mean {each!r}? " for each in difflib.get_close_matches(name, names, n=1))
            raise UsageError(f"{PROVIDER_NAME} has no option {name!r}; {nearest}all options: {', '.join(names)}")
        placement = chosen_placement(given.get("placement"))
        pipeline = Options(**{name: _parse(name, text) for name, text in given.items() if name in _PARSERS})
        request = Request(pipeline, load_rules(_items(given.get("rules", ""))))
        return cls(placement, {name: given[name] for name in OF_THE_PIPELINE if name in given}, pipeline, request.rules)

    @property
    def ask_for_the_pipeline(self) -> bool:
        return bool(self.of_the_pipeline)


def _parse(name: str, text: str) -> Any:
    try:
        return _PARSERS[name](text)
    except ValueError as error:
        raise UsageError(f"the option {name!r} of {PROVIDER_NAME} is {text!r}, but {error}") from None


def _items(text: str, separator: str = SEPARATOR) -> list[str]:
    return [item.strip() for item in text.split(separator) if item.strip()]


def _mapping(text: str, parse: Callable[[str], Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for item in _items(text):
        name, _, value = item.rpartition("=")  # a name may hold anything
        if not name or ("," in name and "=" in name):
            raise ValueError(f"it takes NAME=VALUE, with {SEPARATOR!r} between several")
        if found.setdefault(name, parse(value)) != parse(value):
            raise ValueError(f"it gives {name!r} twice")
    return found


def _whole_number(text: str) -> int:
    if not re.fullmatch(r"\s*\d+\s*", text, re.ASCII):
        raise ValueError(f"{text!r} is not a whole number")
    return int(text)


def _shape(text: str) -> tuple[int, ...]:
    return tuple(map(_whole_number, _items(text, ",")))


# The fields of `Options` that are provider options too, and how the text of each is read.
_PARSERS: dict[str, Callable[[str], Any]] = {
    "precision": str,
    "opset": _whole_number,
    "dim": lambda text: _mapping(text, _whole_number),
    "input_shape": lambda text: _mapping(text, _shape),
    "skip": lambda text: frozenset(_items(text)),
    "gpu": str,
    "weights": str,
    "keep_fp32": lambda text: tuple(_items(text)),
}
OF_THE_PIPELINE = (*_PARSERS, "rules")
