// What the engine needs from the compiler and the operating system.
#pragma once
#include <Python.h>
#include <atomic>
#include <cstdint>

#ifdef _WIN32
#ifndef NOMINMAX
#define NOMINMAX
#endif
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <sched.h>
#include <time.h>
#endif

// Shared words change only while attached, so where there is a GIL it already
// makes each read-modify-write indivisible. Race detectors force the real thing.
#if defined(Py_GIL_DISABLED) || defined(EWP_FORCE_ATOMICS)
#define EWP_PARALLEL 1
#else
#define EWP_PARALLEL 0
#endif

// The hot path is many small functions, and Cython's `inline` is only a hint.
#if defined(__GNUC__) && defined(__OPTIMIZE__)
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#endif

namespace ewp {

// Reads and read-modify-writes are sequentially consistent, because every
// handshake is "write my word, then read yours". `set` only publishes.
struct Word {
    std::atomic<int64_t> value;

#if EWP_PARALLEL
    int64_t get() const { return value.load(); }
    void set(int64_t to) { value.store(to, std::memory_order_release); }
    int64_t add(int64_t n) { return value.fetch_add(n) + n; }
    int64_t set_bits(int64_t bits) { return value.fetch_or(bits); }
    int64_t clear_bits(int64_t bits) { return value.fetch_and(~bits); }
    bool swap_if(int64_t from, int64_t to) { return value.compare_exchange_strong(from, to); }
#else
    // A detached thread only polls, and takes the GIL before it acts on what it saw.
    int64_t get() const { return value.load(std::memory_order_relaxed); }
    void set(int64_t to) { value.store(to, std::memory_order_relaxed); }
    int64_t add(int64_t n) { int64_t sum = get() + n; set(sum); return sum; }
    int64_t set_bits(int64_t bits) { int64_t was = get(); set(was | bits); return was; }
    int64_t clear_bits(int64_t bits) { int64_t was = get(); set(was & ~bits); return was; }
    bool swap_if(int64_t from, int64_t to) { return get() == from && (set(to), true); }
#endif
};

// A nap must outlast the waking of a thread that waits for the GIL. Linux adds this much by itself.
#ifdef __linux__
constexpr int64_t NAP_SLACK = 0;
#else
constexpr int64_t NAP_SLACK = 50000;
#endif

#ifdef _WIN32
inline int64_t now() {
    static const int64_t rate = [] {
        LARGE_INTEGER frequency;
        QueryPerformanceFrequency(&frequency);
        return frequency.QuadPart;
    }();
    LARGE_INTEGER ticks;
    QueryPerformanceCounter(&ticks);
    return ticks.QuadPart / rate * 1000000000 + ticks.QuadPart % rate * 1000000000 / rate;
}
// GetThreadTimes moves in 15 ms steps. Cycles are close enough to time a slice.
inline int64_t thread_cpu_time() {
    ULONG64 cycles;
    return QueryThreadCycleTime(GetCurrentThread(), &cycles) ? (int64_t)(cycles / 3) : now();
}
inline void yield_cpu() { SwitchToThread(); }
// Sleep also moves in 15 ms steps, so a short nap gives way until its time is up.
inline void nap(int64_t ns) {
    for (int64_t end = now() + ns + NAP_SLACK; now() < end;) SwitchToThread();
}
inline void relax() { YieldProcessor(); }
#else
inline int64_t read_clock(clockid_t clock) {
    timespec time;
    clock_gettime(clock, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}
#ifdef __APPLE__
// The clock of `time.monotonic`. CLOCK_MONOTONIC moves in whole microseconds here.
inline int64_t now() { return read_clock(CLOCK_UPTIME_RAW); }
#else
inline int64_t now() { return read_clock(CLOCK_MONOTONIC); }
#endif
inline int64_t thread_cpu_time() { return read_clock(CLOCK_THREAD_CPUTIME_ID); }
inline void yield_cpu() { sched_yield(); }
inline void nap(int64_t ns) {
    timespec time = {0, (long)(ns + NAP_SLACK)};
    nanosleep(&time, nullptr);
}
inline void relax() {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ __volatile__("isb");
#endif
}
#endif

// Fetches memory that another core wrote, and that this one is about to write.
inline void prefetch(const void *start, int bytes) {
    for (int offset = 0; EWP_PARALLEL && offset < bytes; offset += 64) {
#if defined(__GNUC__) && defined(__x86_64__)
        __asm__("prefetchw (%0)" ::"r"((const char *)start + offset));
#elif defined(__GNUC__)
        __builtin_prefetch((const char *)start + offset, 1);
#endif
    }
}

// Lets any thread that waits for this CPU have it.
inline void yield_for(int64_t ns) {
    for (int64_t end = now() + ns; now() < end;) yield_cpu();
}

// After losing a race for a word. The winner then makes many moves with the word in its own cache,
// where two threads that kept at it would both fetch it for each.
inline void back_off() {
    constexpr int64_t BACK_OFF_TIME = 4000;
    for (int64_t end = now() + BACK_OFF_TIME; now() < end;) relax();
}

// Held for a few instructions, never across a Python call or a detach.
struct Lock {
    std::atomic<bool> held;

    void acquire() {
        for (int tries = 0; EWP_PARALLEL && held.exchange(true);) {
            ++tries < 4 ? back_off() : yield_cpu();
        }
    }
    void release() {
        if (EWP_PARALLEL) held.store(false, std::memory_order_release);
    }
};

struct ThreadRole {
    PyObject *worker;  // borrowed: the Worker that this thread is
    PyObject *crew;    // borrowed: its Engine, also while it is set up and after it retires
    PyObject *task;    // owned: the Task whose steps or call it is in
    PyObject *calling; // borrowed: the Task whose call, and not steps, it is in
    PyObject *callee;  // borrowed: the function of that call
    PyObject *inside;  // borrowed: an Engine that cannot drain until this thread returns
    Word *called_off;  // once this is set, its waits for room give up; or NULL
    int launching;     // it is starting a worker, so a signal handler must not wait for that
};

inline ThreadRole *role() {
    static thread_local ThreadRole mine;
    return &mine;
}

inline PyObject *vectorcall(PyObject *fn, PyObject **args, size_t nargsf, PyObject *kwnames) {
    vectorcallfunc call = PyObject_Vectorcall;
    if (PyFunction_Check(fn)) call = ((PyFunctionObject *)fn)->vectorcall;
    return call(fn, args, nargsf, kwnames);
}

// Not PyFunction_SetVectorcall, which stops all threads without a GIL.
inline void **vectorcall_of(PyObject *fn) { return (void **)&((PyFunctionObject *)fn)->vectorcall; }

// A context is a box around an immutable mapping, its variables. A job holds the mapping, so
// submitting copies nothing. This is how `struct _pycontextobject` begins in 3.14 and 3.15.
struct ContextPrefix {
    PyObject_HEAD
    PyObject *previous;
    PyObject *variables;
};

inline PyObject **variables_in(PyObject *context) { return &((ContextPrefix *)context)->variables; }

inline PyObject *current_context() { return PyThreadState_Get()->context; }

}  // namespace ewp
