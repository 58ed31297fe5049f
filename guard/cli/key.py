import click

from guard.cli.common import err, json_option, out, print_json, report_errors, yes_option
from guard.core.errors import NotProtectedError, RefusedError, RepositoryGoneError, UsageError
from guard.engine.approve import Request, approve
from guard.engine.approver import Approver
from guard.gate.install import propose_repointing
from guard.setup.service import how_to_start_watcher
from guard.store.rotation import rotate_keys
from guard.store.store import Store, journalled_approval
from guard.system.terminal import ask_secret, has_terminal


@click.group("key", short_help="Lock, unlock, show or rotate the approval key.")
def command() -> None:
    """Manage the key that signs your approvals.

    \b
    Examples:
      guard key lock
      guard key rotate
    """


def _store_with_keys() -> Store:
    store = Store()
    if not store.keys.exist():
        raise NotProtectedError("guard has no key yet.", "In a repository, run: guard protect")
    return store


def _new_passphrase(*, may_be_empty: bool = False) -> str:
    if not has_terminal():
        raise RefusedError("A passphrase is only ever typed, and there is no terminal.", "Run the command at one.")
    passphrase = ask_secret("New passphrase (Enter for none):" if may_be_empty else "New passphrase:")
    if not passphrase and not may_be_empty:
        raise UsageError("An empty passphrase would lock nothing.", "Run the command again.")
    if passphrase and ask_secret("The same passphrase again:") != passphrase:
        raise UsageError("The two passphrases differ, so nothing was changed.", "Run the command again.")
    return passphrase


@command.command()
@json_option
def show(as_json: bool) -> None:
    """Print the key's fingerprint, which every alert carries too."""
    keys = _store_with_keys().keys
    *earlier, current = keys.keyring().generations
    if as_json:
        report = {"fingerprint": current.fingerprint, "locked": keys.is_locked(), "created": current.time}
        print_json({"version": 1, **report, "earlier": [generation.fingerprint for generation in earlier]})
        return
    out.say(current.fingerprint)
    state = "locked with a passphrase" if keys.is_locked() else "not locked; to lock it, run: guard key lock"
    out.say(f"Made on {current.time[:10]}, and {state}")


@command.command()
@yes_option
def lock(yes: bool) -> None:
    """Put a passphrase on the key, or change it. Verifying, watching and reverting never need it."""
    store = _store_with_keys()
    key = Approver(store, "key lock", yes=yes).key()
    passphrase = _new_passphrase()
    with journalled_approval(store, "key lock"):
        store.set_passphrase(key, passphrase)
    out.say("The key is locked. If you lose the passphrase, run: guard key rotate --lost")


@command.command()
@yes_option
def unlock(yes: bool) -> None:
    """Take the passphrase off the key."""
    store = _store_with_keys()
    if not store.keys.is_locked():
        out.say("The key is not locked.")
        return
    key = Approver(store, "key unlock", yes=yes).key()
    with journalled_approval(store, "key unlock", severity="high"):
        store.set_passphrase(key, "")
    out.say("The key no longer has a passphrase.")


@command.command()
@click.option("--lost", is_flag=True, help="Go on without the old key, or its passphrase.")
@yes_option
def rotate(lost: bool, yes: bool) -> int:
    """Replace the keys. Your approvals and the log still verify, and the old key can sign no more."""
    store = _store_with_keys()
    was_locked = store.keys.is_locked()
    approver = Approver(store, "key rotate --lost" if lost else "key rotate", yes=yes)
    approver.confirm("Make new keys, without the old key to vouch for them?" if lost else "Make new keys?")
    old_key = None if lost else approver.key()
    passphrase = _new_passphrase(may_be_empty=True) if was_locked else ""
    approver.replace_key(rotate_keys(store, old_key, passphrase))
    gates, errors = propose_repointing(store)
    approve(approver, Request("key rotate", [gate.as_part() for gate in gates], is_answered=True))
    if errors:
        err.say("guard: A gate still has the old key, until you mend what follows and run `guard install`.", "yellow")
    out.say(f"The key is now {store.keys.keyring().current.fingerprint}.")
    if lost and store.watcher_is_running():
        out.say("The watcher trusts only the old key, and will raise an alert.", "yellow")
        out.say(f"Restart it with: {how_to_start_watcher()}")
    report_errors(errors)
    # A volume that is not mounted is no fault of the rotation's.
    return max((error.status for error in errors if not isinstance(error, RepositoryGoneError)), default=0)
