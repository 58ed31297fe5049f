"""Why a config key matters. This table only grades findings: a key that it lacks is still one."""

from fnmatch import fnmatchcase
from functools import cache, lru_cache

from guard.core.config import Values, key_shape, split_key, truth
from guard.core.finding import Risk, Severity

# Severity, reason, and the keys by shape: `*` between two dots stands for a subsection. The first
# match wins. A key that ends in `?` is harmless when its value is a boolean.
_TABLE: tuple[tuple[Severity, str, str], ...] = (
    ("critical", "Chooses the folder that git runs hooks from, so it can replace or switch off all of them.",
     "core.hookspath"),
    ("critical", "Defines a hook that git runs, or switches one off.",
     "hook.* prek.*"),
    ("critical", "Pulls in another config file, which can set anything.",
     "include.path includeif.*.path"),
    ("critical", "Names a program that git runs on almost every command, `git status` included.",
     "core.fsmonitor?"),
    ("critical", "Names a program that git runs on files as it adds or checks them out.",
     "filter.* lfs.extension.* lfs.customtransfer.* lfs.standalonetransferagent "
     "lfs.*.standalonetransferagent lfs.*.path lfs.*.args lfs.*.clean lfs.*.smudge"),
    ("critical", "Chooses a program that git runs to show or merge changes.",
     "diff.external diff.*.textconv diff.*.command merge.*.driver merge.*.recursive merge.default "
     "pull.twohead pull.octopus difftool.*.cmd difftool.*.path mergetool.*.cmd mergetool.*.path "
     "diff.tool diff.guitool merge.tool merge.guitool interactive.difffilter"),
    ("critical", "Adds options to merges, which can skip hooks or run a strategy program.",
     "branch.*.mergeoptions"),
    ("critical", "Names a program that git runs as its editor, pager or viewer.",
     "core.pager pager.*? core.editor sequence.editor browser.* man.* guitool.* instaweb.* web.browser "
     "help.browser"),
    ("critical", "Defines a git command, which can run anything.",
     "alias.*"),
    ("critical", "Names a program that git runs to reach a remote.",
     "core.sshcommand core.gitproxy remote.*.uploadpack remote.*.receivepack remote.*.vcs "
     "core.alternaterefscommand uploadpack.packobjectshook imap.tunnel"),
    ("critical", "Names a program that git runs and hands your credentials to.",
     "credential.helper credential.*.helper core.askpass"),
    ("critical", "Names a program that git runs to sign or verify commits.",
     "gpg.program gpg.*.program gpg.*.defaultkeycommand"),
    ("critical", "Names a program that git runs.",
     "trailer.*.cmd trailer.*.command gc.recentobjectshook tar.*.command sendemail.*cmd "
     "sendemail.*smtpserver svn.authorsprog"),
    ("critical", "Chooses the hooks that new repositories start with.",
     "init.templatedir"),
    ("critical", "Changes which transports or repositories git trusts, and some of them run commands.",
     "protocol.allow protocol.*.allow safe.*"),
    ("critical", "Can switch off the check of a server's certificate.",
     "http.*sslverify http.*sslcainfo http.*sslcapath http.*pinnedpubkey imap.sslverify"),
    ("critical", "Can switch off git's checks on what it receives.",
     "*.fsckobjects fsck.* fetch.fsck.* receive.fsck.* core.protecthfs core.protectntfs "
     "merge.verifysignatures receive.deny* credential.protectprotocol sendemail.validate"),
    ("high", "Changes who commits, or how commits are signed, in every worktree.",
     "user.* author.* committer.* commit.gpgsign tag.gpgsign tag.forcesignannotated push.gpgsign gpg.* "
     "mailmap.* format.from format.signoff"),
    ("high", "Changes where pushes and fetches go.",
     "remote.*.url remote.*.pushurl url.* remote.pushdefault branch.*.remote branch.*.pushremote "
     "remotes.* checkout.defaultremote submodule.*.url lfs.url lfs.pushurl remote.*.lfs* "
     "*.bundleuri promisor.* remote.*.promisor"),
    ("low", "A preference that runs nothing and redirects nothing.",
     "pull.rebase pull.ff merge.ff merge.conflictstyle merge.log merge.stat merge.autostash "
     "rebase.autostash rebase.autosquash rebase.updaterefs rebase.stat rebase.abbreviatecommands "
     "push.autosetupremote branch.sort branch.autosetupmerge branch.autosetuprebase tag.sort "
     "color.ui color.branch color.status color.diff color.branch.* color.status.* column.* "
     "core.abbrev core.quotepath core.untrackedcache core.preloadindex core.commitgraph "
     "core.multipackindex core.compression core.longpaths core.whitespace core.autocrlf core.eol "
     "core.safecrlf diff.algorithm diff.colormoved diff.renames diff.renamelimit diff.mnemonicprefix "
     "diff.context status.short status.branch log.date log.decorate log.follow log.abbrevcommit "
     "commit.verbose rerere.enabled init.defaultbranch gc.auto gc.autodetach maintenance.auto "
     "maintenance.strategy fetch.parallel fetch.prune fetch.writecommitgraph pack.* index.version "
     "feature.manyfiles worktree.guessremote worktree.userelativepaths http.postbuffer "
     "remote.*.tagopt remote.*.prune advice.detachedhead advice.statushints"),
    ("high", "Changes which branches a push or fetch moves.",
     "remote.* branch.*.merge push.* fetch.* submodule.*.branch"),
    ("high", "Changes how git connects, or which credentials it sends.",
     "http.* credential.* sendemail.* imap.*"),
    ("high", "Makes git treat the repository as bare or not, which breaks its checkouts.",
     "core.bare"),
    ("high", "Changes the repository's structure, such as where its files are.",
     "core.worktree core.repositoryformatversion extensions.* core.sharedrepository core.sparsecheckout* "
     "core.symlinks core.ignorecase submodule.*"),
    ("high", "Can hide changes from `git status` and `git diff`.",
     "status.showuntrackedfiles core.excludesfile core.attributesfile attr.tree core.filemode "
     "core.ignorestat core.trustctime core.checkstat core.usereplacerefs diff.ignoresubmodules "
     "diff.*.binary blame.ignorerevsfile color.diff.* advice.ignoredhook"),
    ("high", "Can make git discard work that could otherwise be recovered.",
     "core.logallrefupdates gc.*expire* clean.requireforce core.fsync"),
    ("high", "Makes git read or write another file.",
     "commit.template format.signaturefile format.outputdirectory trace2.*"),
)  # fmt: skip

UNKNOWN_KEY = Risk("high", "guard does not know this key, and any tool may act on it.")
SWITCH = Risk("low", "A switch that runs nothing and redirects nothing.")
UNAPPROVED_UPSTREAM = Risk("high", "Tracks a remote that is not approved yet; once it is, this is routine.")
UNUSED_REMOTE = Risk("low", "A new remote that nothing points at.")
FETCHED_BRANCHES = Risk("low", "Changes only which of the remote's branches are fetched.")
UNUSED_SUBMODULE = Risk("low", "The address of a submodule that no .gitmodules names.")
HELPER_URL = Risk("critical", "An address of this form makes git run a helper program.")
SUBMODULE_COMMAND = Risk("critical", "Names a command that `git submodule update` runs.")
MOVED_INCLUDE = Risk("critical", "The include changed places with other keys, and the later setting wins.")

_ADDRESS_SHAPES = frozenset(
    {"remote.*.url", "remote.*.pushurl", "remote.pushdefault", "submodule.*.url"}
    | {"branch.*.remote", "branch.*.pushremote"}
)
_CRITICAL_SWITCHES = (
    "http.*sslverify", "imap.sslverify", "transfer.fsckobjects", "fetch.fsckobjects", "receive.fsckobjects",
    "receive.deny*", "core.protect*", "merge.verifysignatures", "credential.protectprotocol", "sendemail.validate",
    "hook.*.enabled", "filter.*.required",
)  # fmt: skip
_PLAIN_SCHEMES = frozenset({"https", "http", "ssh", "git", "file", "git+ssh", "ssh+git"})


def runs_helper(address: str) -> bool:
    """`ext::cmd`, an unknown scheme and an option in place of a host all start a program."""
    scheme, colon, rest = address.partition(":")
    if address.startswith("-") or (colon and rest.startswith(":") and "[" not in scheme):
        return True
    return rest.startswith("//") and scheme not in _PLAIN_SCHEMES


def risk_of(key: str, old: Values, new: Values) -> Risk:
    shape = key_shape(key)
    texts = [value or "" for value in new]
    if shape in _ADDRESS_SHAPES and any(map(runs_helper, texts)):
        return HELPER_URL
    if shape.startswith("url.") and runs_helper(split_key(key)[1]):
        return HELPER_URL
    if shape == "submodule.*.update" and any(text.startswith("!") for text in texts):
        return SUBMODULE_COMMAND
    # A few subsections are fixed words, as in `color.diff.new`.
    risk, boolean_is_harmless = _look_up(key if key.startswith(("color.", "fetch.", "receive.")) else shape)
    if boolean_is_harmless and all(truth(value) is not None for value in (*old, *new)):
        return SWITCH
    return risk


def is_same_boolean(key: str, old: Values, new: Values) -> bool:
    """`bare = FALSE` is `bare = false`, but as a command or a name, `yes` is not `true`."""
    truths = [truth(value) for value in old]
    if None in truths or truths != [truth(value) for value in new]:
        return False
    if any(fnmatchcase(key, pattern) for pattern in _CRITICAL_SWITCHES):
        return True
    return risk_of(key, old, new).severity != "critical" and not key.endswith(("name", "email", "url", "remote"))


@cache
def _patterns() -> list[tuple[str, Risk, bool]]:
    return [
        (pattern.rstrip("?"), Risk(severity, reason), pattern.endswith("?"))
        for severity, reason, patterns in _TABLE
        for pattern in patterns.split()
    ]


@lru_cache(maxsize=1024)
def _look_up(shape: str) -> tuple[Risk, bool]:
    for pattern, risk, boolean_is_harmless in _patterns_for(shape.partition(".")[0]):
        if fnmatchcase(shape, pattern):
            return risk, boolean_is_harmless
    return UNKNOWN_KEY, False


@lru_cache(maxsize=256)
def _patterns_for(section: str) -> list[tuple[str, Risk, bool]]:
    return [row for row in _patterns() if row[0].startswith((section + ".", "*"))]
