"""The baseline plan: instruction fusion, and then the policy of XLA's FusionMerger.

Both decide one value at a time, outside the e-graph. The search starts from their plan, because
extraction from nothing computes too much twice.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from egopt.tensor.planning.plans import LARGEST_KERNEL, Kernel, Plan, pruned
from egopt.tensor.planning.sites import Kind, Problem, Site

NO_USERS = "the fusion has no users"
NOT_A_LOOP = "the fusion is not a loop fusion"
UNFIT_USER = "a user cannot take the fusion"
EXPENSIVE = "the fusion would repeat an expensive instruction"
MORE_BYTES = "merging would move over 10% more bytes"

_ALLOWED_BYTES = 1.1
# A fusion is copied no more often than this, so that a plan stays linear in the program's size.
_MOST_SITES = 12


@dataclass
class Tally:
    visited: int = 0
    merged: int = 0
    declined: Counter[str] = field(default_factory=Counter)


def merger_plan(problem: Problem, tally: Tally) -> Plan:
    return _Merger(problem, _fuse_instructions(problem)).run(tally)


def _fuse_instructions(problem: Problem) -> Plan:
    """From the results backward, a value joins the one kernel that needs it."""
    plan: Plan = {}
    pinned = set(problem.roots)
    wanted: dict[int, dict[Site, None]] = defaultdict(dict)

    def compute(site: Site) -> None:
        kernel = plan[site.place.outputs[0]]
        kernel.loaded.pop(site, None)
        kernel.computed[site] = None
        for operand in problem.operands(site):
            kernel.loaded[operand] = wanted[operand.value][operand] = None

    for index in reversed(range(len(problem.values))):
        value, sites = problem.values[index], list(wanted.pop(index, ()))
        if value.is_free and not value.was_fusion:
            joining = [site for site in sites if problem.can_compute(site)]
        else:
            joining = sites if index not in pinned and _joins(problem, plan, sites) else []
        for site in joining:
            compute(site)
        if index in pinned or len(joining) < len(sites):
            plan[index] = Kernel((index,))
            if value.library is not None and (value.kind is not Kind.REDUCE or value.is_expensive):
                pinned.update(value.operands)
            else:
                compute(problem.results((index,))[0])
    return pruned(problem, plan)


def _joins(problem: Problem, plan: Plan, sites: list[Site]) -> bool:
    if len({site.place.outputs for site in sites}) != 1 or len(sites) > _MOST_SITES:
        return False
    value = problem.values[sites[0].value]
    if value.was_fusion or value.kind is Kind.REDUCE or not all(map(problem.can_compute, sites)):
        return False
    has_room = len(plan[sites[0].place.outputs[0]].computed) < LARGEST_KERNEL
    return has_room and not (value.is_expensive and _repeats(problem, sites))


def _repeats(problem: Problem, sites: list[Site]) -> bool:
    """Whether computing a value at these sites computes some element more than once."""
    return sum(site.place.trips for site in sites) > problem.values[sites[0].value].size


class _Merger:
    def __init__(self, problem: Problem, plan: Plan) -> None:
        self.problem, self.plan = problem, plan
        self.roots = set(problem.roots)
        # By value, the kernels that read it, each by its one output.
        self.readers: dict[int, dict[int, None]] = defaultdict(dict)
        for output, kernel in plan.items():
            for value in kernel.needs(problem):
                self.readers[value][output] = None

    def run(self, tally: Tally) -> Plan:
        for index in sorted(self.plan, reverse=True):
            if self.plan[index].price(self.problem).kernels:
                tally.visited += 1
                if reason := self._merge(index):
                    tally.declined[reason] += 1
                else:
                    tally.merged += 1
        return pruned(self.problem, self.plan)

    def _merge(self, index: int) -> str | None:
        """Copy a fusion into all of its users, or say why not."""
        problem, producer = self.problem, self.plan[index]
        users = [self.plan[reader] for reader in self.readers[index]]
        if not users:
            return NO_USERS
        if not producer.computed or problem.values[index].kind in (Kind.REDUCE, Kind.UPDATE):
            return NOT_A_LOOP
        if index in self.roots or not all(user.computed for user in users):
            return UNFIT_USER
        inside = {site.value for site in producer.computed}
        merged: list[Kernel] = []
        sites: list[Site] = []
        for user in users:
            own = [site for site in user.loaded if site.value == index]
            kernel = user.grown(problem, own, lambda site: site.value in inside)
            if kernel is None or len(sites) + len(own) > _MOST_SITES:
                return UNFIT_USER
            if not all(site.value in self.plan for site in kernel.loaded):
                return UNFIT_USER
            merged.append(kernel)
            sites += own
        if any(problem.values[value].is_expensive for value in inside) and _repeats(problem, sites):
            return EXPENSIVE
        before, after = (
            sum(kernel.price(problem).bytes for kernel in kernels)
            for kernels in ([producer, *users], merged)
        )
        if after > _ALLOWED_BYTES * before:
            return MORE_BYTES
        for old in (producer, *users):
            for value in old.needs(problem):
                del self.readers[value][old.outputs[0]]
        for kernel in merged:
            self.plan[kernel.outputs[0]] = kernel
            for value in kernel.needs(problem):
                self.readers[value][kernel.outputs[0]] = None
        del self.plan[index]
        return None
