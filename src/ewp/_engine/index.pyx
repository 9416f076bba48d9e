# A map from hashes to pointers, by linear probing. Under keys that come and go, a dict would box
# each hash, rebuild itself every few jobs and, without a GIL, take a second lock.

cdef enum:
    SMALLEST_INDEX = 4  # in bits


cdef struct Bucket:
    Py_hash_t code
    void* value  # NULL while vacant


cdef struct Index:
    Bucket* buckets  # 1 << bits of them, at most half in use
    int bits
    size_t size


cdef inline size_t home_of(Index* index, Py_hash_t code) noexcept nogil:
    # Integers hash to themselves, so the top bits of a product spread multiples of 1,024 too.
    return <size_t>(<uint64_t>code * 0x9E3779B97F4A7C15ULL >> (64 - index.bits))


cdef inline size_t position_of(Index* index, Py_hash_t code) noexcept nogil:
    """Where the hash is, or else where it would go."""
    cdef size_t position = home_of(index, code), mask = (<size_t>1 << index.bits) - 1
    while index.buckets[position].value and index.buckets[position].code != code:
        position = (position + 1) & mask
    return position


cdef bint index_resize(Index* index, int bits) noexcept nogil:
    """False, with nothing changed, if out of memory."""
    cdef Index fresh = Index(<Bucket*>calloc(<size_t>1 << bits, sizeof(Bucket)), bits, index.size)
    cdef size_t position
    if not fresh.buckets:
        return False
    for position in range(<size_t>1 << index.bits if index.size else 0):
        if index.buckets[position].value:
            fresh.buckets[position_of(&fresh, index.buckets[position].code)] = (
                index.buckets[position]
            )
    free(index.buckets)
    index[0] = fresh
    return True


cdef inline void* index_get(Index* index, Py_hash_t code) noexcept nogil:
    return index.buckets[position_of(index, code)].value if index.size else NULL


cdef bint index_put(Index* index, Py_hash_t code, void* value) noexcept nogil:
    """False if out of memory, which replacing a value never is."""
    if not index_get(index, code):
        if 2 * (index.size + 1) > <size_t>1 << index.bits:
            if not index_resize(index, max(index.bits + 1, <int>SMALLEST_INDEX)):
                return False
        index.size += 1
    index.buckets[position_of(index, code)] = Bucket(code, value)
    return True


cdef void index_remove(Index* index, Py_hash_t code) noexcept nogil:
    cdef size_t mask = (<size_t>1 << index.bits) - 1
    cdef size_t hole = position_of(index, code), later = (hole + 1) & mask
    while index.buckets[later].value:  # move back each one that the hole would hide
        if (later - home_of(index, index.buckets[later].code)) & mask >= (later - hole) & mask:
            index.buckets[hole] = index.buckets[later]
            hole = later
        later = (later + 1) & mask
    index.buckets[hole].value = NULL
    index.size -= 1
    if index.bits >= SMALLEST_INDEX + 4 and index.size < mask >> 5:
        index_resize(index, index.bits - 3)


cdef void index_free(Index* index) noexcept:
    """For an index whose values are references that it owns."""
    cdef size_t position
    for position in range(<size_t>1 << index.bits if index.size else 0):
        Py_XDECREF(<PyObject*>index.buckets[position].value)
    free(index.buckets)
