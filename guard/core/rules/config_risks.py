"""Why a config key matters, or that it is only a tool's note.

The table grades every key that git documents, and a few that its companions read.
"""

import json
import re
from fnmatch import fnmatchcase
from functools import lru_cache

from guard.core.model.finding import Risk, Severity
from guard.core.rules.hooks import HOOK_NAMES
from guard.core.syntax.keys import Values, is_only_a_boolean, key_shape, split_key, truth

# Id, severity, reason, and the keys by shape: `*` between two dots stands for a subsection. The first
# match wins. A key that ends in `?` is harmless when its value is a boolean.
_TABLE: tuple[tuple[str, Severity, str, str], ...] = (
    ("config/hooks-path", "critical",
     "Chooses the folder that git runs hooks from, so it can replace or switch off all of them.",
     "core.hookspath"),
    ("config/hook", "critical",
     "Defines a hook that git runs, or switches one off.",
     "hook.* prek.*"),
    ("config/include", "critical",
     "Pulls in another config file, which can set anything.",
     "include.path includeif.*.path"),
    ("config/fsmonitor", "critical",
     "Names a program that git runs on almost every command, `git status` included.",
     "core.fsmonitor?"),
    ("config/filter", "critical",
     "Names a program that git runs on files as it adds or checks them out.",
     "filter.* lfs.extension.* lfs.customtransfer.* lfs.standalonetransferagent "
     "lfs.*.standalonetransferagent lfs.*.path lfs.*.args lfs.*.clean lfs.*.smudge"),
    ("config/diff-program", "critical",
     "Chooses a program that git runs to show or merge changes.",
     "diff.external diff.*.textconv diff.*.command merge.*.driver merge.*.recursive merge.default "
     "pull.twohead pull.octopus difftool.*.cmd difftool.*.path mergetool.*.cmd mergetool.*.path "
     "diff.tool diff.guitool merge.tool merge.guitool interactive.difffilter"),
    ("config/merge-options", "critical",
     "Adds options to merges, which can skip hooks or run a strategy program.",
     "branch.*.mergeoptions"),
    ("config/editor", "critical",
     "Names a program that git runs as its editor, pager or viewer.",
     "core.pager pager.*? core.editor sequence.editor browser.* man.* guitool.* instaweb.* web.browser "
     "help.browser"),
    ("config/alias", "critical",
     "Defines a git command, which can run anything.",
     "alias.*"),
    ("config/transport-program", "critical",
     "Names a program that git runs to reach a remote.",
     "core.sshcommand core.gitproxy remote.*.uploadpack remote.*.receivepack remote.*.vcs "
     "core.alternaterefscommand uploadpack.packobjectshook imap.tunnel"),
    ("config/credential-helper", "critical",
     "Names a program that git runs and hands your credentials to.",
     "credential.helper credential.*.helper core.askpass"),
    ("config/signing-program", "critical",
     "Names a program that git runs to sign or verify commits.",
     "gpg.program gpg.*.program gpg.*.defaultkeycommand"),
    ("config/program", "critical",
     "Names a program that git runs.",
     "trailer.*.cmd trailer.*.command gc.recentobjectshook tar.*.command sendemail.*cmd "
     "sendemail.*smtpserver svn.authorsprog"),
    ("config/template-dir", "critical",
     "Chooses the hooks that new repositories start with.",
     "init.templatedir"),
    ("config/trust", "critical",
     "Changes which transports or repositories git trusts, and some of them run commands.",
     "protocol.allow protocol.*.allow safe.*"),
    ("config/certificate-check", "critical",
     "Can switch off the check of a server's certificate.",
     "http.*sslverify http.*sslcainfo http.*sslcapath http.*pinnedpubkey http.*schannelcheckrevoke imap.sslverify "
     "sendemail.*smtpsslcertpath"),
    ("config/receive-check", "critical",
     "Can switch off git's checks on what it receives.",
     "*.fsckobjects fsck.* fetch.fsck.* receive.fsck.* core.protecthfs core.protectntfs "
     "merge.verifysignatures gpg.mintrustlevel receive.deny* credential.protectprotocol sendemail.validate "
     "credential.sanitizeprompt sideband.*"),
    ("config/identity", "high",
     "Changes who commits, or how commits are signed, in every worktree.",
     "user.* author.* committer.* commit.gpgsign tag.gpgsign tag.forcesignannotated push.gpgsign gpg.* "
     "mailmap.* format.from format.signoff"),
    ("config/address", "high",
     "Changes where pushes and fetches go.",
     "remote.*.url remote.*.pushurl url.* remote.pushdefault branch.*.remote branch.*.pushremote "
     "remotes.* checkout.defaultremote submodule.*.url lfs.url lfs.pushurl remote.*.lfs* "
     "*.bundleuri bundle.* promisor.* remote.*.promisor remote.*.advertisedas clone.defaultremotename"),
    ("config/hidden-changes", "high",
     "Can hide changes from `git status` and `git diff`.",
     "status.showuntrackedfiles core.excludesfile core.attributesfile attr.tree core.filemode "
     "core.ignorestat core.trustctime core.checkstat core.usereplacerefs diff.ignoresubmodules diff.relative "
     "diff.*.binary color.diff.* advice.ignoredhook add.ignoreerrors fsmonitor.allowremote fsmonitor.socketdir"),
    ("config/lost-work", "high",
     "Can make git discard work that could otherwise be recovered.",
     "core.logallrefupdates gc.*expire* gc.repackfilter* clean.requireforce core.fsync fetch.prunetags "
     "remote.*.prunetags"),
    ("config/lfs-content", "high",
     "Can leave pointers in place of large files, here or on the remote.",
     "lfs.fetchexclude lfs.fetchinclude lfs.skipdownloaderrors lfs.allowincompletepush lfs.storage"),
    ("config/other-file", "high",
     "Makes git read or write another file.",
     "commit.template format.signaturefile format.outputdirectory diff.orderfile help.htmlpath trace2.*"),
    ("config/autocorrect", "high",
     "Makes git run a command that was not typed.",
     "help.autocorrect"),
    ("config/commit-content", "high",
     "Changes what goes into a commit or its message.",
     "commit.cleanup trailer.* i18n.commitencoding apply.whitespace merge.renormalize"),
    ("config/mail-recipients", "high",
     "Changes who gets the patches that are sent by mail.",
     "format.to format.cc format.headers"),
    ("config/preference", "low",
     "A preference that runs nothing and redirects nothing.",
     "advice.* am.* apply.ignorewhitespace bitmappseudomerge.* blame.* checkout.* clone.* color.* column.* "
     "commitgraph.* completion.* fastimport.* feature.* format.* grep.* gui.* index.* log.* mailinfo.* notes.* "
     "pack.* pretty.* reftable.* repack.* replay.* rerere.* revert.* showbranch.* sparse.* splitindex.* stash.* "
     "status.* versionsort.* worktree.* "
     "branch.sort branch.autosetupmerge branch.autosetuprebase branch.*.deletemerged branch.*.description "
     "branch.*.rebase commit.status commit.verbose "
     "core.abbrev core.autocrlf core.bigfilethreshold core.checkroundtripencoding core.commentchar "
     "core.commentstring core.commitgraph core.*compression core.createobject core.deltabasecachelimit core.eol "
     "core.fsmonitorhookversion core.fsyncmethod core.fsyncobjectfiles core.hidedotfiles core.lockfilepid "
     "core.restrictinheritedhandles add.*.usebuiltin "
     "core.longpaths core.maxtreedepth core.multipackindex core.notesref core.packedgit* core.preloadindex "
     "core.quotepath core.safecrlf core.splitindex core.*timeout core.untrackedcache core.warnambiguousrefs "
     "core.whitespace credentialcache.ignoresighup credentialstore.locktimeoutms "
     "diff.algorithm diff.autorefreshindex diff.colormoved* diff.*context diff.dirstat diff.*prefix "
     "diff.indentheuristic diff.rename* diff.stat*width diff.submodule diff.suppressblankempty diff.*trustexitcode "
     "diff.*wordregex diff.wserrorhighlight diff.*.cachetextconv diff.*.xfuncname difftool.guidefault "
     "difftool.prompt difftool.trustexitcode "
     "fetch.all fetch.bundlecreationtoken fetch.followremotehead fetch.negotiationalgorithm fetch.output "
     "fetch.parallel fetch.prune fetch.recursesubmodules fetch.showforcedupdates fetch.unpacklimit "
     "fetch.writecommitgraph "
     "gc.aggressive* gc.auto* gc.bigpackthreshold gc.cruftpacks gc.logexpiry gc.maxcruftsize gc.packrefs gc.rerere* "
     "gc.writecommitgraph help.format http.keepalive* http.lowspeed* http.max* http.minsessions http.postbuffer "
     "http.retryafter http.version i18n.logoutputencoding init.default* interactive.singlekey "
     "maintenance.*auto maintenance.autodetach maintenance.strategy maintenance.*.enabled maintenance.*.schedule "
     "maintenance.*.splitfactor maintenance.*.batchsize "
     "merge.*.name merge.autostash merge.branchdesc merge.conflictstyle merge.defaulttoupstream "
     "merge.directoryrenames merge.ff merge.log merge.rename* merge.stat merge.suppressdest merge.verbosity "
     "mergetool.*hideresolved mergetool.*.hasoutput mergetool.*.layout mergetool.*.trustexitcode "
     "mergetool.*.useautomerge mergetool.guidefault mergetool.keep* mergetool.prompt mergetool.writetotemp "
     "protocol.version pull.autostash pull.ff pull.rebase "
     "push.autosetupremote push.negotiate push.usebitmaps push.useforceifincludes "
     "rebase.abbreviatecommands rebase.autosquash rebase.autostash rebase.backend rebase.forkpoint "
     "rebase.maxlabellength rebase.missingcommitscheck rebase.rebasemerges rebase.reschedulefailedexec rebase.stat "
     "rebase.updaterefs remote.*.followremotehead remote.*.negotiation* remote.*.prune remote.*.skip* "
     "remote.*.tagopt submodule.fetchjobs submodule.*.fetchrecursesubmodules tag.sort tar.umask "
     "transfer.advertise* transfer.unpacklimit "
     "core.fscache core.configwritelocktimeoutms credential.validate receive.autogc"),
    ("config/rebase-commands", "high",
     "Can add commands to the list that a rebase works through.",
     "rebase.instructionformat"),
    ("config/refspec", "high",
     "Changes which branches a push or fetch moves.",
     "remote.*.fetch remote.*.push remote.*.mirror remote.*.partialclonefilter remote.*.serveroption "
     "branch.*.merge push.* fetch.* submodule.*.branch core.alternaterefsprefixes"),
    ("config/connection", "high",
     "Changes how git connects, or which credentials it sends.",
     "http.* credential.* sendemail.* imap.* remote.*.proxy* ssh.variant transfer.credentialsinurl core.unsetenvvars"),
    ("config/serving", "high",
     "Changes what this repository serves to others, or takes from them.",
     "receive.* uploadpack.* uploadpackfilter.* uploadarchive.* transfer.hiderefs lsrefs.* gitcvs.* gitweb.*"),
    ("config/bare", "high",
     "Makes git treat the repository as bare or not, which breaks its checkouts.",
     "core.bare"),
    ("config/structure", "high",
     "Changes the repository's structure, such as where its files are.",
     "core.worktree core.repositoryformatversion extensions.* core.sharedrepository core.sparsecheckout* "
     "core.symlinks core.ignorecase core.precomposeunicode core.prefersymlinkrefs submodule.*"),
)  # fmt: skip

UNKNOWN_KEY = Risk("config/unknown-key", "high", "guard does not know this key, and any tool may act on it.")
SWITCH = Risk("config/switch", "low", "A switch that runs nothing and redirects nothing.")
UNAPPROVED_UPSTREAM = Risk(
    "config/unapproved-upstream", "high", "Tracks a remote that is not approved yet; once it is, this is routine."
)
UNUSED_REMOTE = Risk("config/unused-remote", "low", "A new remote that nothing points at.")
SWITCHES_INCLUDE_ON = Risk(
    "config/conditional-include", "high", "A remote at this address switches on an include of your global config."
)
FETCHED_BRANCHES = Risk("config/fetched-branches", "low", "Changes only which of the remote's branches are fetched.")
OWN_IDENTITY = Risk("config/own-identity", "low", "Changes who commits in that one worktree, to a known identity.")
WORKTREE_IDENTITY = Risk(
    "config/worktree-identity", "high", "Changes who commits, or how commits are signed, in that worktree."
)
ONE_SAFE_FOLDER = Risk("config/one-safe-directory", "low", "Trusts one folder, as editors and CI jobs do.")
SHORT_NAME = Risk("config/short-name", "low", "Only a shorter name for a command of git's own.")
READ_BY_A_HOOK = Risk("config/read-by-hook", "high", "An approved hook reads this key, so it can switch a check off.")
DEFAULT_UPSTREAM = Risk(
    "config/default-upstream", "high", "Changes where the default branch is pulled from, and where it is pushed to."
)
PRUNES_TAGS = Risk("config/prunes-tags", "high", "Lets a fetch delete or overwrite tags that exist only here.")
UNKNOWN_IDENTITY = Risk(
    "config/unknown-identity", "high", "Makes that worktree commit under a name or an address that nobody approved."
)
LFS_SKIPPED = Risk("config/lfs-skipped", "high", "Leaves pointers in place of large files, in every checkout.")
SECRET_NOTE = Risk("config/secret", "high", "Named like a secret, which a tool may log in with.")
# Earlier releases let these pass, with this risk or none. That holds for what was there at the upgrade.
NEWER_RULES: dict[Risk, Risk | None] = {
    **dict.fromkeys((READ_BY_A_HOOK, DEFAULT_UPSTREAM, PRUNES_TAGS, LFS_SKIPPED, SECRET_NOTE)),
    UNKNOWN_IDENTITY: OWN_IDENTITY,
}
FORCED_COLOUR = Risk(
    "config/forced-color", "high", "Puts colour codes into output that programs read, which corrupts patches."
)
BREAKS_WORKTREES = Risk(
    "config/breaks-worktrees",
    "high",
    "Makes `core.bare` or `core.worktree` hold in every linked worktree, and breaks them.",
)
PUSHES_TO_DEFAULT = Risk(
    "config/pushes-to-default",
    "high",
    "With push.default=upstream, a plain push of this branch goes to the default branch.",
)
PUSHES_NOWHERE = Risk(
    "config/pushes-nowhere", "high", "A plain push of this branch reports success, and sends nothing anywhere."
)
UNUSED_SUBMODULE = Risk("config/unused-submodule", "low", "The address of a submodule that no .gitmodules names.")
HELPER_URL = Risk("config/helper-url", "critical", "An address of this form makes git run a helper program.")
SUBMODULE_COMMAND = Risk("config/submodule-command", "critical", "Names a command that `git submodule update` runs.")
MADE_ABSOLUTE = Risk(
    "config/hooks-path-absolute",
    "critical",
    "The approved hooks folder as an absolute path, which Claude Code writes when it makes a worktree. "
    "Every worktree then runs the primary's hooks.",
    advice="To settle it for good, add --both to `guard accept`.",
)
MOVED_INCLUDE = Risk(
    "config/moved-include", "critical", "The include changed places with other keys, and the later setting wins."
)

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
    """Whether an address starts a program: `ext::cmd`, an unknown scheme, or an option in place of a host."""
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
    if key.startswith("color.") and key != "color.interactive" and "always" in map(str.lower, texts):
        return FORCED_COLOUR
    # A few subsections are fixed words, as in `color.diff.new`.
    risk, boolean_is_harmless = _look_up(key if key.startswith(("color.", "fetch.", "receive.")) else shape)
    if boolean_is_harmless and all(truth(value) is not None for value in (*old, *new)):
        return SWITCH
    return risk


def is_same_boolean(key: str, old: Values, new: Values) -> bool:
    """Whether only the spelling of a boolean differs. As a command or a name, `yes` is not `true`."""
    truths = [truth(value) for value in old]
    if None in truths or truths != [truth(value) for value in new]:
        return False
    if any(fnmatchcase(key, pattern) for pattern in _CRITICAL_SWITCHES):
        return True
    if not all(map(is_only_a_boolean, (*old, *new))):
        return False
    return risk_of(key, old, new).severity != "critical" and not key.endswith(("name", "email", "url", "remote"))


@lru_cache(maxsize=1024)
def _look_up(shape: str) -> tuple[Risk, bool]:
    for pattern, risk, boolean_is_harmless in _patterns_for(shape.partition(".")[0]):
        if fnmatchcase(shape, pattern):
            return risk, boolean_is_harmless
    return UNKNOWN_KEY, False


@lru_cache(maxsize=256)
def _patterns_for(section: str) -> list[tuple[str, Risk, bool]]:
    """Return the table's patterns that can match in a section, each with its risk and whether a boolean is harmless."""
    return [
        (pattern.rstrip("?"), Risk(rule, severity, reason), pattern.endswith("?"))
        for rule, severity, reason, patterns in _TABLE
        for pattern in patterns.split()
        if pattern.startswith((section + ".", "*"))
    ]


def _is_gits_section(section: str) -> bool:
    """Whether git reads this section, or a program which git runs by itself, as it does git-lfs."""
    return any(pattern.startswith(section + ".") for pattern, _, _ in _patterns_for(section))


# Tells a tool's note from a setting that could do harm. It goes by shape, since no list of tools is complete.


_MAX_VALUE_LENGTH = 8192

# Git gives names in lower case, so the words in one cannot be told apart.
_NAME_RUNS_SOMETHING = (
    r"command|cmd|exec|program|(?<!de)(?<!sub)(?<!tran)script|shell|hook|helper|editor|pager|plugin|binar|driver"
    r"|filter|wrapper|launch|interpreter|handler|callback|browser|viewer|askpass|preload"
    r"|(?:^|-)(?:run|runner|sh|on|pre|post|before|after|ssh|gpg)(?:-|$)|(?:bin|exe|tool|args|opts|options|env)$"
)
_NAME_SWITCHES_A_CHECK = r"verif|insecure|ssl|tls|bypass|skip-?(?:check|lint|test|scan)"
_NAME_OF_A_SECRET = (
    r"(?:token|secret|pass(?:word|wd|phrase)|credential|cookie|(?:api|access|private|secret|license)-?key)s?$"
    r"|(?:^|-)(?:pass|pat|auth)$"
)
_NAME_OF_AN_ADDRESS = r"(?:url|uri|host|hostname|server|endpoint|proxy)s?$"
_NAME_OF_A_FOLDER = r"(?:dir|directory|folder|root|worktree|workspace|checkout|cwd)(?:-?path)?$"
_NAME_OF_PROSE = r"description|notes?$|comment|title|message|summary|label|marker|subject|prompt|task$"
# Hooks read their switches from these, and git-secrets its patterns.
_SECTION_OF_CHECKS = r".*hooks?|husky|secrets|gitleaks|alias(?:es)?|commands?|scripts?|exec|run"

_PROGRAM_NAME = (
    r"(?:ba|da|k|z|fi)?sh|pwsh|python[\d.]*|perl|ruby|node|deno|bunx?|npx|npm|pnpm|yarn|uvx?|pipx?|cargo|make|just"
    r"|git|curl|wget|nc|ssh|scp|rsync|rm|cp|mv|cat|tee|touch|chmod|env|sudo|xargs|eval|exec|docker|osascript"
)
_PROGRAM_PATH = r"(?:.*/)?(?:s?bin|\.bin)/.*|.*\.(?:sh|bash|zsh|py|js|mjs|cjs|ts|rb|pl|php|exe|bat|cmd|ps1|so|jar)"
_DATA_FILE = r".*\.(?:toml|json|jsonl|ya?ml|md|txt|log|db|sqlite)"
_ADDRESS = (
    r"\w://|\w::|@[\w.-]+:|@[\w-]+\.[a-z]{2,}\b|\b\d{1,3}(?:\.\d{1,3}){3}\b|\blocalhost\b|\.[a-z]{2,}:\d"
    r"|\w\.(?:com|org|net|io|dev|app|ai|co|cloud|example|internal|invalid)(?:[/:]|$)"
)


def is_note(key: str, *sides: Values) -> bool:
    """Whether git ignores this key, and neither its name nor any of these values could make a tool do harm."""
    section, subsection, name = split_key(key)
    is_on_branch_or_remote = section in ("branch", "remote") and bool(subsection)
    if not name or (_is_gits_section(section) and not is_on_branch_or_remote) or risk_of(key, (), ()) != UNKNOWN_KEY:
        return False
    groups = (section,) if is_on_branch_or_remote else (section, subsection.partition(".")[0].lower())
    if any(re.fullmatch(_SECTION_OF_CHECKS, group) for group in groups) or _name_says_it_acts(name):
        return False
    return all(truth(value) is not None or _is_plain(name, value or "") for values in sides for value in values)


def holds_a_secret(key: str, values: Values) -> bool:
    return bool(re.search(_NAME_OF_A_SECRET, split_key(key)[2])) and None in map(truth, values)


def _name_says_it_acts(name: str) -> bool:
    return name in HOOK_NAMES or bool(re.search(f"{_NAME_RUNS_SOMETHING}|{_NAME_SWITCHES_A_CHECK}", name))


def _is_plain(name: str, text: str) -> bool:
    if len(text) > _MAX_VALUE_LENGTH or re.search(_NAME_OF_AN_ADDRESS, name):
        return False
    if text.startswith(("{", "[")):
        try:
            return _is_plain_json(name, json.loads(text))
        except (ValueError, RecursionError):
            return False
    if re.search(rf"^\s*!|\$[({{A-Za-z_]|`|{_ADDRESS}", text):
        return False
    words = text.split()
    if re.search(_NAME_OF_PROSE, name):
        return not (words and _is_path_to_run(words[0]))
    if re.search(_NAME_OF_A_FOLDER, name) and re.fullmatch(r"[~./][\w./+-]*", text):
        return not re.fullmatch(_PROGRAM_PATH, text)
    is_command = len(words) > 1 and any(word.startswith("-") for word in words)
    is_command |= bool(words and re.fullmatch(_PROGRAM_NAME, words[0]))
    return not (is_command or re.search(r"[;|&<>\n]", text) or any(map(_is_path_to_run, words)))


def _is_path_to_run(word: str) -> bool:
    # A branch's name has slashes too, but never starts like a path.
    is_path = word.startswith(("/", "~", "./", "../"))
    return bool(re.fullmatch(_PROGRAM_PATH, word)) or (is_path and not re.fullmatch(_DATA_FILE, word))


def _is_plain_json(name: str, value: object) -> bool:
    if isinstance(value, dict):
        fields = ((field.lower().replace("_", "-"), inner) for field, inner in value.items())
        return all(not _name_says_it_acts(field) and _is_plain_json(field, inner) for field, inner in fields)
    if isinstance(value, list):
        # A list of words may be a command line.
        is_words = bool(value) and all(isinstance(inner, str) for inner in value)
        return _is_plain(name, " ".join(value)[:1000]) if is_words else all(_is_plain_json(name, v) for v in value)
    return not isinstance(value, str) or _is_plain(name, value)
