# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False
# distutils: language = c++
"""Checks a choice of nodes and prices it. Every result passes through here."""

from libc.math cimport INFINITY, fabs, isfinite
from libcpp.vector cimport vector

import numpy as np

from egopt.errors import EgoptError

cdef enum:
    UNSEEN = -2
    DONE = -1


def evaluate(egraph, const int[::1] choice):
    """Return (choice for the classes that the roots reach, those bottom-up, DAG and tree cost)."""
    cdef const int[::1] owner = egraph.node_class
    cdef const int[::1] start = egraph.child_start
    cdef const int[::1] kids = egraph.children
    cdef const int[::1] roots = egraph.roots
    cdef const double[::1] cost = egraph.node_cost
    cdef const unsigned char[::1] subsumed = egraph.subsumed.view(np.uint8)
    cdef int classes = egraph.class_count
    selected_array, order_array = np.empty(classes, np.int32), np.empty(classes, np.int32)
    cdef int[::1] selected = selected_array
    cdef int[::1] order = order_array
    cdef vector[int] cursor = vector[int](classes, UNSEEN)  # the next child to visit
    cdef vector[double] tree = vector[double](classes)
    cdef vector[int] path
    cdef int i, c, node, kid, count = 0
    cdef double dag = 0, lost = 0, total = 0, after

    selected[:] = -1
    for i in range(roots.shape[0]):
        if cursor[roots[i]] == UNSEEN:
            path.push_back(roots[i])
        while not path.empty():
            c = path.back()
            node = choice[c]
            if cursor[c] == UNSEEN:
                if not 0 <= node < owner.shape[0] or owner[node] != c or subsumed[node]:
                    raise EgoptError(_why_not(egraph, c, node))
                cursor[c] = start[node]
                tree[c] = cost[node]
            if cursor[c] < start[node + 1]:
                kid = kids[cursor[c]]
                if cursor[kid] == DONE:
                    tree[c] += tree[kid]
                    cursor[c] += 1
                elif cursor[kid] == UNSEEN:
                    path.push_back(kid)
                else:
                    name = egraph.class_ids[kid]
                    raise EgoptError(f'the choice has a cycle through class "{name}"')
                continue
            path.pop_back()
            cursor[c] = DONE
            selected[c] = node
            order[count] = c
            count += 1
            # A compensated sum, so that equal choices cost the same in any order.
            after = dag + cost[node]
            if fabs(dag) >= fabs(cost[node]):
                lost += (dag - after) + cost[node]
            else:
                lost += (cost[node] - after) + dag
            dag = after
        total += tree[roots[i]]
    return selected_array, order_array[:count], dag + lost, total if isfinite(total) else INFINITY


def _why_not(egraph, eclass, node):
    name = f'class "{egraph.class_ids[eclass]}"'
    if node == -1:
        return f"the choice has no node for {name}"
    if not 0 <= node < egraph.node_count:
        return f"the choice gives {name} node {node}, but there are {egraph.node_count} nodes"
    fault = "is subsumed" if egraph.node_class[node] == eclass else "is in another class"
    return f'the choice gives {name} node "{egraph.node_ids[node]}", which {fault}'
