"""What the engine must know of a kind of program: its vocabulary and its meaning."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Generic, TypeVar

from egopt.ir.graph import Attrs, Operation

F = TypeVar("F")

VARIADIC = -1
MATH_LEVELS = ("exact", "rounding", "fast")
# The maker of the leaves that `Semantics.literal` gives.
FOLDING = "constant-folding"
# A family that no rule can name. If ops are in it, a rewrite may have a variable for its left side.
EVERY_OP = "(every op)"


@dataclass(frozen=True)
class Op:
    """An op as rules write it: `(Name operand... attribute... :name attribute...)`.

    A variadic op takes its operands as one vector. A family lets one rule cover many ops:
    `(Family f operand...)` matches any member, and `f` stands for the op with its attributes.
    A family whose members differ in arity is variadic.
    """

    name: str
    arity: int
    attrs: tuple[str, ...] = ()
    commutative: bool = False
    families: tuple[str, ...] = ()
    # What an attribute is where a rule omits it.
    defaults: Mapping[str, object] = field(default_factory=dict, hash=False)
    # A rule may omit the operands after so many. They are then the vocabulary's `absent` leaf.
    operands_required: int | None = None


@dataclass(frozen=True)
class Function:
    """A pure function that rules may call. A term reaches it as the fact of its e-class.

    It returns None where it has no answer, and the rule then does not fire. If it answers only
    for a first argument that carries some tag, naming that `tag` lets the search skip the rest.
    """

    call: Callable[..., Any]
    tag: str | None = None


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The ops and functions that rules may name, and the folders of `rules/` written in them."""

    name: str
    ops: Mapping[str, Op]
    functions: Mapping[str, Function] = field(default_factory=dict)
    rule_folders: tuple[str, ...] = ()
    # Folders that only some targets or formats add. `--skip` takes their names everywhere.
    other_folders: tuple[str, ...] = ()
    default_math: str = "exact"
    # Rewrites made outside the rule files that `--skip` turns off too, each with its equation.
    builtins: Mapping[str, str] = field(default_factory=dict)
    # For each rule of a release that is gone, the rules that `--skip` of its name turns off now.
    successors: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Rulesets that run after the others have stopped, since no other rule needs what they make.
    closing: tuple[str, ...] = ()
    # From an op, the name of an attribute and a value, to why no node can have that, if none can.
    attribute_flaw: Callable[[str, str, Any], str | None] = lambda op, name, value: None
    # Whether a graph whose e-graph filled up may be saturated again, from its best form so far.
    restarts: bool = False
    # The leaf that stands for an operand that is left out.
    absent: str = "Absent"
    # Lets a pattern have a number for an operand. From the op or family, the number, and names for
    # the other operands, to the text of the guards under which the term `constant` is `value`.
    literal_guards: Callable[[str, float, Sequence[str]], str] | None = None
    # From a rule as its file has it, to one in the words that are declared here.
    respell: Callable[[Any], Any] = lambda rule: rule


class Conflict(Exception):
    """Two facts about one e-class contradict each other, so some rule is unsound."""


class Semantics(Generic[F]):
    """The e-class analysis and the cost model for one graph. Facts are never changed in place."""

    # Ops of two operands whose order means nothing at all. Both orders are then one e-node.
    commutative: frozenset[str] = frozenset()
    # False if facts never decide what a rule without guards does, so they may be worked out late.
    steers: bool = True
    # Whether a node of the input that costs infinity must go wherever it can, at any price.
    is_strict: bool = False
    # Where rules find one of these ops and the output lacks it, the report says why.
    # Each has the name that the output would give it.
    fusions: Mapping[str, str] = MappingProxyType({})

    def analyze(self, op: str, attrs: Attrs, operands: Sequence[F]) -> F:
        """What is known of a node's value, given what is known of its operands."""
        raise NotImplementedError

    def join(self, old: F, new: F) -> F:
        """Both facts as one; `old` itself if `new` adds nothing. May raise `Conflict`."""
        return old

    def is_idle(self, op: str, attrs: Attrs, operand: F) -> bool:
        """Whether a node of one operand would just be that operand. Rules then do not build it."""
        return False

    def flaw(self, op: str, attrs: Attrs, operands: Sequence[F]) -> str | None:
        """Why a node that a user's rule wants to build is ill-formed, if it is."""
        return None

    def revise(self) -> bool:
        """Called when the input is in. True loads it again, to use what was learned late."""
        return False

    def literal(self, fact: F) -> Operation | None:
        """A leaf with this value, if the value is known: constant folding."""
        return None

    def identity(self, fact: F) -> Hashable | None:
        """A key that determines the value. E-classes with equal keys are merged."""
        return None

    def tags(self, fact: F) -> Iterable[str]:
        return ()

    def is_constant(self, fact: F) -> bool:
        """No inexact rule rewrites such a class, or two constants could be proved equal."""
        return False

    def is_settled(self, fact: F) -> bool:
        """Nothing beats the literal of such a class, so no rule rewrites it."""
        return False

    def cost(self, op: str, attrs: Attrs, operands: Sequence[F], fact: F) -> float:
        """The price of one node. Infinity bars it from the output, unless it is in the input."""
        raise NotImplementedError

    def price(self, op: str, attrs: Attrs, operands: Sequence[F], fact: F) -> Sequence[float]:
        """The cost, and then the node's load on each of the `allowances`."""
        return (self.cost(op, attrs, operands, fact),)

    def allowances(self) -> Sequence[tuple[float, bool]]:
        """For each bound beside the cost, such as size: by how much a result may pass the input,
        and whether a node that the input repeats counts each time.
        """
        return ()

    def times(self, op: str, attrs: Attrs, operands: Sequence[F], fact: F) -> Sequence[float]:
        """What a node takes in each workload, without the part of its cost that breaks ties."""
        return [self.cost(op, attrs, operands, fact)]

    def refusal(self, op: str, attrs: Attrs, operands: Sequence[F], fact: F) -> str | None:
        """Why one of the `fusions` cannot be written as that op, if it cannot."""
        return None

    def label(self, op: str, attrs: Attrs) -> str:
        """The op as a dump shows it."""
        return f"{op}[{', '.join(map(str, attrs))}]" if attrs else op

    def type_name(self, fact: F) -> str:
        return "Value"
