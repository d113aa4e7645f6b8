"""The variants of one domain that any process has made, so that a warm session lowers nothing."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from hexopt.ep.caching import fingerprints, stored
from hexopt.ep.programs.plan import Variant
from hexopt.ep.programs.shape_program import ShapeProgram

_MOST_VARIANTS = 64  # of a domain; the newest stay


class StoredVariants:
    """One entry lists their shape programs, which tell what each accepts. Each variant is an entry of its own."""

    def __init__(self, model: ir.Model, *basis: object) -> None:
        """The model must still have its constants. `basis` is all else that a variant depends on."""
        self._index = stored.name_of("variants", fingerprints.of_structure(model), *basis)

    def find_or_make(self, key: Sequence[int], make: Callable[[], Variant]) -> Variant:
        listed: tuple[ShapeProgram, ...] = stored.read(self._index) or ()
        for shapes in listed:
            if shapes.accepts(key) and (found := stored.read(self._name(shapes))):
                return found  # type: ignore[no-any-return]
        variant = make()
        stored.write(self._name(variant.shapes), variant)
        # Of two processes that list a variant at once, one loses its own, and makes it again next time.
        others = (shapes for shapes in listed if shapes != variant.shapes)
        stored.write(self._index, (variant.shapes, *others)[:_MOST_VARIANTS])
        return variant

    def _name(self, shapes: ShapeProgram) -> str:
        return stored.name_of("variant", self._index, shapes)
