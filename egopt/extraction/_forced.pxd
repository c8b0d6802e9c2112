from egopt.extraction._problem cimport Problem


cdef int mark_forced(Problem problem, const int* choice, const int* order, int count,
                     char* dead) except -1 nogil
