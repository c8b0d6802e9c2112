"""Where a pointer leads, and what is known of the memory there."""

from collections.abc import Sequence
from typing import NamedTuple

from egopt.formats.spirv.grammar import STORAGE_CLASS
from egopt.formats.spirv.module import Module
from egopt.formats.spirv.opcodes import CHAINS

PHYSICAL = STORAGE_CLASS["PhysicalStorageBuffer"]
PRIVATE = (STORAGE_CLASS["Function"], STORAGE_CLASS["Private"])
_BUFFERS = (STORAGE_CLASS["Uniform"], STORAGE_CLASS["StorageBuffer"])
_ARRAYS = ("TypeArray", "TypeRuntimeArray")
_CHANGING = ("Volatile", "Coherent")


class Path(NamedTuple):
    """The way from a pointer down some indices. Element 0 stands for an index that is not safe."""

    storage: int
    type: int  # Of what lies at its end.
    is_safe: tuple[bool, ...]  # For each index, whether it is sure to be in range.
    lengths: tuple[int | None, ...]  # For each index, its range if that is a constant.
    offset: int  # In bytes, where the layout is explicit.
    readonly: bool
    volatile: bool
    is_in_buffer: bool  # Only the size of what is bound says whether its end exists.
    picks_buffer: bool  # Its first index chooses among descriptors.


def follow(module: Module, pointer_type: int, indices: Sequence[int | None]) -> Path | None:
    """An index is None if it is no constant. Returns None for a way that egopt does not know."""
    pointer = module.definition(pointer_type)
    if pointer.name != "TypePointer":
        return None
    storage, type_ = pointer.operands[:2]
    picks_buffer = storage in _BUFFERS and module.definition(type_).name in _ARRAYS
    is_in_buffer = storage == STORAGE_CLASS["StorageBuffer"] or picks_buffer
    readonly, volatile, is_in_element, offset = False, False, False, 0
    is_safe: list[bool] = []
    lengths: list[int | None] = []
    for index in indices:
        name, _, _, words, _ = module.definition(type_)
        is_in_buffer |= module.has_mark(type_, "BufferBlock")
        if name == "TypeStruct" and index is not None and index < len(words):
            readonly |= module.has_mark(type_, "NonWritable", member=index)
            readonly |= storage == STORAGE_CLASS["Uniform"] and module.has_mark(type_, "Block")
            volatile |= module.has_mark(type_, *_CHANGING, member=index)
            offset += _mark(module, type_, "Offset", index)
            is_safe.append(True)
            lengths.append(len(words))
            type_ = words[index]
        elif name in (*_ARRAYS, "TypeVector", "TypeMatrix"):
            lengths.append(_length(module, type_))
            # Specialization may shrink an array to one element, and the zero page may be too small.
            sure = 1 if storage == PHYSICAL else lengths[-1] or 1
            if name in _ARRAYS and not (picks_buffer and not is_safe):
                # Of a buffer's outermost array only element 0 is promised, whatever its length.
                sure = 1 if is_in_buffer and not is_in_element else sure
                is_in_element = True
            is_safe.append(index is not None and index < sure)
            type_ = words[0]
        else:
            return None
    readonly |= storage in (STORAGE_CLASS["PushConstant"], STORAGE_CLASS["Input"])
    flags = readonly, volatile, is_in_buffer, picks_buffer
    return Path(storage, type_, tuple(is_safe), tuple(lengths), offset, *flags)


def trace(module: Module, pointer: int) -> Path | None:
    """The way to a pointer of the input, from its variable or its physical address."""
    chains: list[tuple[int, ...]] = []
    while (step := module.definition(pointer)).name in (*CHAINS, "CopyObject"):
        chains.append(step.operands[1:])
        pointer = step.operands[0]
        if module.definition(pointer).offset >= step.offset:
            return None
    indices = [module.constant(index) for chain in reversed(chains) for index in chain]
    path = follow(module, step.type, indices)
    if path is None or (step.name != "Variable" and path.storage != PHYSICAL):
        return None
    return path._replace(
        readonly=path.readonly or module.has_mark(pointer, "NonWritable"),
        volatile=path.volatile or module.has_mark(pointer, *_CHANGING),
    )


def size_bound(module: Module, type_id: int) -> int | None:
    """At least the bytes that a value with an explicit layout spans, where that is plain."""
    size = 0
    while True:
        name, _, _, words, _ = module.definition(type_id)
        if name in ("TypeInt", "TypeFloat", "TypePointer"):
            return size + (8 if name == "TypePointer" else words[0] // 8)
        if name == "TypeVector":
            return size + 8 * words[1]
        if name == "TypeArray" and (length := _length(module, type_id)):
            return size + length * _mark(module, type_id, "ArrayStride")
        if name != "TypeStruct" or not words:
            return None
        offset, last = max((_mark(module, type_id, "Offset", at), at) for at in range(len(words)))
        if module.definition(words[last]).offset >= module.definition(type_id).offset:
            return None
        size, type_id = size + offset, words[last]


def _length(module: Module, type_id: int) -> int | None:
    name, _, _, words, _ = module.definition(type_id)
    if name == "TypeRuntimeArray":
        return None
    return module.constant(words[1]) if name == "TypeArray" else words[1]


def _mark(module: Module, id_: int, decoration: str, member: int = -1) -> int:
    return (module.mark(id_, decoration, member) or (0,))[0]
