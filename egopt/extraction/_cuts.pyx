# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False
# distutils: language = c++
"""Finds landmarks that a solver's fractional or cyclic solution misses.

If a class is used, then in any zone of classes around it some node with no child in the zone
is chosen. Once each node is tied to one of its children, the zone with the least weight of
such nodes is a minimum cut between the class and the leaves.
"""

from libcpp.vector cimport vector

import numpy as np

cdef double TINY = 1e-7
cdef double LEAST_VIOLATION = 1e-3


cdef class Separator:
    cdef const int[::1] first, start, kids
    cdef const double[::1] weight
    cdef int classes
    cdef vector[int] owner, head  # the arc of a node leads to its `head`, or to a leaf if -1
    cdef vector[vector[int]] arcs  # of the nodes with weight, at both of their ends
    cdef vector[int] carrying, zone, via, reached
    cdef vector[double] flow
    cdef int visit

    def __init__(self, part):
        cdef int c
        self.first, self.start, self.kids = part.first, part.start, part.kids
        self.classes = self.first.shape[0] - 1
        for c in range(self.classes):
            self.owner.resize(self.first[c + 1], c)
        self.head.resize(self.owner.size())
        self.flow.assign(self.owner.size(), 0)
        self.arcs.resize(self.classes)
        self.zone.assign(self.classes, 0)
        self.via.resize(self.classes)

    def separate(self, const double[::1] weight, const double[::1] priority, sources, int most):
        """Violated (class, nodes) landmarks. A node is tied to its child of highest `priority`.

        `sources` holds pairs of a class and how much of it is used.
        """
        cdef int c, node
        cdef double used
        cdef vector[char] covered = vector[char](self.classes)
        self.weight = weight
        self.tie(priority)
        found = []
        for c, used in sources:
            if not covered[c] and self.max_flow(c, used) < used - LEAST_VIOLATION:
                found.append((c, np.array(self.cut(), np.int32)))
                for node in self.reached:
                    covered[node] = True
                if len(found) == most:
                    break
        return found

    cdef void tie(self, const double[::1] priority):
        cdef int i, c, node, head
        for c in range(self.classes):
            self.arcs[c].clear()
        for node in range(<int>self.owner.size()):
            if self.weight[node] > TINY:
                head = -1
                for i in range(self.start[node], self.start[node + 1]):
                    if head < 0 or priority[self.kids[i]] > priority[head]:
                        head = self.kids[i]
                self.head[node] = head
                self.arcs[self.owner[node]].push_back(node)
                if head >= 0:
                    self.arcs[head].push_back(node)

    cdef int find_path(self, int source) except -2:
        """The leaf node at the end of a path with room, or -1 with the zone in `reached`."""
        cdef size_t at = 0
        cdef int c, node, other
        self.visit += 1
        self.zone[source] = self.visit
        self.reached.assign(1, source)
        while at < self.reached.size():
            c = self.reached[at]
            at += 1
            for node in self.arcs[c]:
                if self.owner[node] == c:
                    if self.weight[node] - self.flow[node] <= TINY:
                        continue
                    other = self.head[node]
                    if other < 0:
                        return node
                elif self.flow[node] > TINY:
                    other = self.owner[node]
                else:
                    continue
                if self.zone[other] != self.visit:
                    self.zone[other], self.via[other] = self.visit, node
                    self.reached.push_back(other)
        return -1

    cdef double max_flow(self, int source, double enough) except -1:
        cdef double room, total = 0
        cdef int c, node, leaf
        cdef vector[int] forward, backward
        while total < enough - LEAST_VIOLATION:
            leaf = self.find_path(source)
            if leaf < 0:
                break
            forward.assign(1, leaf)
            backward.clear()
            c = self.owner[leaf]
            while c != source:
                node = self.via[c]
                if self.head[node] == c:
                    forward.push_back(node)
                    c = self.owner[node]
                else:
                    backward.push_back(node)
                    c = self.head[node]
            room = enough - total
            for node in forward:
                room = min(room, self.weight[node] - self.flow[node])
            for node in backward:
                room = min(room, self.flow[node])
            for node in forward:
                self.flow[node] += room
                self.carrying.push_back(node)
            for node in backward:
                self.flow[node] -= room
            total += room
        for node in self.carrying:
            self.flow[node] = 0
        self.carrying.clear()
        return total

    cdef list cut(self):
        cdef int i, c, node
        cdef list nodes = []
        for c in self.reached:
            for node in range(self.first[c], self.first[c + 1]):
                for i in range(self.start[node], self.start[node + 1]):
                    if self.zone[self.kids[i]] == self.visit:
                        break
                else:
                    nodes.append(node)
        return sorted(nodes)
