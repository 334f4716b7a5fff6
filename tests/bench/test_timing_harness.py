"""The harness's arithmetic and order of events, on a clock that the test drives."""

import functools
import timeit

import pytest

from gg import _timing
from gg._timing import Statement


class Clock:
    now = 0.0

    def spend(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(timeit, "Timer", functools.partial(timeit.Timer, timer=lambda: clock.now))
    return clock


@pytest.mark.parametrize("cost", [5e-7, 1e-3, 0.5])
def test_measures_one_call_and_leaves_preparation_out(clock, cost):
    statement = Statement(
        "spend(cost)", {"spend": clock.spend, "cost": cost}, lambda: clock.spend(9)
    )
    assert _timing.measure({"a": statement}, rounds=3) == {"a": pytest.approx([cost] * 3)}


def test_a_cold_turn_is_the_first_call_after_prepare(clock):
    events = []
    statement = Statement("note('call')", {"note": events.append}, lambda: events.append("-"), True)
    _timing.measure({"a": statement}, rounds=2)
    assert events == ["-", "call", "-", "call"]


def test_contenders_take_turns_in_both_directions():
    positions = iter(range(9))
    figures = _timing.interleave(dict.fromkeys("abc", lambda: next(positions)), rounds=3)
    assert figures == {"a": [0, 5, 6], "b": [1, 4, 7], "c": [2, 3, 8]}


def test_ratios_are_taken_round_by_round():
    # The medians' ratio would be 12 / 4.
    assert _timing.speedup([1, 10, 4, 2, 8], [50, 10, 12, 4, 16]) == (2, 2, 3)


def test_run_gives_the_last_expression():
    assert Statement("y = x + 1; y * 2", {"x": 2}).run() == 6
    assert Statement("y = x", {"x": 2}).run() is None


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(5e-8, "50.0 ns"), (9.996e-7, "1.00 us"), (0.01234, "12.3 ms"), (1234.0, "1,230 s")],
)
def test_format_seconds(seconds, text):
    assert _timing.format_seconds(seconds) == text
