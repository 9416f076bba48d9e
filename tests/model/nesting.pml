/* Jobs that wait for a child in their own pool: nesting.pyx and await_done. Part of pool.pml.
 *
 * Up to CHILDREN jobs submit a child and wait for it. A child is a bit in these sets.
 */

byte children, pending, settled;
byte in_normal_lane, in_promoted_lane;

/* An entry of either lane, in any order. Leaves it in `child`. */
#define pop_from(lane, which) d_step { lane & which; lane = lane ^ which; child = which }

inline claim_future(which, out) {
    d_step { out = (pending & which) > 0; pending = pending & ~which }
}

inline saturated(out) { attached {
    out = !searching;
    out = out && !idle.length;
    out = out && workers >= worker_limit
} }

/* Leaves `yes` if it has run the child. */
inline run_nested() {
    if
    :: is_stray -> yes = false
    :: else -> saturated(yes)
    fi;
    if
    :: yes -> claim_future(awaited, yes)
    :: else
    fi;
    if
    :: yes -> yes = false; taken++; invoke(); conclude(awaited); yes = true
    :: else
    fi
}

inline promote() { attached {
#ifndef WITHOUT_PROMOTE
    if
    :: pending & awaited -> in_side_lanes++; in_promoted_lane = in_promoted_lane | awaited
    :: else
    fi
#else
    skip
#endif
} }

inline stall() {
    d_step { stalled++; ever_stalled = ever_stalled | my_bit }
    hold_up(_pid);
#ifndef WITHOUT_SUMMON_IN_STALL
    summon_worker()
#endif
}

inline unstall() { stalled--; end_hold_up() }

inline wait_for_bell() {
    awaiting = awaiting | my_bit;
    d_step { settled & awaited; awaiting = awaiting ^ my_bit }
}

inline wait_stalled() {
    if
#ifdef WITHOUT_STALL_OF_A_STRAY
    :: is_stray -> wait_for_bell()
#endif
    :: else -> stall(); wait_for_bell(); unstall()
    fi
}

inline await_done() {
    if
    :: run_nested()
    :: true  /* a wait with a timeout, or for a wrapped child */
    fi;
    if
    :: yes -> yes = false
    :: else ->
       promote();
       if
       :: settled & awaited
       :: else -> wait_stalled()
       fi
    fi;
    awaited = 0
}

/* The job of a parent. */
inline submit_and_wait() {
    d_step { children < CHILDREN; awaited = 1 << children; children++; pushed++ }
    d_step { pending = pending | awaited; in_normal_lane = in_normal_lane | awaited }
    call_for_worker();
    await_done()
}
