# distutils: language = c++
# cython: language_level=3, freethreading_compatible=True, auto_pickle=False, cdivision=True
# cython: binding=False, embedsignature=True, embedsignature.format=clinic
"""The compiled engine. `_engine/README.md` explains its parts and their protocol."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject, PyTypeObject, traverseproc, visitproc
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from libc.stdint cimport int64_t, intptr_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free, malloc, realloc

import os
import sys
import threading
import weakref
from collections import deque
from concurrent.futures import CancelledError
from concurrent.futures import _base as stdlib
from functools import Placeholder, partial
from time import time as wall_time
from types import GenericAlias

from ewp._errors import Duplicate, JobTimeout, PoolClosed, QueueFull, log_failure

cdef object stdlib_future = stdlib.Future
cdef object partial_type = partial
cdef object placeholder = Placeholder

# Without Python.
include "_engine/platform.pyx"
include "_engine/ring.pyx"
include "_engine/counters.pyx"
include "_engine/parking.pyx"
include "_engine/crew.pyx"

# What jobs are made of.
include "_engine/python.pyx"
include "_engine/sharing.pyx"
include "_engine/relay.pyx"
include "_engine/waiting.pyx"
include "_engine/calls.pyx"
include "_engine/failure.pyx"
include "_engine/future.pyx"
include "_engine/watchers.pyx"
include "_engine/awaiting.pyx"
include "_engine/threads.pyx"
include "_engine/clock.pyx"
include "_engine/token.pyx"

# The pool.
include "_engine/favourite.pyx"
include "_engine/register.pyx"
include "_engine/contest.pyx"
include "_engine/rivals.pyx"
include "_engine/engine.pyx"
include "_engine/staffing.pyx"
include "_engine/room.pyx"
include "_engine/intake.pyx"
include "_engine/front.pyx"
include "_engine/nesting.pyx"
include "_engine/frames.pyx"
include "_engine/contexts.pyx"
include "_engine/pacing.pyx"
include "_engine/sprinting.pyx"
include "_engine/gathering.pyx"
include "_engine/worker.pyx"
include "_engine/retiring.pyx"
include "_engine/cancelling.pyx"

# Wrappers and maps.
include "_engine/wrapped.pyx"
include "_engine/steps.pyx"
include "_engine/scopes.pyx"
include "_engine/hooks.pyx"
include "_engine/task.pyx"
include "_engine/endings.pyx"
include "_engine/direct.pyx"
include "_engine/late.pyx"
include "_engine/index.pyx"
include "_engine/keys.pyx"
include "_engine/rates.pyx"
include "_engine/windows.pyx"
include "_engine/holders.pyx"
include "_engine/stream.pyx"
include "_engine/tickets.pyx"
include "_engine/delivery.pyx"
include "_engine/results.pyx"
