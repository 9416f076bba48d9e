/* The searcher that keeps out of a sprinter's way: sprinting.pyx. Part of pool.pml.
 *
 * Any job may count as tiny, and any progress as enough or too little. Standing by for `brisk`
 * workers or for a soloist is the same loop, and ends in the same way.
 */

#if SPRINTS
byte sprinter;

#define is_sprinter (sprinter == me)
#define progress_to_expect (sprinter && !is_sprinter && !excess && !paused)

inline claim_sprint(out) {
    d_step { sprinter = (sprinter -> sprinter : me); out = is_sprinter }
}

inline stop_sprinting() { sprinter = (is_sprinter -> 0 : sprinter) }

/* Ends the sprint if it was let down, which is taken to be possible at any time. */
inline end_stand_by() {
    if
    :: sprinter = 0
    :: true
    fi
}

inline stand_by() {
    do
    :: progress_to_expect ->
#ifndef WITHOUT_PROGRESS_IN_STAND_BY
       seen = taken + pushed;  /* a push is an excuse */
       if
       :: d_step { taken + pushed > seen; seen = 0 }
       :: seen = 0; break
       fi
#else
       !progress_to_expect
#endif
    :: else -> break
    od
}
#else
#define is_sprinter false
#define stop_sprinting() skip
#define end_stand_by() skip
#define stand_by() skip
#endif

inline wait_until_needed() { stand_by(); end_stand_by() }
