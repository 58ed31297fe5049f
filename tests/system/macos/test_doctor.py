import json

from lab import wait_for
from stores import second_repository
from watching import altered, status

# What macOS answers a LaunchAgent that it keeps out.
KEPT_OUT = altered("""
import os
def refusing(call):
    def refuse(path, *arguments, **options):
        if "/Documents/" in str(path):
            raise PermissionError(1, "Operation not permitted", path)
        return call(path, *arguments, **options)
    return refuse
os.stat, os.lstat, os.open = map(refusing, (os.stat, os.lstat, os.open))
""")


def doctor(lab, check):
    report = json.loads(lab.guard("doctor", "--json", status=None).stdout)
    return [
        f"{each['cause']} {each['fix']}" for each in report["problems"] + report["advice"] if each["check"] == check
    ]


def test_private_folder_is_named_unless_the_watcher_shows_that_it_may_read_there(mac):
    mac.protect(mac.main, private := second_repository(mac, "home/Documents/notes"))
    (hint,) = doctor(mac, "privacy")
    assert f"out of ~/Documents, which holds {private}." in hint and "Full Disk Access" in hint
    with mac.watching():
        assert doctor(mac, "privacy") == []
    with mac.watching(wrapper=KEPT_OUT):
        wait_for(lambda: status(mac)["problems"], "the watcher's trouble")
        assert doctor(mac, "privacy") == [hint] and doctor(mac, "watcher")


def test_notifications_are_doubted_while_they_are_the_only_alerts(mac):
    mac.protect()
    mac.guard("alerts", "add", "desktop", "--yes")
    assert "Script Editor" in doctor(mac, "notifications")[0]
    mac.guard("alerts", "add", "command", "--yes", "--", "true")
    assert doctor(mac, "notifications") == []
