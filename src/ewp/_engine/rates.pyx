# A place in a rate lapses only once its call has started. A job that has to wait for something else
# first gives the place back meanwhile, or it could keep others from starting for ever.

cdef inline bint is_unused_rate(object entry) noexcept:
    return type(entry) is Place and (<Place>entry).lapses and (<Place>entry).awaits_start


cdef int give_back(Place place) except -1:
    place.former_line = place.line
    place.table.vacate(place, False)
    place.turn = None
    return 0


cdef int give_back_rates(Task task) except -1:
    """As the task begins to wait, from the inside out.

    Not past a rate that it waits for, or two would take turns at losing each other. Nor past a
    time limit, which bounds this wait and must not count the next.
    """
    for entry in reversed(task.stack):
        if type(entry) is Scope and (<Scope>entry).duration != NEVER:
            break
        if is_unused_rate(entry) and (<Place>entry).turn is task.awaited:
            break
        if is_unused_rate(entry) and (<Place>entry).line is not None:
            give_back(entry)
    return 0


cdef bint regain_rates(Task task) except -1:
    """Before a step towards the call. False if the task must wait for one."""
    cdef Place place
    for entry in task.stack:
        if not is_unused_rate(entry):
            continue
        place = <Place>entry
        if place.turn is not None and phase_of(place.turn) == WAS_CANCELLED:
            give_back(place)  # an inner step has given up on the wait
        if place.former_line is not None:
            key, place.former_line = place.former_line.key, None
            place.table.enter(place, key, task, True)
            if place.turn is not None:
                wait_for(task, place.turn)
                return False
    return True
