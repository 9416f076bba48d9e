/* The worker's loop: worker.pyx. Part of pool.pml. */

inline start_searching() {
    if
    :: !is_searcher -> is_searcher = true; searching++
    :: else
    fi
}

inline pass_on() {
    stop_searching();
#ifndef WITHOUT_SUMMON_IN_PASS_ON
    ready(yes);
    if
    :: yes -> summon_worker()
    :: else
    fi
#endif
}

/* A job's function returns at once, or blocks until Observer lets it go. */
inline invoke() {
    if
    :: true
    :: d_step { !unblocked; blocked = blocked | my_bit }
       d_step { unblocked; blocked = blocked ^ my_bit }
    fi
}

inline conclude(future) {
    ended++;
#if CHILDREN
    settled = settled | future;
#endif
    release()
}

/* THREADS of these stand for all threads, each being used again once its worker has left. */
active [THREADS] proctype Worker() {
    byte seen, also, sleeper, child, awaited;
    bit yes, is_searcher, kept, timed_out, over, leaving;

end_unborn:
    atomic { launched; launched--; is_searcher = true }
#if SPRINTS
    wait_until_needed();
#endif
work:
#if LIMIT_MOVES
    if
    :: excess -> goto leave
    :: else
    fi;
#endif
take:
#if PAUSE
    if
    :: paused -> goto rest
    :: else
    fi;
#endif
#if CHILDREN
    if
    :: d_step { published; published-- }
    :: pop_from(in_normal_lane, 1)
    :: pop_from(in_normal_lane, 2)
    :: pop_from(in_promoted_lane, 1); in_side_lanes--
    :: pop_from(in_promoted_lane, 2); in_side_lanes--
    :: !published && !in_normal_lane -> goto rest  /* it may have read `in_side_lanes` too soon */
    fi;
    if
    :: child ->
       claim_future(child, yes);
       if
       :: yes -> yes = false
       :: else -> child = 0; goto work
       fi
    :: else
    fi;
#else
    if
    :: d_step { published; published-- }
    :: !published -> goto rest
    fi;
#endif
    taken++;
    if
    :: is_searcher -> kept = false; pass_on()
    :: else
    fi;
#if ALARMS
    begin_call();
#endif
    if
    :: invoke()
#if CHILDREN
    :: submit_and_wait()
#endif
    fi;
#if ALARMS
    call_on();
    if
    :: yes -> yes = false; conclude(child)
    :: else
    fi;
#else
    conclude(child);
#endif
    child = 0;
check_pace:
    if
    :: goto work
#if SPRINTS
    :: claim_sprint(yes);
       if
       :: yes -> yes = false; goto work
       :: else
       fi;
give_way:
       if
       :: searching > is_searcher -> goto doze
       :: else -> start_searching(); wait_until_needed(); goto work
       fi
#endif
    :: HAND_OFFS
    fi;
hand_off:
    if
    :: searching > is_searcher && !is_sprinter -> goto doze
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
    :: yes && MISSES -> yes = false; goto wait_for_entry
    :: !yes -> goto doze
    :: !yes && !is_searcher -> start_searching()
    fi;
    if  /* the spin sees news, or gives up */
    :: goto work
    :: goto doze
    fi;
wait_for_entry:
    if
    :: searching > is_searcher && !is_sprinter
    :: else -> start_searching(); goto work
    fi;
#ifdef WITHOUT_RECHECK_AFTER_WAIT_FOR_ENTRY
    line_enter(idle, true);
    stop_searching();
    park(is_searcher);
    goto work;
#endif
doze:
    stop_sprinting();
    announce();
    if
    :: yes -> rouse(); yes = true
    :: else ->
#if LIMIT_MOVES && !defined(WITHOUT_EXCESS_IN_DOZE)
       if
       :: excess && !kept ->  /* for a millisecond at most */
          if
          :: park_until_woken(); yes = true
          :: true
          fi
       :: else -> park(yes)
       fi;
#else
       park(yes);
#endif
#if SPRINTS
       if
       :: yes -> stand_by()
       :: else
       fi
#endif
    fi;
    if
    :: yes -> yes = false
    :: else -> line_leave(idle, timed_out)
    fi;
    kept = timed_out && LIMIT_MOVES;
    end_stand_by();
    if
    :: !timed_out -> is_searcher = true; goto work
    :: else
    fi;
leave:
    yes = false;
    retire();
    if
    :: leaving -> leaving = false; kept = false
    :: !leaving -> goto take  /* if it came from `work` */
    :: !leaving -> goto work  /* if from `rest` or `doze` */
    fi;
    stop_sprinting();
    stop_searching();
#ifndef WITHOUT_SUMMON_IN_LEAVE
    summon_worker();
#endif
    goto end_unborn
}
