# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False
# distutils: language = c++
"""The cheapest tree for every class: Knuth's generalization of Dijkstra's algorithm.

Classes settle in order of cost, so floats serve until the costs grow too large for them to
rank, and exact integers take over from there.
"""

from libc.math cimport INFINITY, fmin
from libcpp.pair cimport pair
from libcpp.queue cimport priority_queue
from libcpp.vector cimport vector

from heapq import heappop, heappush

import numpy as np

from egopt.extraction._problem import strong_components

cdef struct Pending:
    double cost  # the node's own, plus that of its settled children
    int waiting  # children not yet settled
    int owner


def cheapest_trees(egraph, const int[::1] prefer, const int[::1] prefer_order):
    """A node for each class, or -1 if it has no finite term.

    Ties go to `prefer`, a choice whose classes stand bottom-up in `prefer_order`.
    """
    cdef Trees trees = Trees(egraph, prefer, prefer_order)
    cdef bint finished
    with nogil:
        trees.index_users()
        finished = trees.settle_floats()
    if not finished:
        trees.settle_integers()
    if trees.negative:
        trees.correct(strong_components(egraph))
    return np.asarray(trees.choice)


def finite_classes(egraph):
    """Whether each class has a finite term. That needs no order, and so no queue."""
    nothing = np.full(egraph.class_count, -1, np.int32)
    cdef Trees trees = Trees(egraph, nothing, nothing[:0])
    cdef vector[int] ready
    cdef int node, c, i
    trees.index_users()
    for node in range(trees.nodes):
        if not trees.pending[node].waiting:
            ready.push_back(node)
    while not ready.empty():
        node = ready.back()
        ready.pop_back()
        c = trees.owner[node]
        if trees.choice[c] < 0:
            trees.choice[c] = node
            for i in range(trees.user_start[c], trees.user_start[c + 1]):
                trees.pending[trees.users[i]].waiting -= 1
                if not trees.pending[trees.users[i]].waiting:
                    ready.push_back(trees.users[i])
    return np.asarray(trees.choice) >= 0


cdef class Trees:
    cdef const int[::1] owner, start, kids, prefer
    cdef const double[::1] cost
    cdef const unsigned char[::1] subsumed
    cdef int[::1] choice
    cdef int classes, nodes
    cdef bint negative
    cdef vector[int] user_start, users
    cdef vector[int] rank, ranked  # among equal costs, classes settle in this order
    cdef vector[Pending] pending
    cdef vector[double] best
    cdef vector[char] settled
    cdef priority_queue[pair[double, int]] queue
    cdef vector[int] uses  # how many of a class's users have been priced
    cdef list exact, exact_cost  # of classes and of nodes, in units of the finest binary digit

    def __init__(self, egraph, const int[::1] prefer, const int[::1] prefer_order):
        cdef int i
        self.owner, self.cost = egraph.node_class, egraph.node_cost
        self.start, self.kids = egraph.child_start, egraph.children
        self.subsumed = egraph.subsumed.view(np.uint8)
        self.classes, self.nodes = egraph.class_count, self.owner.shape[0]
        self.choice = np.empty(self.classes, np.int32)
        self.choice[:] = -1
        self.prefer = prefer
        self.best.assign(self.classes, INFINITY)
        self.settled.assign(self.classes, False)
        for i in range(self.classes):
            if prefer[i] < 0:
                self.ranked.push_back(i)
        for i in range(prefer_order.shape[0]):
            self.ranked.push_back(prefer_order[i])
        self.rank.resize(self.classes)
        for i in range(self.classes):
            self.rank[self.ranked[i]] = i

    cdef int index_users(self) except -1 nogil:
        cdef int i, node
        self.user_start.assign(self.classes + 2, 0)
        self.users.resize(self.kids.shape[0])
        self.pending.resize(self.nodes)
        for i in range(self.kids.shape[0]):
            self.user_start[self.kids[i] + 2] += 1
        for i in range(self.classes):
            self.user_start[i + 2] += self.user_start[i + 1]
        for node in range(self.nodes):
            for i in range(self.start[node], self.start[node + 1]):
                self.users[self.user_start[self.kids[i] + 1]] = node
                self.user_start[self.kids[i] + 1] += 1
            self.pending[node].cost = self.cost[node]
            self.pending[node].owner = self.owner[node]
            self.pending[node].waiting = (
                self.start[node + 1] - self.start[node] + (self.subsumed[node] != 0)
            )
        return 0

    cdef double float_limit(self) noexcept nogil:
        """The tree cost up to which sums of floats still tell the nodes apart."""
        cdef double cost, finest = INFINITY
        cdef bint whole = True
        cdef int node
        for node in range(self.nodes):
            cost = self.cost[node]
            self.negative |= cost < 0
            if 0 < cost < 2.0**53:
                finest = cost if cost < finest else finest
                whole &= cost == <long long>cost
        return 2.0**53 if whole else fmin(finest * 2.0**40, 2.0**53)

    cdef inline int offer(self, int node) except -1 nogil:
        cdef int c = self.pending[node].owner
        cdef double cost = self.pending[node].cost
        if cost < self.best[c]:
            self.best[c] = cost
            self.choice[c] = node
            self.queue.push(pair[double, int](-cost, -self.rank[c]))
        elif cost == self.best[c] and node == self.prefer[c] and not self.settled[c]:
            self.choice[c] = node
        return 0

    cdef int settle_floats(self) except -1 nogil:
        """Return whether that settled everything."""
        cdef double cost, limit = self.float_limit()
        cdef int i, c, node
        if self.negative:
            return False
        for node in range(self.nodes):
            if self.pending[node].waiting == 0:
                self.offer(node)
        while not self.queue.empty():
            c = self.ranked[-self.queue.top().second]
            self.queue.pop()
            if self.settled[c]:
                continue
            cost = self.best[c]
            if cost >= limit:
                return False
            self.settled[c] = True
            for i in range(self.user_start[c], self.user_start[c + 1]):
                node = self.users[i]
                self.pending[node].cost += cost
                self.pending[node].waiting -= 1
                if self.pending[node].waiting == 0:
                    self.offer(node)
        return True

    cdef object price(self, int node):
        cdef int i
        total = self.exact_cost[node]
        for i in range(self.start[node], self.start[node + 1]):
            total += self.exact[self.kids[i]]
        return total

    cdef void to_integers(self):
        """Express the open nodes' costs, and the settled classes that they use, as integers."""
        cdef int i, node
        cdef list open_nodes = [
            node for node in range(self.nodes) if not self.settled[self.owner[node]]
        ]
        cdef set used = set()
        for node in open_nodes:
            for i in range(self.start[node], self.start[node + 1]):
                if self.settled[self.kids[i]]:
                    used.add(self.kids[i])
        values = {self.cost[node] for node in open_nodes} | {self.best[i] for i in used}
        ratios = {value: value.as_integer_ratio() for value in values}
        scale = max([below for _, below in ratios.values()], default=1)
        cdef dict scaled = {
            value: above * (scale // below) for value, (above, below) in ratios.items()
        }
        self.exact, self.exact_cost = [None] * self.classes, [None] * self.nodes
        for node in open_nodes:
            self.exact_cost[node] = scaled[self.cost[node]]
        for i in used:
            self.exact[i] = scaled[self.best[i]]

    cdef void offer_exactly(self, int node, list queue):
        cdef int i, kid, c = self.owner[node]
        if not self.settled[c]:
            cost, old = self.price(node), self.exact[c]
            if old is None or cost < old:
                self.exact[c], self.choice[c] = cost, node
                heappush(queue, (cost, self.rank[c]))
            elif node == self.prefer[c] and cost == old:
                self.choice[c] = node
        # The integers grow with the depth, so keeping them all would take quadratic space.
        for i in range(self.start[node], self.start[node + 1]):
            kid = self.kids[i]
            self.uses[kid] += 1
            if self.uses[kid] == self.user_start[kid + 1] - self.user_start[kid]:
                if not self.negative:
                    self.exact[kid] = None

    cdef void settle_integers(self):
        cdef int i, c, node
        cdef list queue = []
        self.to_integers()
        self.uses.assign(self.classes, 0)
        for node in range(self.nodes):
            if self.pending[node].waiting == 0:
                self.offer_exactly(node, queue)
        while queue:
            c = self.ranked[heappop(queue)[1]]
            if self.settled[c]:
                continue
            self.settled[c] = True
            for i in range(self.user_start[c], self.user_start[c + 1]):
                node = self.users[i]
                self.pending[node].waiting -= 1
                if self.pending[node].waiting == 0:
                    self.offer_exactly(node, queue)

    cdef void correct(self, const int[::1] scc):
        """With negative costs a class may settle too early: relax nodes until none is cheaper.

        A switch that would close a cycle shows that trees get cheaper without end. It is
        refused, and the rounds are bounded, so the choice stays a finite term.
        """
        cdef int i, c, node
        cdef vector[int] visited = vector[int](self.classes, 0)
        cdef vector[int] rounds = vector[int](self.nodes, 0)
        cdef vector[char] queued = vector[char](self.nodes, True)
        cdef int user, visit = 0
        # Components bottom-up, so that outside of cycles each node is relaxed only once.
        queue = sorted([(scc[self.owner[node]], 0, node) for node in range(self.nodes)])
        while queue:
            node = heappop(queue)[2]
            queued[node] = False
            c = self.owner[node]
            if self.pending[node].waiting or rounds[node] > self.classes:
                continue
            rounds[node] += 1
            cost = self.price(node)
            if cost > self.exact[c] or (cost == self.exact[c] and node != self.prefer[c]):
                continue
            visit += 1
            if node != self.choice[c] and self.leads_to(node, c, &scc[0], visited, visit):
                continue
            self.choice[c] = node
            if cost < self.exact[c]:
                self.exact[c] = cost
                for i in range(self.user_start[c], self.user_start[c + 1]):
                    user = self.users[i]
                    if not queued[user]:
                        queued[user] = True
                        heappush(queue, (scc[self.owner[user]], visit, user))

    cdef bint leads_to(self, int node, int target, const int* scc, vector[int]& visited, int visit):
        cdef vector[int] todo = vector[int](1, node)
        cdef int i, kid
        while not todo.empty():
            node = todo.back()
            todo.pop_back()
            for i in range(self.start[node], self.start[node + 1]):
                kid = self.kids[i]
                if kid == target:
                    return True
                if visited[kid] != visit and scc[kid] == scc[target]:
                    visited[kid] = visit
                    todo.push_back(self.choice[kid])
        return False
