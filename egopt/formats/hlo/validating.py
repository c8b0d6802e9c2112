"""The typing of the instructions that egopt rewrites or fuses. It relies on nothing unchecked."""

import re
from collections.abc import Callable, Sequence

from egopt.formats.hlo import opcodes
from egopt.formats.hlo.literals import parse_literal
from egopt.formats.hlo.module import Instruction, Module, Type, integers, tuple_of

Shape = tuple[int, ...]

_ARITIES = {
    **dict.fromkeys(opcodes.UNARY, 1),
    **dict.fromkeys(opcodes.BINARY, 2),
    **dict.fromkeys(("broadcast", "reshape", "bitcast", "transpose", "slice", "reverse"), 1),
    **{"copy": 1, "get-tuple-element": 1, "while": 1, "iota": 0, "pad": 2, "dot": 2},
    **{"select": 3, "clamp": 3},
}
_CHANGE_ELEMENT = frozenset({"convert", "real", "imag", "complex", "abs", "dot", "iota"})
_DIRECTIONS = ("EQ", "NE", "LT", "LE", "GT", "GE")


class _Fault(ValueError):
    pass


def fault_in(inst: Instruction, module: Module) -> str | None:
    try:
        arity = _ARITIES.get(inst.opcode, len(inst.operands))
        _require(arity == len(inst.operands), f"it takes {arity} operand{'s' * (arity != 1)}")
        if inst.opcode == "constant":
            parse_literal(inst.literal, inst.type)
        elif inst.opcode in _STRUCTURAL:
            _require_type(inst, _STRUCTURAL[inst.opcode](inst, module))
        elif inst.opcode in _SHAPES and _is_array_op(inst):
            _require(bool(inst.operands) or inst.opcode == "iota", "it has no operands")
            shape = _SHAPES[inst.opcode](inst, *(x.type.shape for x in inst.operands))
            _require_type(inst, Type(_element(inst), shape))
        if inst.opcode == "reduce":
            _require(len(inst.callees("to_apply")) == 1, "it needs the attribute to_apply")
    except ValueError as fault:
        return str(fault)
    return None


def slice_ranges(inst: Instruction) -> list[range]:
    spans = [integers(text) for text in re.findall(r"\[([^\]]*)\]", _attr(inst, "slice"))]
    is_sound = all(len(span) in (2, 3) and min(span[2:], default=1) > 0 for span in spans)
    _require(is_sound, "each axis of a slice is [start:limit] or [start:limit:stride]")
    return [range(*span) for span in spans]


def _is_array_op(inst: Instruction) -> bool:
    return inst.type.is_static and all(x.type.is_static for x in inst.operands)


def _require(condition: bool, cause: str) -> None:
    if not condition:
        raise _Fault(cause)


def _require_type(inst: Instruction, expected: Type) -> None:
    if not inst.type.fits(expected):
        raise _Fault(f"this {inst.opcode} gives {expected}, not {inst.type}")


def _attr(inst: Instruction, name: str) -> str:
    _require(name in inst.attrs, f"it needs the attribute {name}")
    return inst.attrs[name]


def _axes(inst: Instruction, name: str, rank: int) -> Shape:
    axes = integers(_attr(inst, name))
    is_sound = len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)
    _require(is_sound, f"{name} must name distinct axes below {rank}")
    return axes


def _element(inst: Instruction) -> str:
    data = inst.operands[:1] if inst.opcode == "dynamic-slice" else inst.operands
    if inst.opcode == "dynamic-update-slice":
        data = data[:2]
    elif inst.opcode == "select":
        _require(data[0].type.element == "pred", "its first operand must be a pred")
        data = data[1:]
    elements = sorted({x.type.element for x in data})
    # XLA lets floats of different widths meet. Such instructions are passed through.
    are_floats = all(element[0] in "fb" for element in (*elements, inst.type.element))
    if inst.opcode in _CHANGE_ELEMENT or are_floats:
        return inst.type.element
    _require(len(elements) == 1, f"its operands mix {' and '.join(elements)}")
    return "pred" if inst.opcode in ("compare", "is-finite") else elements[0]


def _elementwise(inst: Instruction, *shapes: Shape) -> Shape:
    if inst.opcode == "compare":
        _require(_attr(inst, "direction") in _DIRECTIONS, "its direction is not EQ, NE, LT, ...")
    full = shapes[1] if inst.opcode in ("select", "clamp") else shapes[0]
    may_be_scalar = {"select": (0,), "clamp": (0, 2)}.get(inst.opcode, ())
    for at, shape in enumerate(shapes):
        if shape != full and (shape or at not in may_be_scalar):
            raise _Fault(f"its operands have the shapes {list(full)} and {list(shape)}")
    return full


def _broadcast(inst: Instruction, shape: Shape) -> Shape:
    result = inst.type.shape
    axes = _axes(inst, "dimensions", len(result))
    is_sound = len(axes) == len(shape) and all(n in (1, result[a]) for n, a in zip(shape, axes))
    _require(is_sound, f"its dimensions do not carry {list(shape)} into {list(result)}")
    return result


def _reshape(inst: Instruction, shape: Shape) -> Shape:
    size = inst.operands[0].type.size
    _require(size == inst.type.size, f"it turns {size} elements into {inst.type.size}")
    return inst.type.shape


def _transpose(inst: Instruction, shape: Shape) -> Shape:
    axes = _axes(inst, "dimensions", len(shape))
    _require(len(axes) == len(shape), f"its dimensions must order all {len(shape)} axes")
    return tuple(shape[axis] for axis in axes)


def _slice(inst: Instruction, shape: Shape) -> Shape:
    ranges = slice_ranges(inst)
    is_inside = all(0 <= span.start <= span.stop <= n for span, n in zip(ranges, shape))
    _require(is_inside and len(ranges) == len(shape), f"the slice does not fit {list(shape)}")
    return tuple(map(len, ranges))


def _concatenate(inst: Instruction, *shapes: Shape) -> Shape:
    axes = _axes(inst, "dimensions", min(map(len, shapes)))
    _require(len(axes) == 1, "its dimensions must name one axis")
    rests = {(shape[: axes[0]], shape[axes[0] + 1 :]) for shape in shapes}
    _require(len(rests) == 1, f"its operands differ in more than axis {axes[0]}")
    before, after = rests.pop()
    return (*before, sum(shape[axes[0]] for shape in shapes), *after)


def _reduce(inst: Instruction, *shapes: Shape) -> Shape:
    _require(len(shapes) == 2 and not shapes[1], "it takes an array and a scalar to start from")
    axes = _axes(inst, "dimensions", len(shapes[0]))
    return tuple(extent for axis, extent in enumerate(shapes[0]) if axis not in axes)


def _dot(inst: Instruction, *shapes: Shape) -> Shape:
    extents: dict[str, set[Shape]] = {"batch": set(), "contracting": set()}
    free: list[int] = []
    for side, shape in zip(("lhs", "rhs"), shapes):
        bound: Shape = ()
        for role, seen in extents.items():
            name = f"{side}_{role}_dims"
            axes = _axes(inst, name, len(shape)) if name in inst.attrs else ()
            seen.add(tuple(shape[axis] for axis in axes))
            bound += axes
        free += [extent for axis, extent in enumerate(shape) if axis not in bound]
    for role, seen in extents.items():
        _require(len(seen) == 1, f"the {role} extents of its operands differ")
    return (*extents["batch"].pop(), *free)


def _dynamic_slice(inst: Instruction, shape: Shape, *_: Shape) -> Shape:
    sizes = integers(_attr(inst, "dynamic_slice_sizes"))
    is_inside = len(sizes) == len(shape) and all(n <= most for n, most in zip(sizes, shape))
    _require(is_inside, f"the slice does not fit {list(shape)}")
    return sizes


def _update(inst: Instruction, shape: Shape, *others: Shape) -> Shape:
    _require(bool(others), "it has no update")
    return shape


def _reverse(inst: Instruction, shape: Shape) -> Shape:
    _axes(inst, "dimensions", len(shape))
    return shape


def _iota(inst: Instruction) -> Shape:
    _axes(inst, "iota_dimension", len(inst.type.shape))
    return inst.type.shape


_SHAPES: dict[str, Callable[..., Shape]] = {
    **dict.fromkeys(opcodes.ELEMENTWISE, _elementwise),
    "broadcast": _broadcast,
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "concatenate": _concatenate,
    "reduce": _reduce,
    "dot": _dot,
    "dynamic-slice": _dynamic_slice,
    "dynamic-update-slice": _update,
    "reverse": _reverse,
    "iota": _iota,
}


def _part(inst: Instruction, module: Module) -> Type:
    whole, index = inst.operands[0].type, integers(_attr(inst, "index"))
    if whole.parts is None or len(index) != 1 or not 0 <= index[0] < len(whole.parts):
        raise _Fault(f"{whole} has no part {inst.attrs['index']}")
    return whole.parts[index[0]]


def _result(module: Module, name: str, arguments: Sequence[Instruction]) -> Type:
    callee = module.computations[name]
    taken, given = (tuple_of(x.type for x in xs) for xs in (callee.parameters, arguments))
    if not taken.fits(given):
        raise _Fault(f"{name} takes {taken}, but is given {given}")
    return callee.root.type


def _called(attr: str) -> Callable[[Instruction, Module], Type]:
    def result(inst: Instruction, module: Module) -> Type:
        _require(len(inst.callees(attr)) == 1, f"it needs the attribute {attr}")
        return _result(module, inst.callees(attr)[0], inst.operands)

    return result


def _while(inst: Instruction, module: Module) -> Type:
    _require(_called("condition")(inst, module) == Type("pred"), "its condition must be a pred[]")
    _require_type(inst, inst.operands[0].type)
    return _called("body")(inst, module)


def _conditional(inst: Instruction, module: Module) -> Type:
    names = opcodes.branches(inst)
    _require(0 < len(names) == len(inst.operands) - 1, "it needs one operand for each branch")
    selector = inst.operands[0].type
    is_sound = selector == Type("s32") or (selector == Type("pred") and len(names) == 2)
    _require(is_sound, f"{selector} cannot choose among {len(names)} branches")
    for name, operand in zip(names, inst.operands[1:]):
        _require_type(inst, _result(module, name, [operand]))
    return inst.type


_STRUCTURAL: dict[str, Callable[[Instruction, Module], Type]] = {
    "tuple": lambda inst, module: tuple_of(x.type for x in inst.operands),
    "get-tuple-element": _part,
    "call": _called("to_apply"),
    "fusion": _called("calls"),
    "while": _while,
    "conditional": _conditional,
}
