"""A short run of the simulated month. The long one is tests/bench/month.py."""

import pytest
from month_walk import month

# In its ten steps the watcher dies and starts again, and each rule has something to judge.
SEED = 42996


@pytest.mark.fresh_processes
def test_ten_steps_of_shared_use_break_no_rule(lab):
    with month(lab, SEED) as walk:
        walk.walk(10)
    assert walk.judged and walk.owners and walk.chat.received
