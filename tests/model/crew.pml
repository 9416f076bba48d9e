/* Push, park, wake, hand-off, retire and close: crew.pyx, staffing.pyx, intake.pyx, worker.pyx.
 *
 * Any job may block. When nothing can move, Observer checks that no job is ready beside a worker
 * that could be had. It then lets the blocked jobs go, and checks that all of them end.
 *
 * The lanes are a count of published entries. Abandoned and stalled workers are left out.
 *
 * Sizes: THREADS, CEILING, FLOOR, PRODUCERS, JOBS (for each).
 * Switches: TIMEOUTS, HAND_OFFS, FAILING_STARTS, CLOSE, PAUSE, NEW_CEILING.
 */

#define PARKERS THREADS
#include "parking.pml"

byte pushed; bit unstaffed = true, closed;  /* one word, the gate */
byte taken, ended, released;
byte published;
Line idle;
byte searching, workers, starting, ceiling = CEILING;
bit excess, paused, closing;
bit staffing;

/* Not in the code. */
byte launched, blocked, producers_done;
bit unblocked, start_failed;

inline ready(out) { seen = taken; d_step { out = pushed > seen; seen = 0 } }

inline drained(out) { seen = released; d_step { out = pushed == seen; seen = 0 } }

inline runnable(out) {
    ready(out)
#if PAUSE
    ; out = out && !paused
#endif
}

inline finished(out) {
    if
    :: closed -> drained(out)
    :: else -> out = false
    fi
}

inline may_grow(out) {
#if NEW_CEILING
    seen = workers;
    d_step { out = seen < ceiling; seen = 0 }
#else
    out = workers < ceiling;
#endif
    if
    :: out -> seen = ended; seen = pushed - seen; d_step { out = seen > workers; seen = 0 }
    :: else
    fi
}

inline reserve_and_unlock() { d_step { starting++; workers++; idle.lock = false } }

inline enrol() {
    d_step { !idle.lock; idle.lock = true; searching++; starting-- }
    unstaffed = false;
    d_step { excess = excess || workers > ceiling; idle.lock = false; launched++ }
}

inline launch(started) {
    if
    :: enrol(); started = true
#if FAILING_STARTS
    :: d_step { !idle.lock; workers--; starting--; start_failed = true; started = false }
#endif
    fi
}

inline summon() {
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
       acquire(idle);
       if
       :: d_step { searching; idle.lock = false }
       :: d_step { !searching && !idle.length && starting; idle.lock = false }
       :: !searching && idle.length ->
          d_step { line_pop(idle, sleeper) }
          d_step { searching++; idle.lock = false }
          unpark(sleeper)
       :: !searching && !idle.length && !starting ->
          may_grow(yes);
          if
          :: yes -> reserve_and_unlock(); launch(yes)
          :: else -> idle.lock = false
          fi
       fi
    :: else
    fi;
    yes = false
}

inline start_searching() {
    if
    :: !is_searcher -> is_searcher = true; searching++
    :: else
    fi
}

inline stop_searching() {
    if
    :: is_searcher -> is_searcher = false; searching--
    :: else
    fi
}

inline pass_on() {
    stop_searching();
#ifndef WITHOUT_SUMMON_IN_PASS_ON
    ready(yes);
    if
    :: yes -> summon()
    :: else
    fi
#endif
}

inline rouse() {
    line_leave(idle, yes);
    if
    :: yes -> searching++
    :: else
    fi
}

/* Leaves `yes` if the worker must go on. */
inline announce() {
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
}

/* Leaves `leaving`. The words `workers`, `starting` and `ceiling` stand still under the lock. */
inline retire() {
    acquire(idle);
    finished(over);
    if
    :: over -> leaving = true
    :: !over && timed_out -> runnable(yes)
    :: !over && !timed_out -> yes = true
    fi;
    if
    :: over
    :: !over && yes -> leaving = workers - starting > ceiling
    :: !over && !yes ->
       if
       :: workers - starting <= FLOOR
       :: workers - starting > FLOOR && workers - starting > 1 -> leaving = true
       :: else -> drained(leaving)
       fi
    fi;
    if
    :: leaving && workers - starting == 1 ->
       gate = pushed << 1 | closed;
#ifndef WITHOUT_DRAINED_IN_RETIRE
       if
       :: over
       :: else -> drained(leaving)
       fi;
#endif
       d_step {
#ifndef WITHOUT_SWAP_IF_IN_RETIRE
           leaving = leaving && gate == (pushed << 1 | closed);
#endif
           unstaffed = unstaffed || leaving;
           gate = 0
       }
    :: else
    fi;
    workers = workers - leaving;
    d_step { excess = excess && workers > ceiling; idle.lock = false; timed_out = false }
    if
    :: leaving && over -> line_wake_all(idle, searching)
    :: leaving && !over && excess -> line_wake(idle, searching)
    :: else
    fi;
    over = false;
    yes = false
}

inline release() {
    released++;
#if CLOSE
    if
    :: closing -> drained(yes)
    :: else
    fi;
    if
    :: yes -> line_wake_all(idle, searching)
    :: else
    fi;
    yes = false
#endif
}

/* THREADS of these stand for all threads, each being used again once its worker has left. */
active [THREADS] proctype Worker() {
    byte seen, sleeper, gate;
    bit yes, is_searcher, timed_out, over, leaving;

end_unborn:
    atomic { launched; launched--; is_searcher = true }
work:
    if
    :: excess -> goto leave
    :: else
    fi;
take:
#if PAUSE
    if
    :: paused -> goto rest
    :: else
    fi;
#endif
    if
    :: d_step { published; published-- }
    :: !published -> goto rest
    fi;
    taken++;
    if
    :: is_searcher -> pass_on()
    :: else
    fi;
    if  /* the job */
    :: ended++
    :: d_step { !unblocked; blocked++ }
       d_step { unblocked; blocked--; ended++ }
    fi;
    release();
    if
    :: goto work
    :: HAND_OFFS
    fi;
hand_off:  /* and give_way */
    if
    :: searching > is_searcher -> goto doze
    :: else -> start_searching(); goto work
    fi;
rest:
    finished(yes);
    if
    :: yes -> goto leave
    :: else -> runnable(yes)
    fi;
    if
    :: yes -> yes = false; goto work
    :: !yes -> goto doze
    :: !yes && !is_searcher -> start_searching()
    fi;
    if  /* the spin sees news, or gives up */
    :: goto work
    :: true
    fi;
doze:
    announce();
    if
    :: yes -> rouse(); yes = true
    :: else -> park(yes)
    fi;
    if
    :: yes
    :: else -> line_leave(idle, timed_out)
    fi;
    yes = false;
    if
    :: !timed_out -> is_searcher = true; goto work
    :: else
    fi;
leave:
    yes = false;
    retire();
    if
    :: leaving -> leaving = false
    :: !leaving -> goto take  /* if it came from `work` */
    :: !leaving -> goto work  /* if from `rest` or `doze` */
    fi;
    stop_searching();
#ifndef WITHOUT_SUMMON_IN_LEAVE
    summon();
#endif
    goto end_unborn
}

inline start_first_worker(started) {
    atomic { !staffing -> staffing = true }
    if
    :: unstaffed -> d_step { !idle.lock; starting++; workers++ } launch(started)
    :: else -> started = true
    fi;
    staffing = false
}

active [PRODUCERS] proctype Producer() {
    byte seen, sleeper, jobs = JOBS;
    bit yes;

admit:
    if
    :: !jobs -> goto end
    :: jobs && closed -> jobs--; goto admit
    :: jobs && !closed && unstaffed ->
       start_first_worker(yes);
       jobs = jobs - !yes;  /* refused */
       yes = false;
       goto admit
    :: d_step { jobs && !closed && !unstaffed; pushed++; jobs-- }
    fi;
publish:
    published++;
    summon();
    goto admit;
end:
    producers_done++
}

#if CLOSE
active proctype Closer() {
    byte seen, sleeper;
    bit yes;

close_gate:
    closing = true;
    closed = true;
#ifndef WITHOUT_WAKE_IN_CLOSE_GATE
    finished(yes);
    if
    :: yes -> line_wake_all(idle, searching)
    :: else
    fi
#endif
}
#endif

#if PAUSE
active proctype Pauser() {
    byte seen, sleeper;
    bit yes;

    paused = true;
resume:
    paused = false;
#ifndef WITHOUT_SUMMON_IN_RESUME
    summon()
#endif
}
#endif

#if NEW_CEILING
active proctype Resizer() {
    byte seen, sleeper;
    bit yes;

set_bounds:
    d_step { !idle.lock; ceiling = NEW_CEILING }
shed_excess:
    d_step { !idle.lock; yes = workers > ceiling; excess = excess || yes }
    if
    :: yes -> line_wake(idle, searching)
    :: else
    fi;
#ifndef WITHOUT_SUMMON_IN_SET_BOUNDS
    summon()
#endif
}
#endif

#define no_wake_up_is_lost (pushed == taken || blocked >= ceiling || start_failed && blocked)
#define no_job_is_stranded (pushed == released)
#define counts_are_right (!searching && !starting && !launched && idle.length == workers \
                          && unstaffed == !workers)
#define workers_have_left (closed -> !workers : workers <= ceiling || excess)
#define a_worker_is_alive (pushed == released || !unstaffed)

active proctype Observer() {
    atomic {
        timeout;
        assert(producers_done == PRODUCERS);
        assert(no_wake_up_is_lost);
        unblocked = true
    }
    atomic {
        timeout;
        assert(no_job_is_stranded);
        assert(counts_are_right);
        assert(workers_have_left)
    }
}

active proctype Invariant() {
end:
    atomic { !a_worker_is_alive -> assert(a_worker_is_alive) }
}
