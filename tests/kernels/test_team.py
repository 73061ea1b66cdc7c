"""Teams of threads: every piece of a step runs once, and after all of the step before."""

import threading

import numba
import numpy as np
import pytest

from smalti.core.threads import inside_task
from smalti.kernels.runtime import team
from smalti.kernels.runtime.team import END, STEP, Plan, advance, claim, finish, run_team


@numba.njit(nogil=True)
def add_previous_row(table, member):
    for _ in range(member.quota):
        piece = claim(member)
        if piece < 0:
            return
        step = member.state[STEP]
        table[step + 1, piece] += table[step].sum() % 1009 + piece
        if finish(member):
            advance(member, step + 1 if step + 2 < len(table) else END)


@pytest.mark.parametrize("plan", [Plan(1, 1, 1000), Plan(2, 2, 1), Plan(3, 7, 50), Plan(40, 40, 9)])
def test_steps_run_in_order(plan):
    table = np.zeros((200, plan.pieces), np.int64)
    run_team(lambda member: add_previous_row(table, member), plan)
    expected = table[:-1].sum(axis=1, keepdims=True) % 1009 + np.arange(plan.pieces)
    np.testing.assert_array_equal(table[1:], expected)


@pytest.mark.parametrize("home", [0, 1])
def test_an_error_on_any_thread_ends_the_job(home):
    def take_pieces(member):
        if member.home == home:
            raise MemoryError

    with pytest.raises(MemoryError):
        run_team(take_pieces, Plan(2, 2, 1))


def test_a_stopped_task_leaves_the_team():
    stop, table = threading.Event(), np.zeros((10**6, 2), np.int64)

    def take_pieces(member):
        add_previous_row(table, member)
        stop.set()

    with inside_task(stop), pytest.raises(KeyboardInterrupt):
        run_team(take_pieces, Plan(2, 2, 1))
    assert not table[-1].any()


@pytest.mark.parametrize(("cores", "workers", "threads"), [(2, 32, 2), (1, 2, 1), (8, 3, 3)])
def test_a_team_is_no_larger_than_the_usable_cores(monkeypatch, cores, workers, threads):
    monkeypatch.setattr(team, "usable_cores", lambda: cores)
    assert team.plan_team(1000, 1e9, 10, workers).threads == threads
