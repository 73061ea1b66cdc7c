"""A real Dask cluster of two worker processes, on loopback."""

import contextlib
import os
import signal
import subprocess
import sys
from concurrent.futures import Future

import dask
import pytest

import smalti
from smalti.core.threads import default_workers
from smalti.jobs import scheduler
from smalti.jobs.inputs import Item
from smalti.jobs.worker_pool import open_pool
from tests.folders import contents, make_folder

distributed = pytest.importorskip("distributed")


@contextlib.contextmanager
def open_client(n_workers, allowed_failures):
    cluster = distributed.LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"allowed_failures": allowed_failures, "dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def client():
    with open_client(n_workers=2, allowed_failures=1) as client:
        yield client


def test_kernels_run_inline_on_a_worker(client):
    assert client.submit(default_workers).result() == 1


def test_a_worker_is_killed_in_mid_run(client, tmp_path, photo):
    make_folder(photo, tmp_path / "in", 80)
    smalti.process_collection(tmp_path / "in", tmp_path / "local", graphs=True)
    victims = list(client.run(os.getpid).values())[:1]

    def kill(progress):
        if 10 <= progress.done < progress.total and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    report = smalti.process_collection(
        tmp_path / "in", tmp_path / "dask", graphs=True, executor=client, progress=kill
    )
    assert not victims and not report.errors
    assert contents(tmp_path / "dask") == contents(tmp_path / "local")


def test_the_command_cosegments_on_the_cluster(client, tmp_path, photo):
    make_folder(photo, tmp_path / "in", 5)
    smalti.process_collection(
        tmp_path / "in", tmp_path / "local", job="cosegment", features="classic"
    )
    words = ["cosegment", "in", "-o", "dask", "--features", "classic"]
    command = [sys.executable, "-m", "smalti", *words, "--scheduler", client.scheduler.address]
    with distributed.get_task_stream(client) as tasks:
        subprocess.run(command, cwd=tmp_path, check=True, timeout=500)
    assert len(tasks.data) >= 4
    assert contents(tmp_path / "dask") == contents(tmp_path / "local")


class _Crash(scheduler.Task):
    def __init__(self, exit):
        self.exit = exit

    def load(self, item, allowance):
        if item.name == "poison":
            self.exit(1)
        return item.name


def assert_only_the_poison_fails(executor, exit=os._exit):
    names = [*map(str, range(20)), "poison", *map(str, range(20, 30))]
    with open_pool(executor, None, None) as pool:
        chunks = scheduler.run(_Crash(exit), map(Item, names), pool)
        outcomes = {item.name: outcome for chunk in chunks for item, outcome in chunk}
    assert "kills its worker" in outcomes.pop("poison").message
    assert outcomes == {name: name for name in names if name != "poison"}


def test_a_file_that_kills_its_workers_fails_alone(client):
    assert_only_the_poison_fails(client)


class _KillsItsSender:
    def __reduce__(self):
        os._exit(1)


class _LosesItsResult(scheduler.Task):
    """Its worker dies sending the first result, and the next two die computing it again."""

    def __init__(self, log):
        self.log = log

    def load(self, item, allowance):
        with self.log.open("a") as log:
            tries = log.tell()
            log.write(".")
        if tries in (1, 2):
            os._exit(1)
        return item.name if tries else _KillsItsSender()


def outcome_of_one(task, executor):
    with open_pool(executor, None, None) as pool:
        [[(_, outcome)]] = scheduler.run(task, [Item("a")], pool)
    return outcome


def test_a_lost_result_that_dask_fails_to_compute_again_is_retried(client, tmp_path):
    assert outcome_of_one(_LosesItsResult(tmp_path / "log"), client) == "a"
    assert (tmp_path / "log").read_text() == "...."


def test_the_options_of_dasks_own_executor_are_kept(client, tmp_path):
    def fail_once():
        if not (tmp_path / "tried").exists():
            (tmp_path / "tried").touch()
            raise OSError
        return "retried"

    with open_pool(client.get_executor(retries=1), None, None) as pool:
        assert pool.executor.submit(fail_once).result() == "retried"


def test_a_canceled_task_is_released(client):
    with open_pool(client.get_executor(resources={"absent": 1}), None, None) as pool:
        future = pool.executor.submit(os.getpid)
    (key,) = [key for key in client.futures if key.startswith("getpid")]
    waiting = client.futures[key]
    assert future.cancel()
    client.sync(waiting.wait, 60)
    assert key not in client.futures


def test_a_run_ends_if_its_client_is_closed(client):
    own = distributed.Client(client.scheduler.address, set_as_default=False)
    with open_pool(own.get_executor(resources={"absent": 1}), None, None) as pool:
        run = scheduler.Scheduler(_Crash(os._exit), [Item("a")], pool)
        run.fill()
        own.close()
        with pytest.raises(ConnectionError, match="the workers were lost"):
            run.collect(*pool.first_done(run.in_flight))


def test_a_local_cluster_that_gives_up_its_workers_gets_them_back():
    impatient = {"distributed.deploy.lost-worker-timeout": "1ms"}
    with dask.config.set(impatient), open_client(n_workers=1, allowed_failures=0) as client:
        assert_only_the_poison_fails(client)


def test_a_local_worker_that_failed_to_start_is_replaced():
    with open_client(n_workers=1, allowed_failures=0) as client:
        (nanny,) = client.cluster.workers.values()
        with dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}):
            client.sync(nanny.close)
            nanny.status = distributed.Status.failed
            assert outcome_of_one(_Crash(os._exit), client) == "a"


class _BlamesTheNextTask:
    """An executor that, as Dask may, sends one more task to a worker that is going down."""

    is_going_down = False

    def submit(self, work):
        future = Future()
        was_going_down, self.is_going_down = self.is_going_down, False
        try:
            if not was_going_down:
                future.set_result(work())
                return future
        except SystemExit:
            self.is_going_down = True
        future.set_exception(distributed.KilledWorker("task", None, 0))
        return future


def test_the_file_after_one_that_kills_its_worker_is_not_blamed():
    assert_only_the_poison_fails(_BlamesTheNextTask(), sys.exit)
