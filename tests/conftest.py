import os
import random
import re
import sys
from collections import defaultdict

import hypothesis
import pytest

from gg import cpu

hypothesis.settings.register_profile(
    "gg",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[
        hypothesis.HealthCheck.too_slow,
        # The fixtures only choose an instruction set and a thread count, which examples can share.
        hypothesis.HealthCheck.function_scoped_fixture,
    ],
)
hypothesis.settings.load_profile("gg")

pytest.register_assert_rewrite("compare", "operations", "processes")


@pytest.fixture(params=cpu.available_isas())
def isa(request):
    """Runs the test once on each instruction set that this CPU has."""
    cpu.set_isa(request.param)
    assert cpu.isa() == request.param
    return request.param


@pytest.fixture(autouse=True)
def restore_settings():
    isa, threads = cpu.isa(), cpu.num_threads()
    yield
    cpu.set_isa(isa)
    cpu.set_num_threads(threads)


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, metavar="N", help="run only N cases of each function")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """A sample depends on Python's version and qemu's CPU, so that CI's runs cover more in all."""
    if not (most := config.getoption("sample")):
        return
    cases = defaultdict(list)
    for item in items:
        cases[item.nodeid.partition("[")[0]].append(item)
    chooser = random.Random(f"{sys.version_info.minor} {os.environ.get('QEMU_CPU')}")
    kept = {item for each in cases.values() for item in chooser.sample(each, min(most, len(each)))}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def may_lack(reason):
    named = re.search("could not import ([^:;]+)", reason)
    allowed = os.environ.get("GG_TEST_MAY_LACK", "").split()
    return named and set(re.findall(r"(\w+)[\w.]*", named[1])) <= set(allowed)


def fail_if_something_was_missing(report):
    """CI installs every optional module and tool, so there a skip for one would hide untested code.

    Only a `skipif` mark may skip there, for a reason that lies in the CPU or the system. Where an
    environment lacks modules on purpose, GG_TEST_MAY_LACK names them.
    """
    is_by_mark = getattr(report, "when", None) == "setup" and "skipif" in report.keywords
    is_hidden = (
        report.skipped and not hasattr(report, "wasxfail") and not may_lack(report.longrepr[2])
    )
    if is_hidden and is_by_mark:
        is_hidden = re.search("import|install|llama|PATH", report.longrepr[2])
    if is_hidden and os.environ.get("GG_TEST_NO_SKIPS") == "1":
        report.outcome = "failed"
        report.longrepr = f"GG_TEST_NO_SKIPS is set, and the test was skipped: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_something_was_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_something_was_missing((yield))
