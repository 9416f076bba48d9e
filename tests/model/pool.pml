/* One pool: its workers, those who call it, and what must hold.
 *
 * Any job may block. When nothing can move, Observer checks that no job is ready beside a worker
 * that could be had. It then lets the blocked jobs go, and checks that all of them end.
 *
 * Sizes: THREADS, CEILING, FLOOR, SPARE, PRODUCERS, JOBS (for each), CHILDREN and ALARMS. BACKLOG
 * jobs are queued before the first worker looks, and STUCK further workers never leave their job.
 * Switches: TIMEOUTS, HAND_OFFS, SPRINTS, MISSES, FAILING_STARTS, DROP_IN, CLOSE, PAUSE,
 * NEW_CEILING and GIL.
 *
 * Left out: streams, keys, `urgent`, callbacks (`lingering`), retries, cancelling and `tidy`.
 * The lanes for promoted jobs are one, and the bench is a thread that starts.
 */

#if CHILDREN > 2
#error take knows two children
#endif

/* Code that neither calls Python nor detaches. As one step, it lets larger pools be searched. */
#if GIL
#define attached atomic
#else
#define attached
#endif

/* Not in the code. */
byte launched = (BACKLOG > 0), producers_done, alarms;
byte blocked, awaiting, ever_stalled, ever_stray;  /* sets of workers */
bit unblocked, start_failed;

#define my_bit (1 << _pid)
#define size(set) (((set) & 1) + ((set) >> 1 & 1) + ((set) >> 2 & 1))

#define PARKERS THREADS
#include "parking.pml"
#include "crew.pml"
#include "staffing.pml"
#include "sprinting.pml"
#include "task.pml"
#include "nesting.pml"
#include "worker.pml"

#if PRODUCERS
active [PRODUCERS] proctype Producer() {
    byte seen, also, sleeper, jobs = JOBS;
    bit yes;

admit:
    if
    :: !jobs -> goto end
    :: jobs && closed -> jobs--; goto admit
    :: jobs && !closed && unstaffed ->
       start_first_worker(yes);
       if
       :: yes -> fill_to_floor()
       :: else -> jobs--  /* refused */
       fi;
       goto admit
    :: d_step { jobs && !closed && !unstaffed; pushed++; jobs-- }
    fi;
publish:
    published++;
    call_for_worker();
    goto admit;
end:
    producers_done++
}
#endif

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
    :: yes -> line_wake(idle, searching)
    :: else
    fi
#endif
}
#endif

#if PAUSE
active proctype Pauser() {
    byte seen, also, sleeper;
    bit yes;

    paused = true;
resume:
    paused = false;
#ifndef WITHOUT_SUMMON_IN_RESUME
    summon_worker()
#endif
}
#endif

#if NEW_CEILING
active proctype Resizer() {
    byte seen, also, sleeper;
    bit yes;

set_bounds:
    d_step { !idle.lock; ceiling = NEW_CEILING }
    shed_excess();
#ifndef WITHOUT_SUMMON_IN_SET_BOUNDS
    summon_worker()
#endif
}
#endif

#if ALARMS
active proctype Timer() {
    byte seen, also, sleeper;
    bit yes;

end:
    do
    :: if
       :: seize(1)
       :: seize(2)
       :: seize(4)
       fi;
       alarm()
    od
}

/* finish_task, for jobs that have timed out. */
active proctype Errand() {
    byte seen, sleeper;
    bit yes;

end:
    do
    :: d_step { errands; errands--; waiting-- }
       conclude(expired)
    od
}
#endif

#define occupied (STUCK + size(blocked | awaiting))
#define highest_limit ((CEILING > NEW_CEILING -> CEILING : NEW_CEILING) + min(alarms, SPARE))

#define no_wake_up_is_lost (pushed == taken || occupied >= worker_limit || start_failed && occupied)
/* A parent may wait for a worker that is in a job, but not for one that has been given up on. */
#define no_deadlock (!awaiting || !pending || blocked & ~strays)
#define each_counts_once (!CHILDREN || held_up == size(awaiting | strays))
#define no_job_is_stranded (pushed == released + STUCK)
#define counts_are_right (!searching && !starting && !launched && !stalled && !abandoned \
                          && !held_up && !waiting && idle.length + STUCK == workers \
                          && unstaffed == !workers)
#define workers_have_left (closed -> !workers : workers <= ceiling)
#define a_worker_is_alive (pushed == released || !unstaffed)
#define workers_are_bounded (workers <= highest_limit \
                             || ever_stalled && workers <= size(ever_stalled | ever_stray) + 1)

active proctype Observer() {
    atomic {
        timeout;
        assert(producers_done == PRODUCERS);
        assert(no_wake_up_is_lost);
        assert(no_deadlock);
        assert(each_counts_once);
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
    if
    :: atomic { !a_worker_is_alive -> assert(a_worker_is_alive) }
    :: atomic { !workers_are_bounded -> assert(workers_are_bounded) }
    fi
}
