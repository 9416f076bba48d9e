/* The wait for room: admit_slowly, await_room, offer_room and close_gate.
 *
 * Each producer brings JOBS jobs. Workers take jobs, and may stop doing so for good at any time.
 * When nothing can move, Observer checks that no producer sleeps beside a free place or a closed
 * gate.
 *
 * Sizes: CAPACITY, PRODUCERS, JOBS. Switches: SPINS, TIMEOUTS, DEADLINES, CLOSE.
 */

#define PARKERS PRODUCERS

byte pushed; bit closed;  /* one word, the gate */
byte taken, producers_waking;
bit closing;

byte producers_done;  /* not in the code */

inline room(out) { seen = pushed; d_step { out = CAPACITY + taken > seen; seen = 0 } }

inline condition(out) {  /* has_room */
    room(out)
#if CLOSE
    ; out = out || closing
#endif
}

#include "parking.pml"

Line producers;

inline offer_room() {
    yes = producers.length > 0;
    yes = yes && !producers_waking;
    if
    :: yes -> room(yes)
    :: else
    fi;
    if
    :: yes -> yes = false; line_wake(producers, producers_waking)
    :: else
    fi
}

/* Leaves `yes` unless the pool is full. A job that is shut out needs no more waiting either. */
inline admit() {
    do
    :: d_step { seen = pushed; yes = closed }
       if
       :: yes -> break
       :: else
       fi;
       if
       :: seen >= CAPACITY + taken -> break
       :: else
       fi;
       if
       :: d_step { pushed == seen && !closed; pushed++; yes = true } break
       :: pushed != seen || closed
       fi
    od;
    seen = 0
}

/* Leaves `yes` unless the deadline has passed. A turn may be over, and a spin end, at any time. */
inline await_room() {
    if
    :: DEADLINES
    :: producers.length || !SPINS ->  /* the next in line gets a turn */
       wait_in_line(producers, producers_waking)
#if SPINS
    :: producers_waking++;
       if
       :: condition(yes)  /* has_ample_room, or less */
       :: true
       fi;
       producers_waking--;
#ifdef WITHOUT_OFFER_ROOM_AFTER_SPIN
       has_spun = yes;
#endif
       if
       :: yes
       :: else -> wait_in_line(producers, producers_waking)
       fi
#endif
    fi
}

active [PRODUCERS] proctype Producer() {
    byte seen, sleeper, jobs = JOBS;
    bit yes, at_front, has_spun;

    do
    :: jobs ->
       admit();
       if
       :: yes
       :: else ->
admit_slowly:
          do
          :: admit();
             if
             :: yes -> break
             :: else -> await_room()
             fi;
             if
             :: yes
             :: else -> break
             fi
          od;
#ifndef WITHOUT_OFFER_ROOM_IN_ADMIT_SLOWLY
          if
          :: has_spun -> has_spun = false
          :: else -> offer_room()
          fi
#endif
       fi;
       yes = false;
       jobs--
    :: else -> break
    od;
    producers_done++
}

active proctype Worker() {
    byte seen, sleeper;
    bit yes;

end_take:
    do
    :: atomic { pushed > taken -> taken++ }
#ifndef WITHOUT_OFFER_ROOM_IN_TAKE
       offer_room()
#endif
    :: break
    od
}

#if CLOSE
active proctype Closer() {
    byte seen, sleeper;

close_gate:
    closing = true;
    closed = true;
#ifndef WITHOUT_WAKE_IN_CLOSE_GATE
    line_wake_all(producers, producers_waking)
#endif
}
#endif

#define bound_is_kept (pushed - taken <= CAPACITY)
#define no_wake_up_is_lost (producers_done == PRODUCERS || pushed - taken == CAPACITY && !closed)
#define counts_are_right (!producers_waking && producers.length == PRODUCERS - producers_done)

active proctype Observer() {
    atomic {
        timeout;
        assert(no_wake_up_is_lost);
        assert(counts_are_right)
    }
}

active proctype Invariant() {
end:
    atomic { !bound_is_kept -> assert(bound_is_kept) }
}
