# Under a GIL, jobs that release it for short system calls run several times slower on many workers
# than on one, as each release hands it to another thread. From the inside, such jobs look like jobs
# that sleep. So the crowd and one worker, the soloist, take turns, and the faster gets longer ones.

cdef enum:
    SHORTEST_TURN = 1500 * MICROSECOND
    LONGEST_LEAD = 4  # each win in a row makes the winner's turn four times as long
    SLOWEST_CONTESTED = 250 * MICROSECOND  # for a job; above it, hand-overs matter little
    LONGEST_CLEARING = 4 * MILLISECOND  # a needless one holds up the queue for as long
    SMALL_CROWD = 4  # in a larger one, no job may ever get through undisturbed
    MOST_LULLS = 6  # more than one, as a thread that is being woken does not show as waiting
    SMALLEST_BACKLOG = 32  # fewer jobs are over before it pays to arrange anything for them

cdef enum Turn:
    CROWD
    THINNING  # workers that find the GIL wanted give way, until a job gets through quickly
    CLEARING  # the others finish the jobs that they are in
    TRIAL  # the soloist is alone, and being timed
    SOLO  # it has been ahead


cdef struct Contest:
    Turn turn
    int64_t until  # when the turn is up
    int64_t next_look
    int lead  # the soloist's wins in a row, or minus the crowd's
    int thinned, lulls  # times that somebody wanted the GIL, and that nobody has since
    int64_t since, ran, workers  # the time, jobs_run() and the threads when measuring began
    int64_t cpu  # the soloist's CPU time then
    int64_t crowd_pace  # the time per job that the soloist has to beat


cdef inline bint is_solo_turn(Worker worker, int64_t moment, int64_t job_time, bint tiny) noexcept:
    """Tiny jobs need no contest: they are always left to a sprinter."""
    cdef Contest* contest = &worker.engine.contest
    if contest.turn == CROWD:
        return (not tiny and solo_begins(contest, worker.hub, moment, job_time)
                and claim_sprint(worker, min(contest.crowd_pace, <int64_t>SLOWEST_CONTESTED)))
    if contest.turn == THINNING and worker.hub.sprinter.get():
        return thins_out(worker, moment, job_time)
    return solo_goes_on(contest, worker.hub, moment, is_sprinter(worker))


cdef bint thins_out(Worker worker, int64_t moment, int64_t job_time) noexcept:
    """False if this worker is in nobody's way. If few are, they sleep, and the crowd has won."""
    cdef Contest* contest = &worker.engine.contest
    cdef bint is_quick = job_time < contest.crowd_pace
    if is_quick and contest.thinned >= SMALL_CROWD:  # without that, it may be one among sleepers
        contest.turn, contest.next_look = CLEARING, moment + LONGEST_CLEARING
        return claim_sprint(worker, min(contest.crowd_pace, <int64_t>SLOWEST_CONTESTED))
    if moment >= contest.next_look or contest.lulls >= MOST_LULLS:
        end_solo(contest, worker.hub, moment)
        return False
    cdef bint wanted = offer_gil(False)
    contest.thinned += wanted
    contest.lulls = 0 if wanted else contest.lulls + (not is_quick)
    return contest.turn != CROWD and (wanted or is_sprinter(worker))


cdef void win_unopposed(Worker worker, int64_t moment) noexcept:
    """Its jobs have kept the GIL from a searcher for a whole slice, so a crowd has no chance."""
    cdef Contest* contest = &worker.engine.contest
    cdef Hub* hub = worker.hub
    cdef int64_t job_time = hub.job_time.get()
    if (contest.turn == CROWD and moment >= contest.until and job_time <= SLOWEST_CONTESTED
            and hub.searching.get() > worker.searching and ready(&hub.counts) >= SMALLEST_BACKLOG):
        claim_sprint(worker, job_time)
        contest.turn, contest.crowd_pace = TRIAL, 2 * job_time
        contest.until = moment + 4 * length_of_turn(contest.lead)
        contest.cpu = worker.pace.cpu_at_look
        restart_measuring(contest, hub, moment)


cdef inline void restart_measuring(Contest* contest, Hub* hub, int64_t moment) noexcept:
    contest.since, contest.ran, contest.workers = moment, jobs_run(&hub.counts), hub.workers.get()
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
    if crowd < 2 or ready(&hub.counts) < SMALLEST_BACKLOG + crowd:
        return False
    if (clearly_beats(job_time, pace) and pace <= SLOWEST_CONTESTED
            and crowd * pace <= LONGEST_CLEARING):
        contest.turn, contest.next_look = CLEARING, moment + crowd * pace
    elif (crowd > SMALL_CROWD and pace > SLOWEST_BRISK_JOB
          and hub.workers.get() == contest.workers and hub.searching.get() <= 1):  # it has formed
        contest.turn, contest.next_look = THINNING, moment + LONGEST_CLEARING
        contest.thinned = contest.lulls = 0
    contest.crowd_pace = pace
    return contest.turn != CROWD


cdef bint solo_goes_on(Contest* contest, Hub* hub, int64_t moment, bint is_soloist) noexcept:
    """It also ends with its sprint, as when the soloist blocks."""
    # Jobs that the others finish can keep the searcher from noticing that.
    if not hub.sprinter.get() or (not is_soloist and moment > contest.next_look + SHORTEST_TURN):
        end_solo(contest, hub, moment)
        return False
    cdef bint is_clear = contest.turn == CLEARING and running_workers(hub) == 1
    if not is_soloist or (moment < contest.next_look and not is_clear):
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
