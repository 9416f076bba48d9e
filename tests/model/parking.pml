/* parking.pyx. A parker is its process's number, from 1; 0 is NULL.
 *
 * Throughout the models, each access to a word that is shared without a lock is a step of its
 * own, and memory is sequentially consistent. `#ifndef WITHOUT_...` marks a step that
 * check_model.py takes out, to show that the search then finds the fault.
 */

#if PARKERS > 3
#error line_wake_all knows three parkers
#endif

typedef Line {
    bit lock;
    byte length;
    byte parkers[PARKERS + 1]  /* first to last, then zeros */
}

bit permit[PARKERS + 1];
bit in_line[PARKERS + 1];
hidden byte at;

#define me (_pid + 1)

inline acquire(line) { atomic { !line.lock -> line.lock = true } }

inline unpark(parker) { d_step { assert(!permit[parker]); permit[parker] = true; parker = 0 } }

inline park_until_woken() { atomic { permit[me] -> permit[me] = false } }

/* Any wait may time out, and any may last for ever: no timeout can hide a lost wake-up. */
inline park(woken) {
    if
    :: true -> end_parked: atomic { permit[me] -> permit[me] = false; woken = true }
    :: TIMEOUTS -> woken = false
    fi
}

/* These two need the lock, and a d_step around them. */

inline line_remove(line, parker) {
    at = 0;
    do
    :: line.parkers[at] != parker -> at++
    :: else -> break
    od;
    do
    :: at < line.length -> line.parkers[at] = line.parkers[at + 1]; at++
    :: else -> break
    od;
    in_line[parker] = false;
    line.length--
}

inline line_pop(line, parker) { parker = line.parkers[0]; line_remove(line, parker) }

/* A locked section that changes one word which others read without the lock is one step. */

inline line_enter(line, at_front) {
    d_step {
        !line.lock;
        at = line.length;
        do
        :: at_front && at -> line.parkers[at] = line.parkers[at - 1]; at--
        :: else -> break
        od;
        line.parkers[at] = me;
        in_line[me] = true;
        line.length++
    }
}

inline line_leave(line, left) {
    d_step {
        !line.lock;
        left = in_line[me];
        if
        :: left -> line_remove(line, me)
        :: else
        fi
    }
    if
    :: left
    :: else -> park_until_woken()
    fi
}

inline line_wake(line, in_flight) {
    if
    :: d_step { !line.lock && line.length; line.lock = true; line_pop(line, sleeper) }
       d_step { in_flight++; line.lock = false }
       unpark(sleeper)
    :: !line.lock && !line.length
    fi
}

inline line_wake_all(line, in_flight) {
#ifndef WITHOUT_ONE_LOCK_HOLD_IN_WAKE_ALL
    acquire(line);
    do
    :: d_step { line.length; line_pop(line, sleeper); seen = seen | 1 << sleeper; sleeper = 0 }
       in_flight++
    :: d_step { !line.length; line.lock = false } break
    od;
    do  /* `seen` is the set of those popped, which are unparked in any order */
    :: d_step { seen & 2; seen = seen ^ 2; permit[1] = true }
    :: d_step { seen & 4; seen = seen ^ 4; permit[2] = true }
#if PARKERS > 2
    :: d_step { seen & 8; seen = seen ^ 8; permit[3] = true }
#endif
    :: !seen -> break
    od
#else
    seen = line.length;
    do
    :: seen -> seen--; line_wake(line, in_flight)
    :: else -> break
    od
#endif
}

/* waiting.pyx. A wait that times out here is the main thread's, which looks for signals. */
inline wait_in_line(line, in_flight) {
    at_front = false;
    do
    :: line_enter(line, at_front);
#ifndef WITHOUT_RECHECK_IN_WAIT_IN_LINE
       condition(yes);
#else
       yes = false;
#endif
       if
       :: yes -> yes = false
       :: else -> park(yes)
       fi;
       if
       :: yes -> yes = false
       :: else -> line_leave(line, yes)
       fi;
       if
       :: yes
       :: else -> in_flight--
       fi;
       condition(yes);
       if
       :: yes -> break
       :: DEADLINES && !yes -> break
       :: !yes -> at_front = true
       fi
    od;
    at_front = false
}
