// Memory that is set aside for dealing with a MemoryError. Without any, CPython aborts once its
// few spare exceptions are in use, and Cython's handlers crash on a traceback that was not made.
#pragma once
#include <Python.h>
#include <frameobject.h>
#include <atomic>
#include <cstdlib>

namespace ewp {

// Room for two of CPython's arenas. It is never touched, so it costs only address space.
constexpr size_t RESERVE_SIZE = 3 << 20;
static std::atomic<void *> reserve_block;

// It must come from where objects do. Under a GIL that is malloc, which tracemalloc leaves out.
#ifdef Py_GIL_DISABLED
inline void *take_block() { return PyMem_Malloc(RESERVE_SIZE); }
inline void give_back(void *block) { PyMem_Free(block); }
#else
inline void *take_block() { return malloc(RESERVE_SIZE); }
inline void give_back(void *block) { free(block); }
#endif

inline bool keep_reserve() {
    if (reserve_block.load(std::memory_order_relaxed)) return true;
    void *block = take_block();
    if (block) give_back(reserve_block.exchange(block));
    return block != nullptr;
}

inline void spend_reserve() { give_back(reserve_block.exchange(nullptr)); }

inline void spend_reserve_on_memory_error() {
    if (PyErr_ExceptionMatches(PyExc_MemoryError)) spend_reserve();
}

inline PyCodeObject *code_for_traceback(const char *file, const char *function, int line) {
    PyCodeObject *code = PyCode_NewEmpty(file, function, line);
    if (code) return code;
    PyErr_Clear();
    spend_reserve();
    return PyCode_NewEmpty(file, function, line);
}

}  // namespace ewp

// Cython makes these two calls for every error that leaves a function or meets a handler.
#define PyCode_NewEmpty ewp::code_for_traceback
#define PyFrame_New(...) (ewp::spend_reserve_on_memory_error(), PyFrame_New(__VA_ARGS__))
