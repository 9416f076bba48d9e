# The tasks that have left the lanes and not yet ended, so that a shutdown can find them.
# A task that is still in its first lane is not listed: producers then share nothing with workers.

cdef struct Listing:
    Listing* before
    Listing* after
    PyObject* task  # NULL until it is listed; borrowed, as its future holds it while it is


cdef struct Register:
    char _apart_from_before[CACHE_LINE]
    Lock lock
    Py_ssize_t size
    Listing ends  # closes the circle
    char _apart_from_after[CACHE_LINE]


cdef inline void open_register(Register* tasks) noexcept:
    tasks.ends.before = tasks.ends.after = &tasks.ends


cdef inline void enlist(Register* tasks, Listing* listing, PyObject* task) noexcept:
    listing.task = task
    tasks.lock.acquire()
    listing.before, listing.after = tasks.ends.before, &tasks.ends
    listing.before.after = listing
    tasks.ends.before = listing
    tasks.size += 1
    tasks.lock.release()


cdef inline void strike_out(Register* tasks, Listing* listing) noexcept:
    tasks.lock.acquire()
    listing.before.after = listing.after
    listing.after.before = listing.before
    tasks.size -= 1
    tasks.lock.release()


cdef list listed_tasks(Register* tasks):
    """Oldest first."""
    cdef Py_ssize_t index, size
    cdef Listing* listing = &tasks.ends
    tasks.lock.acquire()
    size = tasks.size
    cdef PyObject** found = <PyObject**>malloc((size + 1) * sizeof(PyObject*))
    for index in range(size if found else 0):
        listing = listing.after
        found[index] = retained(listing.task)
    tasks.lock.release()
    if not found:
        raise MemoryError
    try:
        return [<object>found[index] for index in range(size)]
    finally:
        for index in range(size):
            Py_XDECREF(found[index])
        free(found)
