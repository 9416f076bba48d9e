/* Engine.join, release and stop_waiting.
 *
 * The first of the JOINERS waits for a shutdown, the others in a plain `join`. Up to JOBS jobs
 * come at any time, and any may never end. When nothing can move, Observer checks that nobody
 * sleeps whose wait is over.
 *
 * Sizes: JOINERS, JOBS. Switches: TIMEOUTS, DEADLINES, TERMINATE.
 */

#define PARKERS JOINERS
#define for_shutdown (_pid == 0)

byte pushed, released;
bit terminated;

hidden int uncounted;  /* stands for an `in_flight` of NULL */

inline drained(out) { seen = released; d_step { out = pushed == seen; seen = 0 } }

inline condition(out) {  /* hub_is_drained, or hub_is_done_with */
    drained(out);
    out = out || for_shutdown && terminated
}

#include "parking.pml"

Line joiners;

active [JOINERS] proctype Joiner() {
    byte seen;
    bit yes, at_front;

    drained(yes);
    if
    :: yes
    :: else -> wait_in_line(joiners, uncounted)
    fi
}

active [JOBS] proctype Job() {
    byte seen, sleeper;
    bit yes;

admit:
    pushed++;
    if
    :: true  /* it never ends */
    :: released++;
#ifndef WITHOUT_WAKE_IN_RELEASE
       if
       :: joiners.length -> drained(yes)
       :: else
       fi;
       if
       :: yes -> line_wake_all(joiners, uncounted)
       :: else
       fi
#endif
    fi
}

#if TERMINATE
active proctype Terminator() {
    byte seen, sleeper;

stop_waiting:
    terminated = true;
#ifndef WITHOUT_WAKE_IN_STOP_WAITING
    line_wake_all(joiners, uncounted)
#endif
}
#endif

#define no_wake_up_is_lost (!(pushed == released && joiners.length || terminated && in_line[1]))

active proctype Observer() {
    atomic { timeout; assert(no_wake_up_is_lost) }
}
