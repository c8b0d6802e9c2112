"""Opening calls, fusions and known branches, with the tidying that needs no algebra.

No rule can do this, because a computation that an instruction calls is outside its e-graph.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from egopt.formats.hlo.module import Computation, Instruction
from egopt.formats.hlo.opcodes import Effects, is_plain

# The body that takes an instruction's place and the operands that it is given, or None.
Opener = Callable[[Instruction], tuple[Computation, Sequence[Instruction]] | None]


@dataclass
class _Frame:
    caller: Instruction | None
    body: Computation
    rest: Iterator[Instruction]
    copies: dict[Instruction, Instruction]


def flatten(
    computation: Computation,
    effects: Effects,
    opens: Opener = lambda inst: None,
    *,
    merges: Callable[[Instruction], bool] = lambda inst: True,
) -> Computation:
    """A copy with bodies opened, tuples seen through, repeats merged and dead code dropped."""
    made: list[Instruction] = []
    known: dict[Hashable, Instruction] = {}
    outermost = _Frame(None, computation, iter(computation.instructions), {})
    frames = [outermost]
    while frames:
        frame = frames[-1]
        copies = frame.copies
        for inst in frame.rest:
            if inst in copies:
                continue
            if opened := opens(inst):
                body, arguments = opened
                given = {one: copies[x] for one, x in zip(body.parameters, arguments)}
                frames.append(_Frame(inst, body, iter(body.instructions), given))
                break
            copy = inst.copy([copies[x] for x in inst.operands], [copies[x] for x in inst.controls])
            if frame.caller and frame.caller.opcode == "fusion":
                root = frame.body.root
                copy.was_fusion = inst is root or (root.opcode == "tuple" and inst in root.operands)
            same = _picked(copy)
            if same is None and merges(copy) and not effects.is_unique(copy):
                same = known.setdefault((copy.meaning, copy.operands), copy)
                same.was_fusion |= copy.was_fusion
            copies[inst] = same or copy
            if copies[inst] is copy:
                made.append(copy)
        else:
            frames.pop()
            if frame.caller:
                frames[-1].copies[frame.caller] = copies[frame.body.root]
    root = outermost.copies[computation.root]
    return without_dead_code(computation.with_body(made, root), effects)


def _picked(inst: Instruction) -> Instruction | None:
    if inst.opcode == "get-tuple-element" and is_plain(inst):
        whole = inst.operands[0]
        if whole.opcode == "tuple" and is_plain(whole):
            return whole.operands[inst.integers("index")[0]]
    return None


def must_stay(inst: Instruction, effects: Effects) -> bool:
    return inst.opcode == "parameter" or bool(inst.controls) or effects.must_run(inst)


def without_dead_code(computation: Computation, effects: Effects) -> Computation:
    live = {computation.root}
    for inst in reversed(computation.instructions):
        if inst in live or must_stay(inst, effects):
            live.add(inst)
            live.update(inst.inputs)
    kept = [inst for inst in computation.instructions if inst in live]
    return computation.with_body(kept, computation.root)
