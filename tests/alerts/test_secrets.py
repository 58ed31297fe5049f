"""Made-up secrets, written as people write them, reach no journal, screen, log or chat."""

import re
import shlex

from chat_services import configure
from installs import trace
from lab import wait_for

from guard.core.text.redact import safe_argv

# Every piece of a secret holds `zq`.
HOOK_LINES = r"""
. "$(dirname "$0")/env.sh" # don't move this
export SECRET_KEY_BASE=9fzq01c0ffee
export DB_PASSWORD='Tr0ubzq&zq02'
PASSWORD_PROD="zqcorrect zqhorse zq03"
GITHUB_TOKEN_RO=zq04abcdef
PGPASSWORD='zq;zq|zq<05>' psql -h db
SMTP_PASS='zqit'\''zq06'
readonly apiKeyStaging="zq07#zq!"
MYSQL_PWD=zq08
DB_PW=zq09
# OLD_TOKEN='zq zq10'
: "${NPM_TOKEN:-zq11abc}"
DATABASE_URL='postgres://zqapp:zq&zq(12@db.example.com/app'
git push https://zq13token:x-oauth-basic@example.com/app.git
git fetch https://zquser:zq#zq14@example.com/app.git
curl -u 'deploy:zq zq&15' example.com
curl -u zq16abcdefghijk: example.com
curl -H "X-Api-Key: zq17abc" example.com
curl -H 'Authorization: Bearer zq18abc' example.com
curl -d '{"client_secret": "zq zq19"}' example.com
curl -d "{\"password\":\"zq20abc\"}" example.com
curl "https://example.com/notify?auth_token_v2=zq21&x=1"
docker login -u bot -p zq22abc registry.example.com
echo zq23Abcdef | docker login --password-stdin
mysql -uroot -p'zq zq;24' app
sshpass -p 'zq&zq25' ssh example.com
redis-cli -h cache -a zq26abc ping
deploy --token-value zq27 --password "zq zq28"
aws configure set aws_secret_access_key zq29/zqK7MDENG
npm config set //registry.example.com/:_authToken zq30abc
echo "machine example.com login bot password zq31abc" > netrc
git config github.oauthTokenWork 'zq zq32'
""".strip().splitlines()
SETTINGS = [
    ("url.https://zq33token@example.com/.insteadOf", "https://example.com/"),
    ("url.https://zqbot:zq&zq;34@example.com/.pushInsteadOf", "https://zq35@example.org/"),
    ("remote.origin.url", "https://zqbot:zq(zq&36@example.com/app.git"),
    ("http.proxy", "zqbot:zq&zq37@proxy.example.com:8080"),
    ("http.https://example.com/.extraHeader", "X-Custom: zq38"),
    ("sendemail.smtpPass", "zq zq;39"),
    ("jira.apiTokenProd", "zq40"),
    ("deploy.token.staging", "zq41Abc"),
    ("credential.helper", "!f() { echo password='zq&zq42'; }; f"),
]
UNTELLABLE = "notify ops zq43"


def everything_shown(lab, chat, *more):
    commands = [["log"], ["log", "--json"], *more]
    shown = {" ".join(words): lab.guard(*words, status=None).stdout for words in commands}
    shown["journal"] = "".join(path.read_text(errors="replace") for path in lab.data.glob("journal.sqlite*"))
    shown["watcher"] = lab.watch_log.read_text()
    shown["chat"] = "".join(message.body.decode() for message in chat.received)
    return shown


def leaks_in(shown):
    """Signatures and the lab's own name are random, and hold those two letters now and then."""
    shown = {place: re.sub(r"[A-Za-z0-9+/]{40,}|lab-\w{8}", "", text) for place, text in shown.items()}
    return {place: found for place, text in shown.items() if (found := re.findall(r".{0,30}zq.{0,9}", text))}


def wait_until_told(lab, chat):
    lab.settle()
    alerts = {incident["id"] for incident in lab.incidents() if incident["alert"]}
    assert alerts
    wait_for(lambda: alerts <= set(chat.delivered_ids()), "every alert")


def test_secrets_that_are_added_are_masked_everywhere(lab, serve):
    chat = serve()
    configure(lab, chat.table())
    trace(lab)
    lab.protect()
    with lab.watching("--log-format", "json"):
        # The journal keeps only the first lines of each incident, so each file is one.
        for start in range(0, len(HOOK_LINES), 5):
            (lab.git_dir / f"hooks/part-{start}").write_text("\n".join(HOOK_LINES[start : start + 5]))
            wait_for(lambda: f"part-{start}" in lab.watch_log.read_text(), "the incident")  # noqa: B023
        (lab.git_dir / "hooks/post-merge").write_text("\n".join(HOOK_LINES))
        for key, value in SETTINGS:
            lab.run(["git", "config", key, value], lab.worktree)
            lab.settle()
        wait_until_told(lab, chat)
        ids = [incident["id"] for incident in lab.incidents()]
        shown = everything_shown(lab, chat, ["diff"], ["diff", *ids], ["verify"], ["verify", "--json"])
    assert leaks_in(shown) == {}
    assert all("DB_PASSWORD='***'" in shown[place] for place in ("diff", "log --json", "journal", "watcher"))
    assert all("url.https://***@example.com/.insteadof" in text for text in shown.values())


def test_what_is_removed_is_neither_journalled_nor_sent(lab, serve):
    chat = serve()
    configure(lab, chat.table())
    lab.sh(f"""
        echo '{UNTELLABLE}' | tee -a $G/hooks/commit-msg > $G/hooks/post-merge; chmod +x $G/hooks/post-merge
        git config core.editor '{UNTELLABLE}'; git config core.pager '{UNTELLABLE}'
    """)
    lab.protect()
    with lab.watching("--log-format", "json"):
        lab.sh("rm $G/hooks/post-merge", lab.worktree)
        assert leaks_in({"diff": lab.guard("diff", status=1).stdout}) == {}
        lab.sh("echo exit > $G/hooks/commit-msg; git config --unset core.pager; git config core.editor x", lab.worktree)
        wait_until_told(lab, chat)
        lab.guard("accept", "--yes")
        chat.wait_for("accept")
    shown = everything_shown(lab, chat)
    assert leaks_in(shown) == {}
    assert "- [1 line removed]" in shown["log --json"] and "+ core.editor = x" in shown["log --json"]


def test_command_lines_are_masked_as_words_and_as_a_shells_text():
    commands = [line for line in HOOK_LINES if re.match(r"curl|git|docker|mysql|sshpass|redis|deploy|aws|npm", line)]
    for key, value in SETTINGS:
        quote = '"' if "'" in value else "'"
        commands += [f"git config '{key}' {quote}{value}{quote}", f"git -c {quote}{key}={value}{quote} push"]
    commands += ["env 'DB_PASSWORD_2=zq zq&44' make", "deploy '--secret-value=zq zq45'"]
    shown = {f"words of {command}": " ".join(safe_argv(shlex.split(command))) for command in commands}
    shown |= {f"text of {command}": safe_argv([command])[0] for command in commands}
    assert leaks_in(shown) == {}
