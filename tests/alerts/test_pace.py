"""When alerts are merged, on a clock of the test's own."""

import pytest

from guard.alerts.delivery import Pace
from guard.alerts.outbox import Alert

pytestmark = pytest.mark.quick


def play(arrivals, offline_until=0):
    """Each arrival is (time, subject). Returns each message as (time, its alerts)."""
    coming = sorted((Alert({}, time, subject) for time, subject in arrivals), key=lambda alert: -alert.time)
    pace, waiting, messages, now = Pace(), [], [], offline_until
    while coming or waiting:
        while coming and coming[-1].time <= now:
            waiting.append(coming.pop())
        wait, is_storm = pace.plan(waiting, now) if waiting else (float("inf"), False)
        if wait > 1e-6:
            now = min(now + wait, coming[-1].time if coming else float("inf"))
            continue
        batch, waiting = (waiting, []) if is_storm else (waiting[:1], waiting[1:])
        pace.note_sent(batch, now, is_storm=is_storm)
        messages.append((now, batch))
    assert sum(len(batch) for _, batch in messages) == len(arrivals)
    return messages


def delay_of(messages, subject):
    return next(sent - alert.time for sent, batch in messages for alert in batch if alert.subject == subject)


def test_separate_incidents_each_go_at_once():
    arrivals = [(n * 2.5, n) for n in range(100)]
    assert [time for time, _ in play(arrivals)] == [time for time, _ in arrivals]


@pytest.mark.parametrize(("seconds", "most"), [(0.5, 6), (10, 7), (60, 10)])
@pytest.mark.parametrize("subjects", [1, 1000])
def test_thousand_changes_are_a_few_messages(seconds, most, subjects):
    assert len(play([(n * seconds / 1000, n % subjects) for n in range(1000)])) <= most


@pytest.mark.parametrize("every", [1, 30, 120])
def test_change_that_keeps_coming_back_settles_at_six_messages_an_hour(every):
    messages = play([(time, 0) for time in range(0, 3 * 3600, every)])
    assert 5 <= sum(3600 <= time < 7200 for time, _ in messages) <= 7


@pytest.mark.parametrize("when", [3, 100, 1000.5, 1240, 3000])
def test_noise_holds_something_new_back_for_half_a_minute_at_most(when):
    assert delay_of(play([*((time, 0) for time in range(3600)), (when, 1)]), 1) <= 30


def test_after_a_storm_alerts_go_at_once_again():
    messages = play([*((n / 100, 0) for n in range(1000)), (60, 1), (61, 2), (5000, 0)])
    assert [time for time, _ in messages[-3:]] == [60, 61, 5000]


@pytest.mark.parametrize(("incidents", "messages"), [(20, 20), (21, 1)])
def test_day_offline_is_caught_up_singly_unless_there_is_too_much(incidents, messages):
    assert len(play([(n * 600, n) for n in range(incidents)], offline_until=86400)) == messages
