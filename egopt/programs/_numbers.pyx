# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False
# distutils: language = c++
"""Gives egglog's values dense numbers. With a dict, that takes longer than egglog's own run."""

from libcpp.vector cimport vector

import numpy as np

cdef extern from *:
    """
    #ifdef __GNUC__
    #define PREFETCH __builtin_prefetch
    #else
    #define PREFETCH(address)
    #endif
    """
    void PREFETCH(const void* address)

# The slots for this many rows are fetched from memory side by side.
cdef enum:
    BLOCK = 64


cdef struct Slot:
    unsigned int digest
    int number  # or -1


cdef class Numbers:
    """Equal values of different sorts get different numbers. A sort is a small integer."""

    cdef readonly list values
    cdef vector[int] sort_of
    cdef vector[Slot] slots  # open addressing, at most half full

    def __init__(self):
        self.values = []
        self.slots.assign(64, Slot(0, -1))

    def of(self, int sort, value):
        return self.number(sort, value, <unsigned int>hash(value) + sort)

    cdef int number(self, int sort, value, unsigned int digest) except -1:
        cdef size_t mask = self.slots.size() - 1, at = digest & mask
        cdef int number
        while (number := self.slots[at].number) >= 0:
            if self.slots[at].digest == digest and self.sort_of[number] == sort:
                if self.values[number] == value:
                    return number
            at = (at + 1) & mask
        self.slots[at] = Slot(digest, len(self.values))
        self.values.append(value)
        self.sort_of.push_back(sort)
        if 2 * self.sort_of.size() > mask:
            self.grow()
        return len(self.values) - 1

    cdef int grow(self) except -1:
        cdef vector[Slot] larger = vector[Slot](4 * self.slots.size(), Slot(0, -1))
        cdef size_t at, mask = larger.size() - 1
        for slot in self.slots:
            if slot.number >= 0:
                at = slot.digest & mask
                while larger[at].number >= 0:
                    at = (at + 1) & mask
                larger[at] = slot
        self.slots.swap(larger)
        return 0

    def of_rows(self, list rows, vector[int] input_sorts, int output_sort):
        """The inputs and output of each row, and whether it is subsumed. It frees the rows."""
        cdef size_t column, width = input_sorts.size()
        cdef size_t place
        cdef Py_ssize_t at, first, last
        cdef list values
        cdef vector[int] sorts = input_sorts
        cdef vector[unsigned int] digests
        sorts.push_back(output_sort)
        arrays = np.empty((len(rows), width + 1), np.int32), np.empty(len(rows), np.uint8)
        cdef int[:, ::1] cells = arrays[0]
        cdef unsigned char[::1] subsumed = arrays[1]
        for first in range(0, len(rows), BLOCK):
            last, values = min(first + BLOCK, len(rows)), []
            for at in range(first, last):
                row, rows[at] = rows[at], None
                values.extend(row.inputs)
                values.append(row.output)
                subsumed[at] = <bint>row.subsumed
            assert <size_t>len(values) == (last - first) * (width + 1)
            digests.clear()
            for place in range(len(values)):
                digests.push_back(<unsigned int>hash(values[place]) + sorts[place % (width + 1)])
                PREFETCH(&self.slots[digests[place] & (self.slots.size() - 1)])
            for place in range(len(values)):
                at, column = first + place // (width + 1), place % (width + 1)
                cells[at, column] = self.number(sorts[column], values[place], digests[place])
        return arrays[0][:, :width], arrays[0][:, width], arrays[1].view(np.bool_)

    def sorts(self, size_t start=0):
        """The sort of each number from `start` on."""
        cdef char* data = <char*>self.sort_of.data()
        cdef size_t end = self.sort_of.size()
        return np.frombuffer(data[4 * start:4 * end] if start < end else b"", np.int32)
