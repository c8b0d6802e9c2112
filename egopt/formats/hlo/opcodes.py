"""What egopt knows of HLO's opcodes. Any other passes through, as if it had a side effect."""

from egopt.formats.hlo.literals import is_elided
from egopt.formats.hlo.module import NOTES, Instruction, Module

UNARY = frozenset(
    """abs acos acosh asin asinh atanh cbrt ceil convert cosh cosine count-leading-zeros erf
    exponential exponential-minus-one floor imag is-finite log log-plus-one logistic negate not
    popcnt real reduce-precision round-nearest-afz round-nearest-even rsqrt sign sine sinh sqrt
    tan tanh""".split()
)
BINARY = frozenset(
    """add and atan2 compare complex divide maximum minimum multiply or power remainder shift-left
    shift-right-arithmetic shift-right-logical subtract xor""".split()
)
ELEMENTWISE = UNARY | BINARY | {"select", "clamp"}
# These run the computations that they name as sequences of kernels.
CONTROL_FLOW = frozenset({"while", "conditional", "call"})
# These only name memory that is there already.
NO_KERNEL = CONTROL_FLOW | {
    *("parameter", "constant", "tuple", "get-tuple-element", "bitcast"),
    *("opt-barrier", "after-all", "add-dependency", "domain"),
}
_OTHER_PURE = frozenset(
    """batch-norm-grad batch-norm-inference batch-norm-training bitcast bitcast-convert broadcast
    cholesky concatenate constant convolution copy dot dynamic-reshape dynamic-slice
    dynamic-update-slice fft fusion gather get-dimension-size get-tuple-element iota map pad
    parameter ragged-dot reduce reduce-window reshape reverse rng-bit-generator scatter
    select-and-scatter set-dimension-size slice sort topk transpose triangular-solve
    tuple""".split()
)
_PURE = ELEMENTWISE | CONTROL_FLOW | _OTHER_PURE

# The attributes that belong to an opcode's meaning. Any other, such as a sharding, is a wish of
# the author's about that very instruction, which therefore stays.
_OWN_ATTRS = {
    **dict.fromkeys(
        ("broadcast", "transpose", "concatenate", "reverse"), frozenset({"dimensions"})
    ),
    "compare": frozenset({"direction", "type"}),
    "reduce-precision": frozenset({"exponent_bits", "mantissa_bits"}),
    "reduce": frozenset({"dimensions", "to_apply"}),
    "slice": frozenset({"slice"}),
    "dynamic-slice": frozenset({"dynamic_slice_sizes"}),
    "pad": frozenset({"padding"}),
    "iota": frozenset({"iota_dimension"}),
    "get-tuple-element": frozenset({"index"}),
    "call": frozenset({"to_apply"}),
    "conditional": frozenset({"branch_computations", "true_computation", "false_computation"}),
    "dot": frozenset(
        f"{side}_{role}_dims" for side in ("lhs", "rhs") for role in ("batch", "contracting")
    ),
}


def is_plain(inst: Instruction) -> bool:
    """Nothing is asked of it but its value, so it may be rewritten, copied or fused."""
    own = _OWN_ATTRS.get(inst.opcode, NOTES)
    return not inst.is_frozen and all(key in own or key in NOTES for key in inst.attrs)


def is_generated(fusion: Instruction) -> bool:
    """Whether XLA makes a fusion's kernel from its body, and not by calling on a library."""
    return fusion.attrs.get("kind") in ("kLoop", "kInput")


def is_remade(fusion: Instruction) -> bool:
    """A library fusion that XLA's CPU pipeline makes again from the bare instructions."""
    config = fusion.attrs.get("backend_config", "")
    return fusion.attrs.get("kind") == "kOutput" or "__ynn_fusion" in config


def branches(conditional: Instruction) -> list[str]:
    """The computations of a conditional, in the order of its operands."""
    return conditional.callees("branch_computations", "true_computation", "false_computation")


def reducer_opcode(reduce: Instruction, module: Module) -> str | None:
    """The one op that a reduction applies to its two arguments, if it does no more."""
    reducer = module.computations[reduce.callees("to_apply")[0]]
    root, parameters = reducer.root, reducer.parameters
    is_simple = len(parameters) == len(root.operands) == 2 == len(reducer.instructions) - 1
    return root.opcode if is_simple and set(parameters) == set(root.operands) else None


class Effects:
    """Which instructions do more than compute a value."""

    def __init__(self, module: Module) -> None:
        self._effectful: set[str] = set()
        for computation in module.reachable():
            if any(map(self.must_run, computation.instructions)):
                self._effectful.add(computation.name)

    def must_run(self, inst: Instruction) -> bool:
        if inst.opcode == "custom-call":
            if inst.attrs.get("custom_call_has_side_effect") == "true":
                return True
        elif inst.opcode not in _PURE:
            return True
        return bool(self._effectful) and not self._effectful.isdisjoint(inst.callees())

    def is_unique(self, inst: Instruction) -> bool:
        """Two such instructions that read alike may still differ in value or in effect."""
        if inst.is_frozen or inst.opcode == "custom-call" or is_elided(inst.literal):
            return True
        return self.must_run(inst)
