# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False
# distutils: language = c++
"""Moves that switch many classes at once, for gains that no single switch shows.

Each returns the change in cost, or infinity if that would pass `limit` and nothing was changed.
`allowance` is the work that a move may spend for each user of the classes that it is about.
"""

cimport cython
from libc.math cimport INFINITY

cdef enum:
    FARTHEST_USER = 6  # unused classes between a shared one and a class that may switch to it
    FARTHEST_EVICTION = 48

cdef double GAIN = -1e-300  # as a limit, admits only a strict gain
cdef double ANY = 1e308


@cython.final
cdef class Moves:
    def __init__(self, Solution solution):
        self.solution, self.problem = solution, solution.problem
        self.offered.assign(self.problem.classes, -1)

    cdef double best_switch(self, int c) except? -1 nogil:
        """Switch `c` to its best other node, whatever that costs."""
        cdef size_t mark = self.solution.journal.size()
        cdef unsigned long long seed, best_seed = 0
        cdef double change, least = ANY
        cdef int node, best = -1
        for node in range(self.problem.first[c], self.problem.first[c + 1]):
            if node != self.solution.state[c].node:
                seed = self.solution.seed
                change = self.solution.switch(c, node, least)
                if change < least:
                    least, best, best_seed = change, node, seed
                self.solution.undo(mark)
        if best < 0:
            return INFINITY
        seed, self.solution.seed = self.solution.seed, best_seed
        change = self.solution.switch(c, best, ANY)
        self.solution.seed = seed
        return change

    cdef double offer_added(self, long long allowance) except? -1 nogil:
        """Let other classes switch to terms that use what the last switch brought in."""
        cdef double change, total = 0
        cdef long long stop = self.solution.work
        cdef size_t head = 0
        cdef int i, c, distance, user, owner
        self.queue.clear()
        for c in self.solution.added:
            i = self.problem.user_start[c + 1] - self.problem.user_start[c]
            if i > 1 and self.offered[c] != self.round:
                self.offered[c] = self.round
                self.queue.push_back(pair[int, int](c, 0))
                stop += allowance * i
        while head < self.queue.size() and self.solution.work < stop:
            c, distance = self.queue[head].first, self.queue[head].second
            head += 1
            for i in range(self.problem.user_start[c], self.problem.user_start[c + 1]):
                user = self.problem.users[i]
                owner = self.problem.owner[user]
                self.solution.work += 1
                if self.solution.state[owner].refs:
                    if self.solution.state[owner].node != user:
                        change = self.solution.switch(owner, user, GAIN)
                        if change < 0:
                            total += change
                            stop += allowance
                elif distance < FARTHEST_USER and self.solution.hint[owner] < 0:
                    self.solution.hint[owner] = user
                    self.queue.push_back(pair[int, int](owner, distance + 1))
        for head in range(self.queue.size()):
            self.solution.hint[self.queue[head].first] = -1
        return total

    cdef double share(self, int c, int node, double limit, long long allowance) except? -1 nogil:
        """Switch `c` to `node`, and let others share the classes that this brings in."""
        cdef size_t mark = self.solution.journal.size()
        cdef double change = self.solution.switch(c, node, ANY)
        if change == INFINITY:
            return change
        if change > limit:
            change += self.offer_added(allowance)
        if change <= limit:
            return change
        self.solution.undo(mark)
        return INFINITY

    cdef double evict(self, int c, double limit, long long allowance) except? -1 nogil:
        """Switch every user of `c` away from it. A user with no way out is evicted in turn."""
        cdef size_t head = 0, mark = self.solution.journal.size()
        cdef long long stop = self.solution.work + allowance * self.solution.state[c].refs
        cdef double change, total = 0
        cdef int i, distance, user, owner
        cdef int* barred = self.solution.barred.data()
        self.queue.assign(1, pair[int, int](c, 0))
        barred[c] += 1
        while head < self.queue.size() and total < INFINITY:
            c, distance = self.queue[head].first, self.queue[head].second
            head += 1
            for i in range(self.problem.user_start[c], self.problem.user_start[c + 1]):
                if not self.solution.state[c].refs:
                    break
                user = self.problem.users[i]
                owner = self.problem.owner[user]
                self.solution.work += 1
                if self.solution.state[owner].node != user or not self.solution.state[owner].refs:
                    continue
                if barred[owner]:
                    continue
                change = self.best_switch(owner) if self.solution.work < stop else INFINITY
                if change < INFINITY:
                    total += change
                    stop += allowance
                elif (
                    self.problem.root[owner]
                    or distance == FARTHEST_EVICTION
                    or self.solution.work >= stop
                ):
                    total = INFINITY
                    break
                else:
                    barred[owner] += 1
                    self.queue.push_back(pair[int, int](owner, distance + 1))
        for head in range(self.queue.size()):
            barred[self.queue[head].first] -= 1
        if total <= limit:
            return total
        self.solution.undo(mark)
        return INFINITY
