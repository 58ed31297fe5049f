"""Decides when alerts go out one by one, and when they wait to be merged. It has no clock of its own."""

from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

from guard.core.records.journal_entry import JournalEntry, repo_key
from guard.store.clock import seconds_of

# More than so many alerts within so many seconds are a storm.
_CROWDS = ((5, 3.0), (30, 60.0))
_MOST_CAUGHT_UP_SINGLY = 20
_REPEATS_SENT_SINGLY = 3
_FIRST_HOLD_SECONDS = 5.0
# So long without an alert ends a storm.
_LULL_SECONDS = 10.0
# Noise must not hide something new for long.
_LONGEST_HOLD_OF_NEWS_SECONDS = 30.0
_LONGEST_HOLD_SECONDS = 600.0
_MOST_SUBJECTS = 10_000


class Alert(NamedTuple):
    """A journal entry that is waiting to be sent."""

    entry: JournalEntry
    time: float
    subject: int  # equal for a change that keeps coming back, whatever value it brings
    is_abridged: bool = False

    @classmethod
    def of(cls, entry: JournalEntry) -> "Alert":
        places = [(finding["path"], finding["key"]) for finding in entry.get("findings", ())]
        about = [repo_key(entry), *map(entry.get, ("kind", "action", "severity", "command", "detail"))]
        return cls(entry, seconds_of(entry["time"]), hash(repr((about, places))))


class SendingPlan(NamedTuple):
    """How long the waiting alerts are held back, and whether they then go as one."""

    wait: float
    is_storm: bool  # then everything goes as one message


class Pace:
    """What one destination was sent lately, and so when it may be sent more."""

    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=max(most for most, _ in _CROWDS))
        self._subjects = Counter[int]()
        self._last_sent = float("-inf")
        self._hold = 0.0

    def plan(self, alerts: Sequence[Alert], now: float) -> SendingPlan:
        quiet = now - self._last_sent
        if quiet > _LONGEST_HOLD_SECONDS * 2 or len(self._subjects) > _MOST_SUBJECTS:
            self._subjects.clear()
        is_repeat = all(self._subjects[alert.subject] >= _REPEATS_SENT_SINGLY for alert in alerts)
        has_news = any(alert.subject not in self._subjects for alert in alerts)
        if has_news and self._hold and alerts[0].time - self._times[-1] > _LULL_SECONDS:
            self._times.clear()
            self._hold = 0
        hold = self._hold or _FIRST_HOLD_SECONDS
        hold = min(hold, _LONGEST_HOLD_OF_NEWS_SECONDS) if has_news else hold
        if is_repeat or (self._hold and quiet < hold) or self._is_crowded(alerts):
            return SendingPlan(max(0, hold - quiet), is_storm=True)
        return SendingPlan(0, is_storm=False)

    def _is_crowded(self, alerts: Sequence[Alert]) -> bool:
        # By the alerts' own times, so that those which an outage has heaped up still go one by one.
        times = [*self._times, *(alert.time for alert in alerts)]
        if len(alerts) > _MOST_CAUGHT_UP_SINGLY:
            return True
        for most, seconds in _CROWDS:
            for number in range(max(most, len(self._times)), len(times)):
                if abs(times[number] - times[number - most]) < seconds:
                    return True
        return False

    def note_sent(self, alerts: Sequence[Alert], now: float, *, is_storm: bool) -> None:
        self._times.extend(alert.time for alert in alerts)
        self._subjects.update(alert.subject for alert in alerts)
        self._last_sent = now
        self._hold = min(max(self._hold * 2, _FIRST_HOLD_SECONDS), _LONGEST_HOLD_SECONDS) if is_storm else 0
