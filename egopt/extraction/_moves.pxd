cimport cython
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from egopt.extraction._problem cimport Problem
from egopt.extraction._solution cimport Solution


@cython.final
cdef class Moves:
    cdef Problem problem
    cdef Solution solution
    cdef vector[pair[int, int]] queue  # (class, its distance from where the move began)
    cdef vector[int] touched
    cdef vector[long long] offered  # the last round in which a class was offered to its users
    cdef long long round

    cdef double best_switch(self, int c) except? -1 nogil
    cdef double offer_added(self, long long allowance) except? -1 nogil
    cdef double share(self, int c, int node, double limit, long long allowance) except? -1 nogil
    cdef double evict(self, int c, double limit, long long allowance) except? -1 nogil
