# Letting a job's retry into the windows of `unique` that its earlier attempts began. A retry is a
# generator that lay beneath the window's steps, and that goes on after a failure.

@cython.final
cdef class Window:
    """A job's own, at one key."""

    cdef Clock clock
    cdef int64_t end
    cdef bint is_waived

    def __init__(self):
        raise TypeError("windows are made by window_of")

    def extend(self, double seconds):
        """Until that long from now."""
        self.end = max(self.end, min(self.clock.read() + nanoseconds(seconds), NEVER))

    @property
    def is_open(self):
        return self.clock.read() < self.end

    def admits_retry(self):
        """True once after each failure, while it is open."""
        is_waived, self.is_waived = self.is_waived, False
        return is_waived and self.is_open


cdef Task whole_job(Task task):
    """A direct call that a plain decorator makes is a part of its job."""
    if task.from_call and role().callee and decorates(<object>role().callee, task, None):
        return task.caller
    return task


def window_of(Task job not None, KeyTable table, key, bint may_begin):
    """Filed under each generator that could retry these steps. None if there is no need for one."""
    cdef Task task, whole = whole_job(job)
    cdef Window window = None
    cdef list files = []
    if not may_begin and job.windows is None and whole.windows is None:
        return None
    require_steps(job)
    for task in (job,) if whole is job else (job, whole):
        for steps in job.stack[:job.layer] if task is job else copy_of_stack(whole):
            if PyGen_Check(steps):
                files.append(windows_beneath(task, steps))
                window = window or files[-1].get((table, key))
    if window is None and files:
        window = Window.__new__(Window)
        window.clock = job.clock
    for file in files:
        file[table, key] = window
    return window


cdef object windows_beneath(Task task, object steps):
    cdef dict none = {}
    with cython.critical_section(task):  # a call that has timed out may be filing too
        if task.windows is None:
            task.windows = none
    return task.windows.setdefault(steps, {})


cdef int waive_windows(Task task, object steps) except -1:
    for window in list(task.windows.get(steps, {}).values()):
        (<Window>window).is_waived = True
    return 0
