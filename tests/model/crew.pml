/* Who works and who sleeps: counters.pyx and crew.pyx. Part of pool.pml.
 *
 * `seen` and `also` hold what a thread has read, and `yes` an answer. Each is cleared after use,
 * or it would tell apart states that are the same.
 */

byte pushed = STUCK + BACKLOG; bit unstaffed = !(STUCK + BACKLOG), closed;  /* one word, the gate */
byte taken = STUCK, waiting, ended, released;
byte published = BACKLOG, in_side_lanes;  /* entries of plain jobs, and of promoted children */
Line idle;
byte searching = (BACKLOG > 0), workers = STUCK + (BACKLOG > 0);
byte starting, abandoned, stalled, held_up, ceiling = CEILING;
bit excess, paused, closing;

#define min(a, b) (a < b -> a : b)
#define worker_limit (ceiling + min(abandoned, SPARE))
#define LIMIT_MOVES (NEW_CEILING || ALARMS || CHILDREN)

inline ready(out) { attached { seen = taken; d_step { out = pushed > seen; seen = 0 } } }

inline drained(out) { seen = released; d_step { out = pushed == seen; seen = 0 } }

inline runnable(out) {
    ready(out)
#if PAUSE
    ; out = out && !paused
#endif
}

inline finished(out) {
#if CLOSE
    if
    :: closed -> drained(out)
    :: else -> out = false
    fi
#else
    out = false
#endif
}

inline deadlocked(out, these) {
    out = stalled > 0;
    out = out && held_up >= these;
    if
    :: out -> out = in_side_lanes > 0
    :: else
    fi
}

inline understaffed(out) {
    seen = ended;
#if ALARMS
    seen = seen + waiting;
#endif
    seen = pushed - seen;
#if ALARMS && !defined(WITHOUT_ABANDONED_IN_UNDERSTAFFED)
    seen = seen + abandoned;
#endif
    d_step { out = seen > workers; seen = 0 }
}

inline may_grow(out) {
#if LIMIT_MOVES
    seen = workers;
    out = seen < worker_limit;
#if CHILDREN
    if
    :: out
    :: else -> deadlocked(out, seen)
    fi;
#endif
    seen = 0;
#else
    out = workers < worker_limit;
#endif
    if
    :: out -> understaffed(out)
    :: else
    fi
}

inline reserve_and_unlock() { d_step { starting++; workers++; idle.lock = false } }

/* Leaves `yes` if the caller must start a reserved thread. */
inline summon() { attached {
    if
    :: searching -> yes = false
    :: else ->
       if
       :: idle.length -> yes = true
       :: else -> may_grow(yes)
       fi
    fi;
    if
    :: yes -> runnable(yes)
    :: else
    fi;
    if
    :: yes ->
       atomic { acquire(idle); yes = false }
       if
       :: d_step { searching || !idle.length && starting; idle.lock = false }
       :: d_step { !searching && idle.length; line_pop(idle, sleeper) }
          d_step { searching++; idle.lock = false }
          unpark(sleeper)
       :: !searching && !idle.length && !starting ->
          may_grow(yes);
          if
          :: yes -> reserve_and_unlock()
          :: else -> idle.lock = false
          fi
       fi
    :: else
    fi
} }

inline enrol() { attached {
    d_step { !idle.lock; idle.lock = true; searching++; starting-- }
    unstaffed = false;
    d_step { excess = excess || workers > worker_limit; idle.lock = false; launched++ }
} }

inline stop_searching() {
    if
    :: is_searcher -> is_searcher = false; searching--
    :: else
    fi
}

inline rouse() { attached {
    line_leave(idle, yes);
    if
    :: yes -> searching++
    :: else
    fi
} }

/* Leaves `yes` if the worker must go on. */
inline announce() { attached {
    line_enter(idle, true);
    stop_searching();
#ifndef WITHOUT_FINISHED_IN_ANNOUNCE
    finished(yes);
#else
    yes = false;
#endif
#ifndef WITHOUT_RUNNABLE_IN_ANNOUNCE
    if
    :: yes
    :: else ->
       runnable(yes);
       if
       :: yes -> yes = !searching
       :: else
       fi
    fi
#endif
} }

#define live (workers - starting)

/* Leaves `leaving`. The words `workers`, `starting` and `ceiling` stand still under the lock. */
inline retire() { attached {
    acquire(idle);
#if ALARMS
    also = abandoned;
#endif
    finished(over);
    if
    :: over -> leaving = true
    :: !over && timed_out -> runnable(yes)
    :: !over && !timed_out -> yes = true
    fi;
    if
    :: over
    :: !over && yes ->
       also = 0;
       leaving = live > worker_limit
#if CHILDREN
       ;
       if
       :: leaving -> deadlocked(yes, live - 1); leaving = !yes
       :: else
       fi
#endif
    :: !over && !yes ->
       if
       :: live - also <= FLOOR
       :: live - also > FLOOR && live - also > 1 -> leaving = true
       :: else -> drained(leaving)
       fi
    fi;
    also = 0;
    if
    :: leaving && live == 1 ->
       also = pushed << 1 | closed;
#ifndef WITHOUT_DRAINED_IN_RETIRE
       if
       :: over
       :: else -> drained(leaving)
       fi;
#endif
       d_step {
#ifndef WITHOUT_SWAP_IF_IN_RETIRE
           leaving = leaving && also == (pushed << 1 | closed);
#endif
           unstaffed = unstaffed || leaving;
           also = 0
       }
    :: else
    fi;
    workers = workers - leaving;
    d_step {
        excess = excess && workers > worker_limit;
        idle.lock = false;
        timed_out = false;
        yes = false
    }
    if
#if CLOSE
    :: leaving && over -> line_wake(idle, searching)
#endif
#if LIMIT_MOVES
    :: leaving && !over && excess -> line_wake(idle, searching)
#endif
    :: else
    fi;
    over = false
} }

inline shed_excess() { attached {
    d_step { !idle.lock; yes = workers > worker_limit; excess = excess || yes }
    if
    :: yes -> yes = false; line_wake(idle, searching)
    :: else
    fi
} }

inline release() { attached {
    released++;
#if CLOSE
    if
    :: closing -> drained(yes)
    :: else
    fi;
    if
    :: yes -> line_wake(idle, searching)
    :: else
    fi;
    yes = false
#endif
} }
