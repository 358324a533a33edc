"""A pytest plugin for `make newest-test`, which skips the tests that import a library that it lacks."""

import re

import pytest

LACKING = "escnn|lie_learn|e2cnn|cuequivariance|cuequivariance_torch|mace|sevenn|mlxtend|cvxpy"


def skipped_if_lacking(report):
    if report.failed and (found := re.search(f"No module named '({LACKING})'", str(report.longrepr))):
        report.outcome, report.longrepr = "skipped", (report.nodeid, 0, f"It needs {found[1]}.")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skipped_if_lacking((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skipped_if_lacking((yield))
