"""With JAXSPARSE_TEST_STRICT set, as in CI, a test that skips for want of something fails.

Two kinds of skip stay: those of a `skipif` mark, which say where a test has no meaning, and those
for files that cannot be distributed, while the variable that names them is unset.
"""

import os

import pytest

_OPTIONAL = "JAXSPARSE_DATA", "JAXSPARSE_GPU_SPEC"


def _fail_unless_expected(report, marked=()):
    if not (report.skipped and os.environ.get("JAXSPARSE_TEST_STRICT")):
        return report
    reason = report.longrepr[2].removeprefix("Skipped: ")
    if reason not in marked and not any(v in reason and v not in os.environ for v in _OPTIONAL):
        report.outcome, report.longrepr = "failed", f"An unexpected skip: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    marked = [mark.kwargs["reason"] for mark in item.iter_markers("skipif")]
    return _fail_unless_expected((yield), marked)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_unless_expected((yield))
