"""Dominators and loops."""

from functools import cached_property

from egopt.scalar.function import Function


def reverse_postorder(function: Function) -> list[int]:
    """The labels of the blocks that the entry reaches."""
    blocks, entry = function.blocks, function.entry
    order: list[int] = []
    seen = {entry}
    stack = [(entry, reversed(blocks[entry].exit.edges))]
    while stack:
        for label, _ in stack[-1][1]:
            if label not in seen:
                seen.add(label)
                stack.append((label, reversed(blocks[label].exit.edges)))
                break
        else:
            order.append(stack.pop()[0])
    return order[::-1]


class Flow:
    """The reachable blocks, numbered in preorder of the dominator tree.

    So block `a` dominates block `b` exactly if `a <= b < ends[a]`.
    """

    def __init__(self, function: Function) -> None:
        order = reverse_postorder(function)
        ranks = {label: rank for rank, label in enumerate(order)}
        sources: list[list[int]] = [[] for _ in order]
        for rank, label in enumerate(order):
            for edge in function.blocks[label].exit.edges:
                sources[ranks[edge.label]].append(rank)
        parents = _immediate_dominators(sources)
        sizes = [1] * len(order)
        for rank in range(len(order) - 1, 0, -1):
            sizes[parents[rank]] += sizes[rank]
        numbers, free = [0] * len(order), [1] * len(order)
        for rank in range(1, len(order)):
            numbers[rank] = free[parents[rank]]
            free[parents[rank]] += sizes[rank]
            free[rank] = numbers[rank] + 1
        by_number = sorted(range(len(order)), key=numbers.__getitem__)
        self.labels = [order[rank] for rank in by_number]
        self.numbers = dict(zip(order, numbers))
        self.blocks = [function.blocks[label] for label in self.labels]
        self.parents = [numbers[parents[rank]] for rank in by_number]
        self.ends = [numbers[rank] + sizes[rank] for rank in by_number]
        # One entry for each incoming edge.
        self.sources = [[numbers[source] for source in sources[rank]] for rank in by_number]

    def dominates(self, first: int, second: int) -> bool:
        return first <= second < self.ends[first]

    def common_dominator(self, first: int, second: int) -> int:
        while not first <= second < self.ends[first]:
            first = self.parents[first]
        return first

    @cached_property
    def is_reducible(self) -> bool:
        """Whether every cycle is a loop with one header."""
        return all(
            source < self.ends[block]
            for block, sources in enumerate(self.sources)
            for source in sources
        )

    @cached_property
    def loops(self) -> "Loops":
        return Loops(self)


class Loops:
    """A loop goes by the number of its header, and -1 stands for none."""

    def __init__(self, flow: Flow) -> None:
        count = len(flow.blocks)
        self.innermost = [-1] * count
        self.outer = [-1] * count  # For a header, the loop around its own.
        for header in range(count - 1, -1, -1):
            stack = [source for source in flow.sources[header] if flow.dominates(header, source)]
            if stack:
                self.innermost[header] = header
            while stack:
                block = stack.pop()
                loop = self.innermost[block]
                if loop < 0:
                    self.innermost[block] = header
                    stack += flow.sources[block]
                    continue
                while self.outer[loop] >= 0:
                    loop = self.outer[loop]
                if loop != header:
                    self.outer[loop] = header
                    stack += flow.sources[loop]

    def contains(self, loop: int, block: int) -> bool:
        inner = self.innermost[block]
        while inner > loop:
            inner = self.outer[inner]
        return inner == loop


def _immediate_dominators(sources: list[list[int]]) -> list[int]:
    """The iteration of Cooper, Harvey and Kennedy, on blocks numbered in reverse postorder."""
    parents = [0, *(min(incoming) for incoming in sources[1:])]
    joins = [block for block in range(1, len(sources)) if len(sources[block]) > 1]
    changed = True
    while changed:
        changed = False
        for block in joins:
            parent, below = parents[block], set[int]()
            for other in sources[block]:
                while other != parent and other not in below:
                    if other > parent:
                        below.add(other)
                        other = parents[other]
                    else:
                        parent = parents[parent]
            if parent != parents[block]:
                parents[block], changed = parent, True
    return parents
