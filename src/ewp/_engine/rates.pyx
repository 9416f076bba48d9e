# A place in a rate lapses only once its call has started. A job that has to wait for something else
# first gives the place back meanwhile, or it could keep others from starting for ever.

cdef inline bint is_unused_rate(object entry) noexcept:
    return type(entry) is Place and (<Place>entry).lapses and (<Place>entry).awaits_start


cdef int give_back_rates(Task task) except -1:
    """As the task begins to wait. Two rates would take turns at losing each other."""
    cdef Place place
    for entry in task.stack:
        if is_unused_rate(entry) and (<Place>entry).turn is task.awaited:
            return 0
    for entry in task.stack:
        if is_unused_rate(entry) and (<Place>entry).line is not None:
            place = <Place>entry
            place.former_line, place.turn = place.line, None
            place.table.vacate(place, False)
    return 0


cdef bint regain_rates(Task task) except -1:
    """Just before the call. False if the task must wait for one."""
    cdef Place place
    for entry in task.stack:
        if is_unused_rate(entry) and (<Place>entry).former_line is not None:
            place = <Place>entry
            key, place.former_line = place.former_line.key, None
            place.table.enter(place, key, task)
            if place.turn is not None:
                wait_for(task, place.turn)
                return False
    return True
