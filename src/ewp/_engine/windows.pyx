# Letting a job's retry into the windows of `unique` that its earlier attempts began. A retry is a
# generator that lay beneath the window's steps, and that goes on after an error.

cdef Task whole_job(Task task):
    """With an identity. A direct call that a plain decorator makes is a part of its job."""
    if task.from_call and role().callee and decorates(<object>role().callee, task, None):
        task = task.caller
    if task.identity is None:
        task.identity = object()
    return task


cdef int note_window(Place place, int64_t span) except -1:
    """File the window's end under each generator that could retry it."""
    if place.task is None or place.line is None or place.started == NEVER:
        return 0
    cdef Task task = place.task, whole = whole_job(task)
    outer = task.stack[:task.layer]
    if whole is not task:
        outer += copy_of_stack(whole)
    for steps in outer:
        if PyGen_Check(steps):
            if whole.windows is None:
                whole.waivers, whole.windows = {}, {}
            ends = whole.windows.setdefault(steps, {})
            ends[place.table, place.line.key] = min(place.started + span, NEVER)
    return 0


cdef int note_recovery(Task task, object steps) except -1:
    cdef Task whole = whole_job(task)
    if whole.windows is not None:
        whole.waivers.update(whole.windows.get(steps, ()))
    return 0


cdef inline bint use_waiver(Task whole, KeyTable table, object key) except -1:
    return whole.waivers and whole.clock.read() < whole.waivers.pop((table, key), 0)
