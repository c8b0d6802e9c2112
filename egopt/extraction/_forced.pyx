# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False
# distutils: language = c++
"""Forced descendants: the classes that every term of a class contains.

They show which classes every solution needs, and which nodes could only close a cycle. Whole
sets would take quadratic space, so each class keeps only its nearest few.
"""

from libcpp.vector cimport vector

cdef enum:
    KEPT = 32


cdef struct Sets:
    # All by rank, the place of a class in a bottom-up order. Each set is sorted, highest first.
    int* members
    size_t* begin
    int* size
    int* rank
    int* slot  # where a class stands in the set that is being narrowed, or -1


cdef int mark_forced(
    Problem problem, const int* choice, const int* order, int count, char* dead
) except -1 nogil:
    """Make a root of every class that all solutions need, and mark hopeless nodes as dead.

    `order` lists bottom-up the `count` classes that have a term, by way of `choice`. Nodes
    with any other child are dead already.
    """
    cdef vector[int] members, size, rank, slot
    cdef vector[size_t] begin
    cdef vector[char] stale
    cdef int merged[KEPT]
    cdef int i, r, c, user
    cdef bint again = True
    cdef Sets sets
    size.resize(count)
    begin.resize(count)
    slot.assign(count, -1)
    rank.assign(problem.classes, -1)
    for r in range(count):
        rank[order[r]] = r
    members.reserve(KEPT)
    sets = Sets(members.data(), begin.data(), size.data(), rank.data(), slot.data())

    # Start from the sets of one term, and shrink them until they hold for every node.
    stale.assign(count, False)
    for r in range(count):
        size[r] = _below(problem, &sets, choice[order[r]], merged)
        begin[r] = members.size()
        members.insert(members.end(), &merged[0], &merged[0] + size[r])
        sets.members = members.data()
        if problem.first[order[r] + 1] - problem.first[order[r]] > 1:
            _narrow(problem, &sets, order[r], r, dead)
            members.resize(begin[r] + size[r])
            stale[r] = True
    while again:
        again = False
        for r in range(count):
            if stale[r]:
                stale[r] = False
                c = order[r]
                if _narrow(problem, &sets, c, count, dead):
                    again = True
                    for i in range(problem.user_start[c], problem.user_start[c + 1]):
                        if not dead[problem.users[i]]:
                            stale[rank[problem.owner[problem.users[i]]]] = True

    for r in range(count):
        c = order[r]
        for i in range(size[r]):
            slot[members[begin[r] + i]] = r
        for i in range(problem.user_start[c], problem.user_start[c + 1]):
            user = problem.users[i]
            if not dead[user] and slot[rank[problem.owner[user]]] == r:
                dead[user] = True
    for r in range(count - 1, -1, -1):
        if problem.root[order[r]]:
            for i in range(size[r]):
                problem.root[order[members[begin[r] + i]]] = True
            _require_common_children(problem, order[r], dead, slot.data(), rank.data())
    return 0


cdef int _below(Problem problem, Sets* sets, int node, int* merged) noexcept nogil:
    """The nearest of a node's children and their forced descendants. Returns how many."""
    cdef int earlier[KEPT]
    cdef int i, a, b, kid, other, count = 0, old
    cdef const int* members
    for i in range(problem.start[node], problem.start[node + 1]):
        kid = sets.rank[problem.kids[i]]
        members = sets.members + sets.begin[kid]
        for a in range(count):
            earlier[a] = merged[a]
        old, count, a, b = count, 0, 0, -1
        while count < KEPT and (a < old or b < sets.size[kid]):
            other = kid if b < 0 else members[b] if b < sets.size[kid] else -1
            if a < old and earlier[a] >= other:
                b += earlier[a] == other
                merged[count] = earlier[a]
                a += 1
            else:
                merged[count] = other
                b += 1
            count += 1
    return count


cdef bint _narrow(Problem problem, Sets* sets, int c, int known, const char* dead) noexcept nogil:
    """Drop what some node of `c` avoids. Only ranks below `known` have their sets yet."""
    cdef int r = sets.rank[c], size = sets.size[r], i, j, node, kid, member
    cdef int* members = sets.members + sets.begin[r]
    cdef unsigned long long kept = (1ULL << size) - 1, covered
    if size == 0:
        return False
    for i in range(size):
        sets.slot[members[i]] = i
    sets.slot[r] = KEPT
    for node in range(problem.first[c], problem.first[c + 1]):
        if dead[node]:
            continue
        covered = 0
        for i in range(problem.start[node], problem.start[node + 1]):
            kid = sets.rank[problem.kids[i]]
            if kid >= known:
                covered = kept
                break
            if sets.slot[kid] >= 0:
                covered |= 1ULL << sets.slot[kid]
            for j in range(sets.size[kid]):
                member = sets.members[sets.begin[kid] + j]
                if sets.slot[member] >= 0:
                    covered |= 1ULL << sets.slot[member]
        if not covered >> KEPT:  # a node that needs its own class rules nothing out
            kept &= covered
            if not kept:
                break
    sets.slot[r] = -1
    j = 0
    for i in range(size):
        sets.slot[members[i]] = -1
        if kept >> i & 1:
            members[j] = members[i]
            j += 1
    sets.size[r] = j
    return j < size


cdef void _require_common_children(
    Problem problem, int c, const char* dead, int* uses, const int* rank
) noexcept nogil:
    """A wide node has more children than a set can hold, so count those directly."""
    cdef int i, node, alive = 0
    for i in range(problem.start[problem.first[c]], problem.start[problem.first[c + 1]]):
        if rank[problem.kids[i]] >= 0:
            uses[rank[problem.kids[i]]] = 0
    for node in range(problem.first[c], problem.first[c + 1]):
        alive += not dead[node]
    for node in range(problem.first[c], problem.first[c + 1]):
        if not dead[node]:
            for i in range(problem.start[node], problem.start[node + 1]):
                uses[rank[problem.kids[i]]] += 1
                if uses[rank[problem.kids[i]]] == alive:
                    problem.root[problem.kids[i]] = True
