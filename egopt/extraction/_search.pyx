# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False, auto_pickle=False
# distutils: language = c++
"""Local search for the cheapest DAG, one part of the pruned problem at a time.

Effort is counted in steps and never read from a clock, so a search repeats exactly.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, fabs, log, pow
from libcpp.algorithm cimport nth_element
from libcpp.vector cimport vector

from egopt.extraction._moves cimport Moves
from egopt.extraction._problem cimport Problem, from_egraph
from egopt.extraction._prune cimport Pruned
from egopt.extraction._solution cimport Solution, below, draw, uniform

from time import monotonic

import numpy as np

cdef double GAIN = -1e-300  # as a limit, admits only a strict gain
cdef long long POLL_STEPS = 500_000  # between looks at the clock and at signals
cdef long long ALLOWANCE = 400


cdef class Search:
    """The best choice found for each part, and the means to improve it."""

    cdef object egraph
    cdef Problem whole, problem
    cdef Pruned pruned
    cdef Solution solution
    cdef Moves moves
    cdef vector[int] best, trial, order
    cdef vector[double] best_cost, bound, share, value, price
    cdef int part, low, high  # the part at hand, and its classes
    cdef double cost  # of the solution's choice for that part
    cdef public double deadline
    cdef long long next_poll
    cdef bint expired

    def __init__(self, egraph, bint thorough, double deadline):
        self.egraph, self.deadline = egraph, deadline
        self.whole = from_egraph(egraph).compact(NULL)
        self.pruned = Pruned(self.whole)
        self.pruned.shrink(30 if thorough else 6, 0.001 if thorough else 0.05)
        self.problem = self.pruned.problem
        self.solution = Solution(self.problem)
        self.moves = Moves(self.solution)
        self.best.resize(self.problem.classes)
        self.trial = self.order = self.best
        self.share.resize(self.problem.classes)
        self.value = self.share
        self.price.resize(self.problem.nodes)
        self.best_cost.assign(self.parts, INFINITY)
        self.bound.assign(self.parts, 0)

    @property
    def parts(self):
        return self.problem.part_start.size() - 1

    @property
    def offset(self):
        """What the classes that pruning decided cost."""
        return self.pruned.offset

    def costs(self):
        return self.best_cost

    def bounds(self):
        return self.bound

    def sizes(self):
        return (self.whole.nodes, self.problem.classes, self.problem.nodes, self.solution.work)

    cdef void enter(self, int part) noexcept nogil:
        self.part = part
        self.low, self.high = self.problem.part_start[part], self.problem.part_start[part + 1]

    cdef int out_of_time(self) except -1 nogil:
        if self.solution.work >= self.next_poll:
            self.next_poll = self.solution.work + POLL_STEPS
            with gil:
                PyErr_CheckSignals()
                self.expired = monotonic() >= self.deadline
        return self.expired

    cdef inline bint solved(self) noexcept nogil:
        return self.best_cost[self.part] <= self.bound[self.part]

    cdef int keep_if_best(self) except -1 nogil:
        cdef int c
        self.cost = self.solution.relevel(self.low, self.high)
        if self.cost < self.best_cost[self.part]:
            self.best_cost[self.part] = self.cost
            for c in range(self.low, self.high):
                self.best[c] = self.solution.state[c].node
        return 0

    cdef double simple_bound(self) noexcept nogil:
        """Each root costs at least its cheapest node, and any other class may be left out."""
        cdef double least, total = 0
        cdef int c, node
        for c in range(self.low, self.high):
            least = INFINITY if self.problem.root[c] else 0
            for node in range(self.problem.first[c], self.problem.first[c + 1]):
                least = min(least, self.problem.cost[node])
            total += least
        return total

    cdef int build(self, const double* price, double* value) except -1 nogil:
        """Choose bottom-up, charging each user its `share` of a class, and start from that."""
        self.problem.settle(
            self.low, self.high, price, self.share.data(),
            self.trial.data(), value, self.order.data(),
        )
        self.solution.load(self.low, self.high, self.trial.data())
        return self.keep_if_best()

    cdef void set_shares(self, bint hopeful) noexcept nogil:
        """A root is free. If `hopeful`, all the classes that could use another do share it."""
        cdef int i, c, owner, last, parents
        for c in range(self.low, self.high):
            parents, last = 0, -1
            if hopeful:
                for i in range(self.problem.user_start[c], self.problem.user_start[c + 1]):
                    owner = self.problem.owner[self.problem.users[i]]
                    parents += owner != last
                    last = owner
            self.share[c] = 0 if self.problem.root[c] else 1.0 / max(parents, 1)

    cdef int descend(self, long long steps, bint compound) except -1 nogil:
        """Take every move that gains, until there is none or the steps are spent."""
        cdef long long stop = self.solution.work + steps
        cdef int c, node
        cdef double before = INFINITY
        self.solution.noise = 0
        while self.cost < before and not self.solved():
            before = self.cost
            self.moves.round += 1
            for c in range(self.low, self.high):
                if not self.solution.state[c].refs:
                    continue
                if self.solution.work > stop or self.out_of_time():
                    return self.keep_if_best()
                for node in range(self.problem.first[c], self.problem.first[c + 1]):
                    if node == self.solution.state[c].node or not self.solution.state[c].refs:
                        continue
                    if compound:
                        self.moves.share(c, node, GAIN, ALLOWANCE)
                    else:
                        self.solution.switch(c, node, GAIN)
                if compound and self.solution.state[c].refs > 1 and not self.problem.root[c]:
                    self.moves.evict(c, GAIN, ALLOWANCE)
                self.solution.journal.clear()
            self.keep_if_best()
        return 0

    cdef double typical_cost(self) except -1 nogil:
        """The median size of the chosen nodes' costs, zeros aside."""
        cdef vector[double] sizes
        cdef int c
        for c in range(self.low, self.high):
            if self.solution.state[c].refs and self.problem.cost[self.solution.state[c].node]:
                sizes.push_back(fabs(self.problem.cost[self.solution.state[c].node]))
        if sizes.empty():
            return 1
        nth_element(sizes.begin(), sizes.begin() + sizes.size() // 2, sizes.end())
        return sizes[sizes.size() // 2]

    cdef int sweep(self, double temperature, long long stop, double compound) except -1 nogil:
        """Try a random move at each used class."""
        cdef int c, node, count
        cdef double limit
        for c in range(self.low, self.high):
            if not self.solution.state[c].refs:
                continue
            if self.solution.work > stop or self.out_of_time():
                break
            count = self.problem.first[c + 1] - self.problem.first[c]
            if count > 1:
                limit = -temperature * log(uniform(self.solution))
                node = self.problem.first[c] + below(self.solution, count - 1)
                node += node >= self.solution.state[c].node
                if uniform(self.solution) < compound:
                    self.moves.round += 1
                    self.moves.share(c, node, limit, ALLOWANCE // 4)
                else:
                    self.solution.switch(c, node, limit)
            if self.solution.state[c].refs and not self.problem.root[c]:
                if uniform(self.solution) < compound:
                    self.moves.evict(c, -temperature * log(uniform(self.solution)), ALLOWANCE)
            self.solution.journal.clear()
        return self.keep_if_best()

    cdef int anneal_part(
        self, long long steps, double hot, double cold, double compound, double noise
    ) except -1 nogil:
        cdef long long begin = self.solution.work
        cdef double scale, progress = 0
        self.cost = self.solution.load(self.low, self.high, self.best.data())
        scale = self.typical_cost()
        self.solution.noise = noise
        while progress < 1 and not self.solved() and not self.out_of_time():
            self.sweep(scale * hot * pow(cold / hot, progress), begin + steps, compound)
            progress = <double>(self.solution.work - begin) / steps
        return self.descend(steps // 4, False)

    cdef long long size(self) noexcept nogil:
        cdef int first = self.problem.first[self.low], end = self.problem.first[self.high]
        return end - first + self.problem.start[end] - self.problem.start[first]

    def begin(self, const int[::1] start):
        """Find a good choice for each part, from greedy ones and from `start` if there is one."""
        cdef const int[::1] owner = self.egraph.node_class
        cdef int part, node, origin, parts = self.parts
        cdef bint given = start is not None
        cdef long long steps
        with nogil:
            for part in range(parts):
                self.enter(part)
                steps = 20 * self.size() + 2000
                self.bound[part] = self.simple_bound()
                self.set_shares(False)
                self.build(self.problem.cost.data(), self.solution.estimate.data())
                self.descend(steps, False)
                if given and not self.solved():
                    for node in range(self.problem.first[self.low], self.problem.first[self.high]):
                        origin = self.problem.origin[node]
                        self.price[node] = start[owner[origin]] != origin
                    self.build(self.price.data(), self.value.data())
                    self.descend(steps, False)
                if not self.solved() and not self.out_of_time():
                    self.set_shares(True)
                    self.build(self.problem.cost.data(), self.value.data())
                    self.descend(steps, False)
                    self.cost = self.solution.load(self.low, self.high, self.best.data())
                    self.descend(4 * steps, True)

    def anneal(self, double effort, double hot, double cold, double compound, double noise):
        """Anneal each open part from its best choice, for `effort` steps a node and edge."""
        cdef int part, parts = self.parts
        with nogil:
            for part in range(parts):
                self.enter(part)
                if not self.solved() and not self.out_of_time():
                    self.anneal_part(<long long>(effort * self.size()) + 1, hot, cold, compound, noise)

    def choice(self, const int[::1] start):
        """The best choice, as a node for each class of the e-graph, with ties left to `start`."""
        cdef const int[::1] owner = self.egraph.node_class
        array = np.full(self.egraph.class_count, -1, np.int32)
        cdef int[::1] choice = array
        cdef int node
        for node in self.pruned.fixed:
            choice[owner[node]] = node
        for node in self.best:
            if node >= 0:
                choice[owner[self.problem.origin[node]]] = self.problem.origin[node]
        if start is not None:
            _restore(self.whole, owner, start, choice)
        return array


cdef void _restore(
    Problem whole, const int[::1] owner, const int[::1] start, int[::1] choice
):
    """Switch back to the nodes of `start` wherever that costs nothing."""
    cdef Solution solution = Solution(whole)
    cdef vector[int] chosen = vector[int](whole.classes, -1)
    cdef long long stop = 200 * <long long>(whole.nodes + whole.kids.size()) + 10_000
    cdef int c, node, origin
    cdef bint changed = True
    with nogil:
        for node in range(whole.nodes):
            origin = whole.origin[node]
            if choice[owner[origin]] == origin:
                chosen[whole.owner[node]] = node
            if start[owner[origin]] == origin:
                solution.hint[whole.owner[node]] = node
        solution.load(0, whole.classes, chosen.data())
        while changed:
            changed = False
            for c in range(whole.classes - 1, -1, -1):
                node = solution.hint[c]
                if node >= 0 and solution.state[c].refs and solution.state[c].node != node:
                    if solution.work < stop and solution.switch(c, node, 0) <= 0:
                        changed = True
                    solution.journal.clear()
        for c in range(whole.classes):
            if solution.state[c].refs:
                origin = whole.origin[solution.state[c].node]
                choice[owner[origin]] = origin
