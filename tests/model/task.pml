/* Calls that outlast their time limit: Task.call_on, and alarm in scopes.pyx. Part of pool.pml.
 *
 * Up to ALARMS calls have a limit, which may expire at any time. The job then fails, with no retry.
 */

byte limits, errands;
byte child_in_call[THREADS], expired;  /* the children among these jobs */
byte calling, strays, in_alarm;  /* sets of workers; the last stands for the critical section */

#define is_stray (strays & my_bit)

byte hold_ups[THREADS];

inline hold_up(worker) {
#if CHILDREN  /* nobody reads the count otherwise */
    d_step { hold_ups[worker]++; yes = hold_ups[worker] == 1 }
#ifdef WITHOUT_ONCE_IN_HOLD_UP
    yes = true;
#endif
    d_step { held_up = held_up + yes; yes = false }
#else
    skip
#endif
}

inline end_hold_up() {
#if CHILDREN
    d_step { hold_ups[_pid]--; yes = hold_ups[_pid] == 0 }
#ifdef WITHOUT_ONCE_IN_HOLD_UP
    yes = true;
#endif
    d_step { held_up = held_up - yes; yes = false }
#else
    skip
#endif
}

inline begin_call() {
    if
    :: d_step { limits < ALARMS; limits++; calling = calling | my_bit; child_in_call[_pid] = child }
    :: true
    fi
}

/* From the return of the call. Leaves `yes` if the worker has kept the task. */
inline call_on() {
    d_step {
        !(in_alarm & my_bit);
        yes = !is_stray;
        calling = calling & ~my_bit;
        strays = strays & ~my_bit;
        child_in_call[_pid] = 0
    }
    if
    :: yes
    :: else ->
       end_hold_up();
       abandoned--
#ifndef WITHOUT_SHED_EXCESS_IN_CALL_ON
       ; shed_excess()
#endif
    fi
}

#define seize(worker) d_step { calling & worker; in_alarm = worker; strays = strays | worker }

inline alarm() {
    d_step { abandoned++; alarms++; ever_stray = ever_stray | in_alarm }
    hold_up(in_alarm >> 1);
    d_step {
        waiting++;
        errands++;
        expired = expired | child_in_call[in_alarm >> 1];
        calling = calling ^ in_alarm;
        in_alarm = 0
    }
#ifndef WITHOUT_SUMMON_IN_ALARM
    summon_worker()
#endif
}
