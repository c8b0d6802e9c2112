"""From an ONNX graph to a `Graph`. An op that the tensor table lacks becomes a `Foreign` node."""

import heapq
from collections import ChainMap
from collections.abc import Hashable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from egopt.errors import EgoptError
from egopt.formats.onnx.messages import AttributeProto, GraphProto, NodeProto, TensorProto
from egopt.formats.onnx.model import (
    STANDARD_DOMAINS,
    Model,
    bodies,
    describe,
    nested_nodes,
    numpy_type,
    op_name,
)
from egopt.formats.onnx.operators import OLDEST_OPSET, is_in_opset, ops_by_onnx_name, read_attribute
from egopt.ir.graph import Attrs, Graph, Operation
from egopt.ir.vocabulary import VARIADIC
from egopt.targets.target import Call
from egopt.tensor.constants import PLAIN, Constant, Stored
from egopt.tensor.ops import OPS, TensorOp
from egopt.tensor.ops.attributes import Kind, integers

FOREIGN = "Foreign"

RANDOM = frozenset(
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial".split()
)
_PURE_DOMAINS = (*STANDARD_DOMAINS, "ai.onnx.ml")
_CONSTANT_TYPES = {"int": np.int64, "ints": np.int64, "float": np.float32, "floats": np.float32}

Names = MutableMapping[str, int]


@dataclass(eq=False)
class Foreign:
    """A node that passes through. Its operands are its inputs, then what its bodies capture."""

    proto: NodeProto
    captures: tuple[str, ...]
    # What makes two such nodes of equal operands equal, or None if nothing does.
    key: Hashable
    # Of a call that `--fuse` made: the function's body, and its nodes on these operands.
    definition: GraphProto | None = None
    steps: Sequence[Call] = ()
    # Of a standard node that a rule made: the opsets in which it is valid.
    opsets: Sequence[int] | None = None

    @staticmethod
    def of(attrs: Attrs) -> "Foreign":
        """The one attribute of a node whose op is `FOREIGN`."""
        node: Foreign = attrs[0]
        return node

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Foreign) and self.key is not None and self.key == other.key
        )

    def __hash__(self) -> int:
        return id(self) if self.key is None else hash(self.key)

    def __repr__(self) -> str:
        return ".".join(filter(None, (self.proto.domain, self.proto.op_type)))


@dataclass
class Scope:
    """One ONNX graph as a `Graph`. Its first roots are its outputs; the rest may have effects."""

    proto: GraphProto
    graph: Graph = field(default_factory=Graph)
    # For the nodes that have them: the name of the value, and what the node was read from.
    names: dict[int, str] = field(default_factory=dict)
    sources: dict[int, NodeProto | TensorProto] = field(default_factory=dict)
    # The If nodes that are left: where each stands among the nested graphs, and its condition.
    branches: dict[tuple[int, ...], int] = field(default_factory=dict)


def build_scope(
    model: Model,
    proto: GraphProto,
    captures: Sequence[str] = (),
    taken: dict[tuple[int, ...], bool] | None = None,
) -> Scope:
    """`taken` says, for some of the scope's `branches`, which way they go. Those are inlined."""
    return Builder(model, proto, taken or {}).run(captures)


def constant_of(node: Operation) -> Constant | None:
    return node.attrs[0] if node.op == "Const" else None


def captured_names(node: NodeProto) -> tuple[str, ...]:
    found: dict[str, None] = {}
    for body in bodies(node):
        own = {value.name for value in body.input} | {tensor.name for tensor in body.initializer}
        own.update(sparse.values.name for sparse in body.sparse_initializer)
        own.update(name for inner in body.node for name in inner.output)
        read = [name for inner in body.node for name in _reads(inner)]
        read += [value.name for value in body.output]
        found.update(dict.fromkeys(name for name in read if name and name not in own))
    return tuple(found)


def _reads(node: NodeProto) -> tuple[str, ...]:
    return (*node.input, *captured_names(node)) if node.attribute else tuple(node.input)


class Builder:
    def __init__(self, model: Model, proto: GraphProto, taken: dict[tuple[int, ...], bool]) -> None:
        self.model = model
        self.opset = model.opset
        self.taken = taken
        self.ops = ops_by_onnx_name() if self.opset >= OLDEST_OPSET else {}
        self.scope = Scope(proto)
        self.nodes = self.scope.graph.nodes
        self.effects: list[int] = []
        self.absent = self._add("Absent")
        self.constants: dict[bytes, Constant] = {}
        self.updated = _updated_names(proto)

    def run(self, captures: Sequence[str]) -> Scope:
        proto = self.scope.proto
        fixed = [sparse.values.name for sparse in proto.sparse_initializer]
        trains = bool(self.model.proto.training_info)
        fixed += [t.name for t in proto.initializer if trains or t.name in self.updated]
        names: Names = {"": self.absent}
        for name in (*captures, *(value.name for value in proto.input), *fixed):
            self._name(names, name, self._add("Input", (name,)))
        self.scope.graph.roots = self._graph(proto, names, (), set(names))
        self.scope.graph.roots += self.effects
        return self.scope

    def _add(self, op: str, attrs: Attrs = (), args: Sequence[int] = ()) -> int:
        self.nodes.append(Operation(op, attrs, tuple(args)))
        return len(self.nodes) - 1

    def _name(self, names: Names, name: str, value: int) -> None:
        if name:
            names[name] = value
            self.scope.names.setdefault(value, name)

    def _graph(
        self, proto: GraphProto, names: Names, path: tuple[int, ...], inputs: set[str]
    ) -> list[int]:
        for tensor in proto.initializer:
            # An initializer that is also an input is only a default.
            if tensor.name not in inputs:
                value = self._add("Const", (self.model.constant(tensor),))
                self._name(names, tensor.name, value)
                self.scope.sources[value] = tensor
        nodes = list(proto.node)
        given = {value.name for value in proto.input} | {t.name for t in proto.initializer}
        for node in nodes:
            if not given.isdisjoint(node.output) and (twice := given & {*node.output} - {""}):
                raise EgoptError(
                    f'{describe(node)} makes "{min(twice)}", which is an input or a weight too'
                )
        reads = list(map(_reads, nodes))
        used = {name for read in reads for name in read} | {value.name for value in proto.output}
        used.discard("")
        for at in _in_order(nodes, reads, names):
            node, args = nodes[at], [names[name] for name in reads[at]]
            for name, value in zip(node.output, self._node(node, args, names, used, (*path, at))):
                self._name(names, name, value)
        for output in proto.output:
            if output.name not in names:
                raise EgoptError(f'nothing makes the output "{output.name}"')
        return [names[output.name] for output in proto.output]

    def _node(
        self, node: NodeProto, args: list[int], names: Names, used: set[str], path: tuple[int, ...]
    ) -> list[int]:
        op, outputs = node.op_type, list(node.output)
        if not self.updated.isdisjoint(outputs):
            return self._foreign(node, args)
        if node.domain in STANDARD_DOMAINS:
            if op == "Constant" and (const := self._constant(node)) is not None:
                return [self._add("Const", (const,))]
            if op == "If" and (branch := self._taken_branch(node, args, path)) is not None:
                return self._graph(branch, ChainMap({}, names), path, set())
        name = op if node.domain in STANDARD_DOMAINS else f"{node.domain}.{op}"
        for definition in self.ops.get(name, ()) if outputs else ():
            if (decoded := self._decode(definition, node, args)) is None:
                continue
            count, spare = definition.count_results(decoded[0]), definition.spelling.spare_outputs
            if len(outputs) == count or (spare and used.isdisjoint(outputs[count:])):
                value = self._add(definition.name, *decoded)
                self.scope.sources[value] = node
                return [value] if definition.results == 1 else self._parts(value, count)
        return self._foreign(node, args)

    def _parts(self, whole: int, count: int) -> list[int]:
        return [self._add("Get", (index,), [whole]) for index in range(count)]

    def _foreign(self, node: NodeProto, args: list[int]) -> list[int]:
        is_pure = bool(node.domain) and op_name(node) in self.model.pure_ops
        acts = (not is_pure and may_have_effects(node)) or not self.updated.isdisjoint(node.output)
        key: Hashable = None
        # Two equal outputs need an Identity, which takes no maps, and once took only tensors.
        is_container = node.op_type == "ZipMap" or (
            self.opset < 16 and ("Sequence" in node.op_type or "Optional" in node.op_type)
        )
        if not acts and not is_container and node.op_type != "Dropout" and not bodies(node):
            key = key_of(node)
        value = self._add(FOREIGN, (Foreign(node, captured_names(node), key),), args)
        self.scope.sources[value] = node
        if acts:
            self.effects.append(value)
        return [value] if len(node.output) == 1 else self._parts(value, len(node.output))

    def _taken_branch(
        self, node: NodeProto, args: list[int], path: tuple[int, ...]
    ) -> GraphProto | None:
        arms = {attribute.name: attribute.g for attribute in node.attribute}
        if len(node.input) != 1 or not all(
            name in arms and len(arms[name].output) == len(node.output)
            for name in ("then_branch", "else_branch")
        ):
            raise EgoptError(f"{describe(node)} needs a condition and two branches that fit it")
        if path in self.taken:
            return arms["then_branch" if self.taken[path] else "else_branch"]
        if not self.updated and not any(arm.sparse_initializer for arm in arms.values()):
            self.scope.branches[path] = args[0]
        return None

    def _constant(self, node: NodeProto) -> Constant | None:
        if len(node.attribute) != 1:
            return None
        attribute = node.attribute[0]
        kind = attribute.name.removeprefix("value_")
        if kind in _CONSTANT_TYPES:
            if attribute.type != getattr(AttributeProto, kind.upper()):
                return None
            return Stored(np.array(read_attribute(attribute, self.model), _CONSTANT_TYPES[kind]))
        if attribute.type != AttributeProto.TENSOR:
            return None
        if attribute.t.ByteSize() > 256:
            return self.model.constant(attribute.t)
        # Exporters repeat a few small constants thousands of times.
        key = attribute.t.SerializeToString()
        if key not in self.constants:
            self.constants[key] = self.model.constant(attribute.t)
        return self.constants[key]

    def _decode(
        self, op: TensorOp, node: NodeProto, args: list[int]
    ) -> tuple[Attrs, list[int]] | None:
        """None if the node says anything that the op cannot."""
        spelling = op.spelling
        given = {one.name: read_attribute(one, self.model) for one in node.attribute}
        pads = given.get("pads")
        if given.get("auto_pad", "NOTSET") != "NOTSET" and isinstance(pads, tuple) and any(pads):
            return None  # ONNX allows only one of them, and runtimes differ on which one counts.
        if self.opset < spelling.operands_since:
            old = [given.pop(name, ()) for name in spelling.old_attrs]
            if len(args) != 1 or not all(map(integers().admits, old)):
                return None
            args = args + list(map(self._ints, old))
        arity = len(args) if op.arity == VARIADIC else op.arity
        args = args + [self.absent] * (arity - len(args))
        missing = (at for at, arg in enumerate(args) if arg == self.absent)
        if not args or len(args) > arity or any(at not in op.optional for at in missing):
            return None
        given |= {
            key: n
            for key, n in (("count", len(node.output)), ("draw", len(self.nodes)))
            if key in op.declared
        }
        attrs = []
        for name, attr in op.declared.items():
            value = given.pop(name, attr.default)
            if attr.kind is Kind.TYPE and isinstance(value, int):
                value = dtype if (dtype := numpy_type(value)) in PLAIN else None
            if not attr.admits(value) or (attr.is_flag and value not in (0, 1)):
                return None
            attrs.append(value)
        extras = spelling.extras
        if any(name not in extras or extras[name] not in (None, given[name]) for name in given):
            return None
        if not is_in_opset(op, tuple(attrs), self.opset):
            return None
        return tuple(attrs), args

    def _ints(self, values: object) -> int:
        if values == ():
            return self.absent
        return self._add("Const", (Stored(np.array(values, np.int64)),))


def key_of(node: NodeProto) -> Hashable:
    attributes = sorted(attribute.SerializeToString() for attribute in node.attribute)
    return node.domain, node.op_type, node.overload, tuple(map(bool, node.output)), *attributes


def may_have_effects(node: NodeProto) -> bool:
    """A random draw moves a shared generator on, and nothing is known of an op that ONNX lacks."""
    if node.domain not in _PURE_DOMAINS or node.op_type in RANDOM or _is_training(node):
        return True
    if node.op_type not in OPS and node.op_type != "Constant" and not is_defined(node):
        return True
    return any(may_have_effects(inner) for body in bodies(node) for inner in body.node)


def is_defined(node: NodeProto) -> bool:
    if node.op_type in RANDOM and node.domain in STANDARD_DOMAINS:
        return True  # These are common, and importing onnx is slow.
    from onnx import defs

    return bool(defs.has(node.op_type, "" if node.domain in STANDARD_DOMAINS else node.domain))


def _is_training(node: NodeProto) -> bool:
    return node.op_type == "BatchNormalization" and len(node.output) > 1


def _updated_names(graph: GraphProto) -> set[str]:
    """The values that a runtime overwrites in place, so that each needs memory of its own."""
    nodes = list(nested_nodes(graph.node))
    names = {name for node in nodes if _is_training(node) for name in node.input[3:]}
    for node in reversed(nodes) if names else ():
        if node.op_type == "Identity" and not names.isdisjoint(node.output):
            names.update(node.input)
    return names


def _in_order(nodes: list[NodeProto], reads: list[tuple[str, ...]], names: Names) -> Iterator[int]:
    """The nodes in their own order, but each after those that it reads. `names` grows meanwhile."""
    makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    if len(makers) != sum(bool(name) for node in nodes for name in node.output):
        twice = next(
            n for at, node in enumerate(nodes) for n in node.output if makers.get(n, at) != at
        )
        raise EgoptError(f'two nodes make the value "{twice}"')
    waiting: dict[str, list[int]] = {}
    ready: list[int] = []
    for first in range(len(nodes)):
        heapq.heappush(ready, first)
        while ready:
            at = heapq.heappop(ready)
            for name in reads[at]:
                if name not in names:
                    waiting.setdefault(name, []).append(at)
                    break
            else:
                yield at
                for name in nodes[at].output if waiting else ():
                    for reader in waiting.pop(name, ()):
                        heapq.heappush(ready, reader)
    for name, readers in waiting.items():
        if name not in makers:
            raise EgoptError(f'{describe(nodes[readers[0]])} reads "{name}", which nothing makes')
    if waiting:
        awaited = {reader: name for name, readers in waiting.items() for reader in readers}
        seen, at = set(), min(awaited)
        while at not in seen:
            seen.add(at)
            at = makers[awaited[at]]
        raise EgoptError(f"the graph has a cycle through {describe(nodes[at])}")
