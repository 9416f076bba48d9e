/* Starting threads, one or a batch at a time: staffing.pyx. Part of pool.pml. */

bit staffing;

inline launch(started) {
    if
    :: enrol(); started = true
#if FAILING_STARTS
    :: d_step { !idle.lock; workers--; starting--; start_failed = true; started = false }
#endif
    fi
}

/* Leaves `yes` if it has started a thread. */
inline grow_eagerly() {
    attached {
        acquire(idle);
#ifndef WITHOUT_LIMIT_IN_GROW_EAGERLY
        yes = workers < worker_limit;
#else
        yes = true;
#endif
        if
        :: yes -> understaffed(yes)
        :: else
        fi;
        if
        :: yes -> reserve_and_unlock()
        :: else -> idle.lock = false
        fi
    }
    if
    :: yes -> launch(yes)
    :: else
    fi
}

inline grow() {
#if STUCK + THREADS > 4
    also = (workers > 4 -> workers - 4 : 0);
    launch(yes);
    do
    :: yes && also -> also--; grow_eagerly()
    :: else -> break
    od;
    also = 0
#else
    launch(yes)
#endif
}

inline summon_worker() {
    summon();
    if
    :: yes -> grow(); yes = false
    :: else
    fi
}

inline fill_to_floor() {
#if FLOOR > 1  /* the first worker is a floor of one */
    do
    :: atomic { !staffing -> staffing = true }
       acquire(idle);
       finished(yes);
       if
       :: !yes && workers - abandoned < FLOOR && workers < worker_limit ->
          reserve_and_unlock();
          launch(yes)
       :: else -> idle.lock = false; yes = false
       fi;
       staffing = false;
       if
       :: yes -> yes = false
       :: else -> break
       fi
    od
#else
    yes = false
#endif
}

inline start_first_worker(started) {
    atomic { !staffing -> staffing = true }
    if
    :: unstaffed -> d_step { !idle.lock; starting++; workers++ } launch(started)
    :: else -> started = true
    fi;
    staffing = false
}

inline call_for_worker() {
#if DROP_IN
    if
    :: workers < ceiling -> grow_eagerly(); yes = false
    :: else
    fi;
#endif
    summon_worker()
}
