# Under a GIL, jobs that release it for short system calls run several times slower on many workers
# than on one, as each release hands it to another thread. From the inside, such jobs look like jobs
# that sleep. So the crowd and one worker, the soloist, take turns, and the faster gets longer ones.

cdef enum:
    SHORTEST_TURN = 1500 * MICROSECOND
    LONGEST_LEAD = 4  # each win in a row makes the winner's turn four times as long
    SLOWEST_CONTESTED = 250 * MICROSECOND  # for a job; above it, hand-overs matter little
    LONGEST_CLEARING = 4 * MILLISECOND  # a needless one holds up the queue for as long
    SMALLEST_BACKLOG = 32  # fewer jobs are over before it pays to arrange anything for them

cdef enum Turn:
    CROWD
    CLEARING  # the others finish the jobs that they are in
    TRIAL  # the soloist is alone, and being timed
    SOLO  # it has been ahead


cdef struct Contest:
    Turn turn
    int64_t until  # when the turn is up
    int64_t next_look
    int lead  # the soloist's wins in a row, or minus the crowd's
    int64_t since, ran, cpu  # the time, jobs_run() and the soloist's CPU time when measuring began
    int64_t crowd_pace  # the time per job that the soloist has to beat


cdef inline bint is_solo_turn(Worker worker, int64_t moment, int64_t job_time, bint tiny) noexcept:
    """Tiny jobs need no contest: they are always left to a sprinter."""
    cdef Contest* contest = &worker.engine.contest
    if contest.turn != CROWD:
        return solo_goes_on(contest, worker.hub, moment, is_sprinter(worker))
    return (not tiny and solo_begins(contest, worker.hub, moment, job_time)
            and claim_sprint(worker, contest.crowd_pace))


cdef inline void restart_measuring(Contest* contest, Hub* hub, int64_t moment) noexcept:
    contest.since, contest.ran = moment, jobs_run(&hub.counts)
    contest.next_look = moment + SHORTEST_TURN


cdef inline int64_t measured_pace(Contest* contest, Hub* hub, int64_t moment) noexcept:
    return (moment - contest.since) // max(jobs_run(&hub.counts) - contest.ran, 1)


cdef inline int64_t length_of_turn(int wins) noexcept:
    return <int64_t>SHORTEST_TURN << 2 * max(wins, 0)


cdef inline bint clearly_beats(int64_t pace, int64_t other) noexcept:
    """A near tie is the crowd's, which has more to gain than to lose."""
    return 5 * pace < 4 * other


cdef bint solo_begins(Contest* contest, Hub* hub, int64_t moment, int64_t job_time) noexcept:
    """Whether a worker whose last jobs took `job_time` each is to go on alone."""
    if moment < contest.next_look or moment < contest.until:
        return False
    if moment > contest.next_look + 2 * SHORTEST_TURN:  # the pool may have been idle meanwhile
        restart_measuring(contest, hub, moment)
        return False
    cdef int64_t pace = measured_pace(contest, hub, moment), crowd = running_workers(hub)
    if not (clearly_beats(job_time, pace) and pace <= SLOWEST_CONTESTED
            and crowd > 1 and crowd * pace <= LONGEST_CLEARING
            and ready(&hub.counts) >= SMALLEST_BACKLOG + crowd):
        return False
    contest.turn, contest.crowd_pace = CLEARING, pace
    contest.next_look = moment + crowd * pace
    return True


cdef bint solo_goes_on(Contest* contest, Hub* hub, int64_t moment, bint is_soloist) noexcept:
    """It also ends with its sprint, as when the soloist blocks."""
    if not hub.sprinter.get():
        end_solo(contest, hub, moment)
        return False
    if not is_soloist or moment < contest.next_look:
        return True
    cdef int64_t cpu = thread_cpu_time()
    if contest.turn == CLEARING:
        contest.turn, contest.until = TRIAL, moment + 4 * length_of_turn(contest.lead)
    # A soloist that mostly sleeps can only have beaten a crowd that was still forming.
    elif (clearly_beats(measured_pace(contest, hub, moment), contest.crowd_pace)
          and 2 * (cpu - contest.cpu) > moment - contest.since and moment < contest.until):
        contest.turn = SOLO
    else:
        end_solo(contest, hub, moment)
        return False
    restart_measuring(contest, hub, moment)  # the jobs may change, so past laps do not count
    contest.cpu = cpu
    if contest.turn == SOLO:
        contest.next_look += 3 * SHORTEST_TURN  # a longer lap is steadier
    return True


cdef void end_solo(Contest* contest, Hub* hub, int64_t moment) noexcept:
    if contest.turn == SOLO:
        contest.lead = min(max(contest.lead, 0) + (moment >= contest.until), LONGEST_LEAD - 1)
    else:
        contest.lead = max(min(contest.lead, 0) - 1, -LONGEST_LEAD)
    contest.turn, contest.until = CROWD, moment + length_of_turn(-contest.lead)
    restart_measuring(contest, hub, moment)
    hub.sprinter.set(0)
