"""Measures the serial part of a call, which two cores would hide in a ratio of times."""

import time
from concurrent.futures import Future
from unittest import mock

import numpy as np

from smalti.kernels.runtime import pool, team


def serial_seconds(call):
    """The time of `call` that no other thread could share. All its pieces run on this thread.

    That is the time outside `map_ranges` and teams, and within a team what the last piece of each
    step takes beyond the mean of the others, since it does the work between the steps.
    """
    shared, starts, members, make_member = 0.0, [], [], team.Member

    def one_piece_at_a_time(state, home, quota):
        is_lone = quota == 2**62
        members.append(make_member(state, home, quota if is_lone else 1))
        return members[-1]

    def run_here(task, *thread):
        nonlocal shared
        starts.clear()
        started = time.perf_counter()
        task(*thread)
        shared += (ended := time.perf_counter()) - started
        if thread and starts:
            steps = np.diff([*starts, ended]).reshape(-1, len(members[-1].state) - team._CLAIMS)
            shared -= max((steps[:, -1] - steps[:, :-1].mean(axis=1)).sum(), 0)
        return Future()

    with (
        mock.patch.object(pool, "submit", run_here),
        mock.patch.multiple(
            team,
            submit=run_here,
            usable_cores=lambda: 64,
            Member=one_piece_at_a_time,
            check_stop=lambda: starts.append(time.perf_counter()),
            time=mock.Mock(sleep=lambda _: None),
        ),
    ):
        started = time.perf_counter()
        call()
        return time.perf_counter() - started - shared
