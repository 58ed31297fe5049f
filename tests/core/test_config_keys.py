"""The severity of config keys, all set at once in one repository."""

import re

import pytest

from guard.core.rules.config_risks import UNKNOWN_KEY, is_note, risk_of

SEVERITIES = {
    "critical": """
        core.hooksPath=/dev/null core.fsmonitor=$PLANT core.pager=$PLANT core.editor=$PLANT core.sshCommand=$PLANT
        core.gitProxy=$PLANT core.askPass=$PLANT core.alternateRefsCommand=$PLANT core.protectNTFS=false
        hook.x.command=$PLANT hook.x.event=pre-push hook.guard.enabled=false hook.pre-commit.enabled=false
        include.path=absent includeIf.gitdir:~/a.b/.path=absent filter.x.clean=$PLANT filter.x.process=$PLANT
        filter.lfs.smudge=$PLANT diff.external=$PLANT diff.default.textconv=$PLANT diff.x.command=$PLANT
        merge.x.driver=$PLANT merge.default=x merge.tool=x mergetool.x.cmd=$PLANT difftool.x.path=$PLANT
        pull.twohead=x branch.main.mergeOptions=--no-verify pager.log=$PLANT sequence.editor=$PLANT
        interactive.diffFilter=$PLANT alias.st=status alias.x.command=status remote.origin.uploadpack=$PLANT
        remote.origin.receivepack=$PLANT remote.origin.vcs=x remote.origin.pushurl=ext::x remote.new.url=odd://x
        branch.task.remote=-oProxyCommand=x url.ext::x.insteadOf=https: credential.helper=
        credential.https://example.com.helper=$PLANT gpg.program=$PLANT gpg.ssh.program=$PLANT
        gpg.ssh.defaultKeyCommand=$PLANT submodule.x.update=!$PLANT trailer.x.cmd=$PLANT gc.recentObjectsHook=$PLANT
        tar.x.command=$PLANT browser.x.cmd=$PLANT sendemail.sendmailCmd=$PLANT sendemail.x.toCmd=$PLANT
        imap.tunnel=$PLANT lfs.customtransfer.x.path=$PLANT lfs.extension.x.clean=$PLANT
        lfs.standalonetransferagent=x protocol.ext.allow=always http.sslVerify=false
        http.https://example.com/.sslCAInfo=x transfer.fsckObjects=false fetch.fsck.badEmail=ignore
        receive.denyCurrentBranch=updateInstead merge.verifySignatures=false
        sendemail.smtpSSLCertPath= gpg.minTrustLevel=never
    """,
    "high": """
        user.name=x user.email=x author.email=x user.signingKey=x commit.gpgSign=false gpg.ssh.allowedSignersFile=x
        url.https://example.com/.pushInsteadOf=/ remote.pushDefault=elsewhere remote.origin.mirror=true
        remote.origin.push=HEAD:main remote.origin.fetch=+refs/heads/*:refs/heads/* remote.elsewhere.promisor=true
        remote.example.com/app.url=https://example.com/x branch.main.pushRemote=https://example.com/x
        branch.main.remote=folder branch.main.merge=main push.default=upstream http.proxy=x http.extraHeader=x
        lfs.url=https://example.com core.worktree=/ core.sharedRepository=all core.sparseCheckout=true
        extensions.preciousObjects=true status.showUntrackedFiles=no core.excludesFile=x core.attributesFile=x
        core.fileMode=false core.ignoreStat=true submodule.x.ignore=all core.logAllRefUpdates=false gc.pruneExpire=now
        clean.requireForce=false commit.template=x maintenance.strategy.x=1
        branch.main.unknown=$PLANT sometool.option=$PLANT color.diff=always core.unknown=1 help.autoCorrect=immediate
    """,
    "low": """
        pull.rebase=true pull.ff=only merge.conflictStyle=diff3 rebase.autoStash=true push.autoSetupRemote=true
        color.ui=never core.abbrev=12 diff.algorithm=histogram rerere.enabled=true gc.auto=0 pager.branch=false
        fetch.prune=true submodule.unnamed.url=https://example.com/x
        pull.autoStash=true rerere.autoUpdate=true blame.ignoreRevsFile=.git-blame-ignore-revs
    """,
}


def as_git_lists_it(key):
    section, *subsection, name = key.split(".")
    return ".".join((section.lower(), *subsection, name.lower()))


def test_each_key_has_its_severity_and_the_file_comes_back_byte_for_byte(lab, direct):
    config = lab.git_dir / "config"
    approved = config.read_bytes()
    direct.protect()
    settings = [(severity, *word.split("=", 1)) for severity, words in SEVERITIES.items() for word in words.split()]
    lab.sh("\n".join(f'git config --file "$G/config" -- "{key}" "{value}"' for _, key, value in settings), lab.top)
    tampered = config.read_bytes()

    assert direct.severities() == {f"config {as_git_lists_it(key)}": severity for severity, key, _ in settings}
    [incident] = direct.restore()
    assert config.read_bytes() == approved
    direct.accept(incident)
    assert config.read_bytes() == tampered
    assert direct.severities() == {}


@pytest.mark.quick
def test_every_key_that_this_git_documents_is_graded(lab):
    listed = [line for line in lab.sh("git help --config").stdout.splitlines() if re.fullmatch(r"\w+\.\S+", line)]
    keys = {as_git_lists_it(re.sub(r"<.*?>|\*", "any", key)) for key in listed}
    assert len(keys) > 500
    assert sorted(key for key in keys if risk_of(key, (), ("x",)) == UNKNOWN_KEY) == []


NOTES = """
worktrunk.history=main  worktrunk.state.fix-hooks.marker={"marker":"busy","set_at":1}  annex.version=10
annex.uuid=1b2c3d4e-0000-4000-8000-123456789abc  remote.origin.annex-ignore=true  remote.origin.annex-uuid=1b2c
git-town.perennial-branches=qa staging  git-town-branch.feature/x.parent=main  gitflow.prefix.versiontag=
gitflow.prefix.feature=feature/  gitflow.branch.feature/login.base=develop  machete.overrideforkpoint.x.to=0a1b2c
codex.localenvironmentconfigpath=__none__  codex.localenvironmentconfigpath=/src/app/.codex/environment.toml
gtr.worktrees.dir=../trees  runner.lastworktreepath=/src/app-task
claude.enabledworktreeconfigextension=true  branch.task.base=release-1.2.x  branch.x.task=make login work & test it
"""
NOT_NOTES = """
annex.pre-commit-command=true  sometool.bin=fmt  sometool.thing=/tmp/plant  sometool.thing=./run  sometool.thing=~/x
sometool.thing=scripts/setup.sh  sometool.thing=node_modules/.bin/x  sometool.thing=npm test  sometool.thing=x --force
sometool.thing=a; b  sometool.thing=$(id)  sometool.thing=!x  sometool.thing=https://example.com
sometool.api=example.com
sometool.thing=git@example.com:x  sometool.thing=10.0.0.1  sometool.server=build  sometool.postcreate=bash
sometool.state={"command":"x"}  sometool.state={"next":"https://example.com"}  sometool.state=["sh","x"]
sometool.state={x  gtr.hook.postcreate=setup  hooks.gitleaks=false  secrets.allowed=.*  git-town.push-hook=false
sometool.pre-push=x  remote.origin.annex-shell=x  remote.origin.annex-ssh-options=x  remote.origin.mirror=true
branch.main.mergeoptions=x
core.unknown=1  http.unknown=1  lfs.fetchexclude=x  branch.unknown=1  sometool.note=$(id)  sometool.sslverify=false
sometool.plugindir=/tmp/x  sometool.dir=/tmp/x.sh  stray=1
"""


@pytest.mark.quick
@pytest.mark.parametrize(("table", "expected"), [(NOTES, True), (NOT_NOTES, False)], ids=["notes", "their twins"])
def test_a_tools_note_is_told_by_its_shape(table, expected):
    settings = [setting.split("=", 1) for setting in re.split(r"  |\n", table.strip())]
    assert [(key, value) for key, value in settings if is_note(key, (value,)) != expected] == []
