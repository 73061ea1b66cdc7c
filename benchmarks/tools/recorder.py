"""A pytest plugin that appends each outcome to the file `SMALTI_RECORD` as soon as it is known."""

import json
import os

import pytest


def _append(**record):
    if "PYTEST_XDIST_WORKER" not in os.environ:  # a worker's reports reach its controller
        with open(os.environ["SMALTI_RECORD"], "a", encoding="utf-8") as file:
            print(json.dumps(record), file=file)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    benchmark = (item.funcargs or {}).get("benchmark")
    if report.when == "call" and report.passed and benchmark and benchmark.stats:
        report.timing = {"seconds": benchmark.stats["median"], **benchmark.extra_info}
    return report


def pytest_runtest_logstart(nodeid):
    _append(test=nodeid, outcome="running", why="", timing=None)


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        why = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        timing = getattr(report, "timing", None)
        _append(test=report.nodeid, outcome=report.outcome, why=why, timing=timing)


def pytest_collectreport(report):
    if report.failed:
        _append(test=report.nodeid, outcome="failed", why=report.longreprtext, timing=None)
