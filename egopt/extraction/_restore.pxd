from egopt.extraction._problem cimport Problem


cdef void restore(Problem whole, const int* owner, const int* start, int* choice)
