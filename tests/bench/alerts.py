"""How soon an alert arrives, and whether any is lost, against stand-ins that enforce each service's limits.

python tests/bench/alerts.py [--changes 30] [--kills 10] [--storm 1000]
"""

import argparse
import contextlib
import random
import signal
import sys
import time

import psutil
from measure import busy_cores, percentile, print_table, scratch_lab

# isort: split
from chat_services import CHAT_TYPES, Service, configure
from lab import wait_for

# Slow enough that the changes are separate incidents and no storm.
SPACING_SECONDS = 2.1


@contextlib.contextmanager
def stage():
    """The last service is the webhook."""
    services = [Service(kind) for kind in (*CHAT_TYPES, "webhook")]
    try:
        with scratch_lab() as lab:
            configure(lab, *(service.table() for service in services))
            lab.protect(mode="strict")
            yield lab, services
        assert not any(service.violations for service in services)
    finally:
        for service in services:
            service.stop()


def plant(lab, name):
    """Returns when the change was made, once it has been reverted."""
    source, target = lab.top / "next", lab.git_dir / "hooks" / name
    source.write_text(f"#!/bin/sh\necho {name}\n")
    source.chmod(0o755)
    started = time.monotonic()
    source.rename(target)
    wait_for(lambda: not target.exists(), "the revert")
    return started


def latency(changes):
    rows, is_met = [], True
    for load, context in (("idle", contextlib.nullcontext), ("every core busy", busy_cores)):
        with stage() as (lab, services), lab.watching(), context():
            times = {service: [] for service in services}
            for number in range(changes):
                started = plant(lab, name := f"change-{number:04}")
                for service in services:
                    times[service].append((service.wait_for(name).time - started) * 1000)
                time.sleep(max(0, started + SPACING_SECONDS - time.monotonic()))
        for service, taken in times.items():
            rows.append((service.kind, load, taken[0], percentile(taken, 0.5), max(taken), service.throttled))
            is_met &= max(taken) < 1000
    print_table(("Change to arrival", "Machine", "First, ms", "Median, ms", "Slowest, ms", "429s"), rows)
    return is_met


def has_caught_up(service, last):
    return service.about(f"journal {last['sequence']}:")


def loss(kills):
    """Each round kills the watcher at another moment, with the services down, hanging, failing or well."""
    chance, planted = random.Random(1), []
    with stage() as (lab, services):
        for number in range(kills):
            state = ("down", "hanging", "failing", "well")[number % 4]
            for service in services:
                service.stop() if state == "down" else None
                service.answering.clear() if state == "hanging" else None
                service.script.extend([(503, {}, b"")] * 50 * (state == "failing"))
            with lab.watching() as watcher:
                for _ in range(3):
                    planted.append(f"change-{len(planted):04}")
                    plant(lab, planted[-1])
                time.sleep(chance.choice((0, 0.01, 0.1, 0.4)))
                watcher.send_signal(signal.SIGKILL)
                watcher.wait()
            for service in services:
                service.script.clear()
                service.answering.set()
                service.start() if state == "down" else None
        with lab.watching():
            plant(lab, "the-end")
            last = wait_for(lambda: [i for i in lab.incidents() if i["findings"][0]["path"] == "hooks/the-end"])[0]
            wait_for(lambda: all(has_caught_up(s, last) for s in services), "every service to catch up", 120)
        alerts = [entry for entry in lab.journal() if entry.get("alert")]
        paths = {finding["path"] for incident in lab.incidents() for finding in incident["findings"]}
    unjournalled = sum(f"hooks/{name}" not in paths for name in planted)
    rows = []
    for service in services:
        heard = heard_sequences(service, alerts)
        lost = unjournalled + len({entry["sequence"] for entry in alerts} - set(heard))
        rows.append((service.kind, kills, len(planted), len(alerts), lost, len(heard) - len(set(heard))))
    print_table(("Outages and kill -9", "Kills", "Changes", "Alerts", "Lost", "Sent twice"), rows)
    return not any(row[4] for row in rows)


def heard_sequences(service, alerts):
    """Every message names the last entry that it covers, and a merged one says how many."""
    order, heard = [entry["sequence"] for entry in alerts], []
    for message in service.received:
        end = order.index(int(message.text.rpartition("journal ")[2].partition(":")[0])) + 1
        words = message.text.split()
        heard += order[end - (int(words[2].replace(",", "")) if words[1] == "has" else 1) : end]
    return heard


def storm(changes):
    with stage() as (lab, services), lab.watching() as watcher:
        process = psutil.Process(watcher.pid)
        footprint = [("before the first alert", *idle(process))]
        started = time.monotonic()
        for number in range(changes):
            plant(lab, f"change-{number:04}")
        seconds = time.monotonic() - started
        alerts = lab.wait_for_incidents(changes)
        wait_for(lambda: all(has_caught_up(s, alerts[-1]) for s in services), "every service to catch up", 120)
        footprint.append(("after the storm", *idle(process)))
    rows = [(s.kind, changes, seconds, len(s.received), len(set(heard_sequences(s, alerts)))) for s in services]
    print_table(("Storm", "Changes", "Seconds", "Messages", "Incidents counted in them"), rows)
    print_table(("Idle watcher, five destinations", "Memory, MB", "Processor, %"), footprint)
    return all(row[4] == len(alerts) for row in rows)


def idle(process, seconds=10):
    before = sum(process.cpu_times()[:2])
    time.sleep(seconds)
    return process.memory_info().rss / 1e6, (sum(process.cpu_times()[:2]) - before) / seconds * 100


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=30, help="for the time to arrival; 0 skips a part")
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--storm", type=int, default=1000)
    sizes = parser.parse_args()
    parts = ((latency, sizes.changes), (loss, sizes.kills), (storm, sizes.storm))
    results = [part(size) for part, size in parts if size]
    sys.exit(not all(results))
