"""Runs a sequence of parallel steps inside one kernel, with barriers that need no GIL.

Every step is cut into the same pieces. Each thread of the team calls the same kernel:

    for _ in range(member.quota):
        piece = claim(member)
        if piece < 0:
            return
        step = member.state[STEP]
        ...  # the step's work on the piece
        if finish(member):
            ...  # serial work between two steps
            advance(member, next_step)

A thread waits only for pieces that are running, so any number of threads, one included, finish
the job, and a busy pool cannot deadlock.
"""

import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import NamedTuple

import numpy as np

from ...core.limits import usable_cores
from ...core.threads import check_stop
from .atomics import atomic_add, atomic_load, atomic_max, pause
from .jit import helper
from .pool import is_one_call, pieces_for, pieces_per_call, submit, threads_for

# The shared state: these words, then for each piece the last epoch in which it was claimed.
STEP, _EPOCH, _FINISHED, _STATUS, _CLAIMS = 0, 1, 2, 3, 8
_RUNNING, _DONE, _CANCELED = 0, 1, 2
END = -1  # the step after the last

_SPINS = 1 << 14  # about 0.3 ms; then the thread sleeps, in case another needs its core
_NAP = 5e-5
_MIN_SPARE_WORK = 250_000  # nanoseconds


class Member(NamedTuple):
    """One thread's view of the team."""

    state: np.ndarray
    home: int  # the piece that it tries first, whose data is then in its cache
    quota: int  # the pieces that it takes before it looks for Ctrl-C


class Plan(NamedTuple):
    threads: int
    pieces: int
    quota: int


def plan_team(count: int, work: float, steps: int, workers: int) -> Plan:
    """For about `steps` steps over `count` items, which take `work` nanoseconds in all."""
    if workers == 1 and is_one_call(work, workers):
        return Plan(1, 1, pieces_per_call(work / steps))
    # Threads wait by spinning, so one without a core of its own would take it from one at work.
    threads = min(threads_for(work, workers), count, usable_cores())
    pieces = min(count, pieces_for(work / steps, threads, _MIN_SPARE_WORK))
    return Plan(threads, pieces, pieces_per_call(work / steps / pieces))


def _new_state(pieces: int) -> np.ndarray:
    """A team's state before step 0."""
    state = np.zeros(_CLAIMS + pieces, np.int64)
    state[_EPOCH] = 1
    return state


def lone_member() -> Member:
    """A team of one, for a kernel that calls a team's kernel. One call does the whole job."""
    return Member(_new_state(1), 0, 2**62)


@helper
def restart(member: Member) -> None:
    """Send a `lone_member` back to step 0."""
    member.state[STEP], member.state[_STATUS] = 0, _RUNNING


@helper
def claim(member: Member) -> int:
    """A piece of the current step; -1 if the job is over, or after a long wait for the next."""
    state, pieces, seen = member.state, len(member.state) - _CLAIMS, 0
    for _ in range(_SPINS):
        epoch = atomic_load(state, _EPOCH)
        if atomic_load(state, _STATUS) != _RUNNING:
            break
        if epoch != seen:
            for place in range(member.home, member.home + pieces):
                at = _CLAIMS + place - pieces * (place >= pieces)
                if atomic_load(state, at) < epoch and atomic_max(state, at, epoch) < epoch:
                    return at - _CLAIMS
            seen = epoch
        pause()
    return -1


@helper
def finish(member: Member) -> bool:
    """Report a piece as done. The caller that finishes the step's last one must `advance`."""
    return atomic_add(member.state, _FINISHED, 1) + 1 == len(member.state) - _CLAIMS


@helper
def advance(member: Member, step: int) -> None:
    """Open the next step, or `END` the job."""
    member.state[STEP], member.state[_FINISHED] = step, 0
    atomic_max(member.state, _STATUS, _DONE if step == END else _RUNNING)
    atomic_add(member.state, _EPOCH, 1)


def run_team(take_pieces: Callable[[Member], None], plan: Plan) -> None:
    """Call `take_pieces`, which calls the kernel, on each thread until the job is over."""
    state = _new_state(plan.pieces)

    def serve(thread: int) -> None:
        member = Member(state, thread * plan.pieces // plan.threads, plan.quota)
        try:
            while state[_STATUS] == _RUNNING:
                check_stop()
                take_pieces(member)
                if plan.threads > 1 and state[_STATUS] == _RUNNING:
                    time.sleep(_NAP)
        except BaseException:
            state[_STATUS] = _CANCELED
            raise

    if plan.threads == 1:
        serve(0)
        return
    helpers = [submit(serve, thread) for thread in range(1, plan.threads)]
    try:
        serve(0)
    finally:
        started = [future for future in helpers if not future.cancel()]
        if state[_STATUS] == _CANCELED:
            wait(started)
    if state[_STATUS] == _CANCELED:
        for future in started:
            future.result()
