// Handing objects from thread to thread without a GIL. With one, nothing here does any more than
// count a reference.
//
// An object's maker counts its references in a field of its own, and other threads in a shared one.
// A thread that drops a reference from the maker's count must take a lock, queue the object and
// interrupt the maker. A reference that was counted as shared costs none of that.
#pragma once
#include "platform.h"

namespace ewp {

#ifdef Py_GIL_DISABLED
inline bool made_here(PyObject *object) { return _Py_IsOwnedByCurrentThread(object); }

// What Py_INCREF does on any thread but the maker.
inline PyObject *shared(PyObject *object) {
    if (object && !_Py_IsImmortal(object)) {
        _Py_atomic_add_ssize(&object->ob_ref_shared, 1 << _Py_REF_SHARED_SHIFT);
    }
    return object;
}

// Turns each of the maker's references into a shared one.
inline void disown(PyObject *object) {
    if (!made_here(object) || _Py_IsImmortal(object)) return;
    for (uint32_t own = object->ob_ref_local; own; own--) Py_DECREF(shared(object));
}

inline bool is_last_shared(PyObject *object) {
    return _Py_atomic_load_ssize(&object->ob_ref_shared) == _Py_REF_SHARED(1, _Py_REF_MERGED);
}

// Drops the last reference to a number that was given, past this thread's free list. From there it
// would hold the next job's temporaries, on one cache line with those of the worker that got its
// neighbour. False, with nothing done, for anything else.
inline bool free_number(PyObject *object) {
    Py_ssize_t last = _Py_REF_SHARED(1, _Py_REF_MERGED);
    if (!(PyLong_CheckExact(object) || PyFloat_CheckExact(object)) || !is_last_shared(object) ||
        !_Py_atomic_compare_exchange_ssize(&object->ob_ref_shared, &last, _Py_REF_MERGED)) {
        return false;
    }
    Py_TYPE(object)->tp_free(object);
    return true;
}

// Before a short critical section: CPython meets a held mutex with a system call at once.
inline void await_unlocked(PyObject *object) {
    uint8_t *bits = &object->ob_mutex._bits;
    for (int tries = 0; tries < 64 && _Py_atomic_load_uint8(bits) & _Py_LOCKED; tries++) relax();
}

// For a forked child. A critical section's mutex is handed to a waiting thread even while that
// thread is stopped, so the child can inherit it locked.
inline void forget_holder(PyObject *object) { object->ob_mutex = PyMutex{}; }
#else
inline bool made_here(PyObject *) { return false; }
inline PyObject *shared(PyObject *object) { return Py_XNewRef(object); }
inline void disown(PyObject *) {}
inline bool is_last_shared(PyObject *) { return false; }
inline bool free_number(PyObject *) { return false; }
inline void await_unlocked(PyObject *) {}
inline void forget_holder(PyObject *) {}
#endif

}  // namespace ewp
