# Declarations of platform.h. Times are nanoseconds.

cdef extern from "platform.h" nogil:
    const bint PARALLEL "EWP_PARALLEL"


cdef extern from "platform.h" namespace "ewp" nogil:
    cppclass Word:
        int64_t get()
        void set(int64_t to)
        int64_t add(int64_t n)  # returns the sum
        int64_t set_bits(int64_t bits)  # returns the old value
        int64_t clear_bits(int64_t bits)  # returns the old value
        bint swap_if(int64_t expected, int64_t to)

    cppclass Lock:
        void acquire()
        void release()

    ctypedef struct ThreadRole:
        PyObject* worker
        PyObject* crew
        PyObject* task
        PyObject* calling
        PyObject* callee
        PyObject* inside
        Word* called_off
        int launching

    ThreadRole* role()
    int64_t now()
    int64_t thread_cpu_time()
    void nap(int64_t duration)
    void yield_cpu()
    void yield_for(int64_t duration)
    void relax()
    void back_off()
    void prefetch(const void* start, int size)


# Cython defines these. They keep the path of a tiny job in one straight line.
cdef extern from * nogil:
    bint likely(bint condition)
    bint unlikely(bint condition)


cdef enum:
    CACHE_LINE = 128
    MICROSECOND = 1000
    MILLISECOND = 1000000
    NAP_OVERRUN = 50 * MICROSECOND  # how much longer a nap takes than was asked

# Later than any deadline, yet safe to add a time to.
cdef extern from *:
    const int64_t NEVER "(INT64_MAX / 4)"
