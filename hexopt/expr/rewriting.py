"""Families rebuilt from other terms, and expressions rebuilt with the members of one family replaced."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

from hexopt.expr import scalar
from hexopt.expr.anchors import Anchor, Family, anchors
from hexopt.expr.index import Index, loop_index
from hexopt.expr.scalar import DATA, Apply, Checked, DataIndex, Load, Scalar, SizeValue
from hexopt.expr.size import OPERATIONS, Call, Size, Sum, variables

F = TypeVar("F", bound=Family)


def with_terms_mapped(family: F, function: Callable[[Scalar], Scalar]) -> F:
    """A copy in which `function` is applied to each term of a reduction, or to each element of a product's operands."""

    def after(element: Callable[..., Scalar]) -> Callable[..., Scalar]:
        return lambda *index: function(element(*index))

    fields = {field.name: getattr(family, field.name) for field in dataclasses.fields(family)}
    mapped: dict[str, Any] = {name: after(each) for name, each in fields.items() if callable(each)}
    return dataclasses.replace(family, **mapped)


def replacing(family: Family, member: Callable[[Index], Scalar]) -> Callable[[Scalar], Scalar]:
    """A function that rewrites an expression. Whatever does not hold the family stays the same object."""

    @functools.cache
    def value(part: Scalar) -> Scalar:
        match part:
            case Anchor():
                index = tuple(map(size, part.index))
                return member(index) if part.family is family else enclosing(part.family).at(index)
            case Apply() | Checked():
                return scalar.rebuilt(part, tuple(map(value, part.parts)))
            case Load():
                return scalar.load(part.buffer, size(part.offset))
            case SizeValue():
                return scalar.from_size(size(part.size))
        return part

    def size(part: Size) -> Size:
        if DATA not in variables(part):
            return part
        if isinstance(part, DataIndex):
            return scalar.as_index(value(part.value), part.extent)
        if isinstance(part, Call):
            return OPERATIONS[part.name](*map(size, part.operands))
        assert isinstance(part, Sum)
        return sum(math.prod(map(size, monomial), start=factor) for monomial, factor in part.terms.items())

    @functools.cache
    def enclosing(outer: Family) -> Family:
        sample = outer.at(tuple(loop_index("i", extent) for extent in outer.shape))
        if all(anchor.family is not family for anchor in anchors(sample, nested=True)):
            return outer
        return with_terms_mapped(outer, value)

    return value
