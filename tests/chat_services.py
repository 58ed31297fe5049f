"""Stand-ins for chat services, on loopback. Each refuses what the real one is documented to refuse.

A request that breaks a limit, or that would mention someone or make a link, is also kept in `violations`.
"""

import json
import re
import threading
import time
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from lab import SETTINGS, wait_for
from markdown_it import MarkdownIt

TOKEN = "s3cr3tT0kenOfTheHook"
CHAT_TYPES = ("slack", "discord", "mattermost", "teams")
# Requests in so many seconds. Slack allows one a second and short bursts; Discord gives its own in headers.
RATES = {"slack": (3, 2.0), "discord": (5, 2.0), "teams": (4, 1.0)}


class Received(NamedTuple):
    time: float
    headers: object
    body: bytes
    text: str  # as a reader sees it

    @property
    def json(self):
        return json.loads(self.body)


def units(text):
    return len(text.encode("utf-16-le")) // 2


def read_slack(payload, query):
    assert payload["text"] and len(payload["text"]) <= 4000, "no_text"
    assert not re.search(r"[<>&]|://|\w\.\w", payload["text"]), "the fallback text is parsed"
    assert not payload.get("link_names") and payload["unfurl_links"] is False, "links or names are expanded"
    if "blocks" not in payload:
        return payload["text"]
    assert 1 <= len(payload["blocks"]) <= 50, "invalid_blocks"
    lines = []
    for block in payload["blocks"]:
        if block["type"] == "rich_text":
            for part in block["elements"]:
                assert part["type"] in ("rich_text_section", "rich_text_preformatted") and part["elements"]
                assert all(run["type"] == "text" and run["text"] for run in part["elements"]), "invalid_blocks"
                assert all(run.get("style", {}).keys() <= {"bold", "code"} for run in part["elements"])
                lines.append("".join(run["text"] for run in part["elements"]))
            continue
        texts, most = {"header": ([block.get("text")], 150), "context": (block.get("elements"), 3000)}[block["type"]]
        assert len(texts) <= 10 and all(t["type"] == "plain_text" and 1 <= len(t["text"]) <= most for t in texts)
        lines += [text["text"] for text in texts]
    assert len("".join(lines)) <= 4000, "msg_blocks_too_long"
    return "\n".join(lines)


def read_markdown(text):
    """Only guard's own labels and bold title may stand outside code."""
    lines = []
    for block in MarkdownIt().parse(text):
        assert block.type in ("paragraph_open", "inline", "paragraph_close", "fence"), block.type
        for token in block.children or ():
            assert token.type in ("text", "softbreak", "code_inline", "strong_open", "strong_close"), token.type
            assert token.type != "text" or re.fullmatch(r"[\w ,:'()-]*", token.content), f"live text: {token.content}"
        if block.type == "inline":
            lines.append("".join("\n" if token.type == "softbreak" else token.content for token in block.children))
        elif block.type == "fence":
            lines.append(block.content.rstrip("\n"))
    return "\n".join(lines)


def read_discord(payload, query):
    assert 1 <= units(payload["content"]) <= 2000, "content must be 2000 or fewer in length"
    assert payload["allowed_mentions"] == {"parse": []}, "mentions are parsed"
    assert payload["flags"] == 4, "links are previewed"
    assert query.get("wait") == ["true"], "a message that is not saved would pass for sent"
    assert payload["content"].count("```") in (0, 2), "Discord closes a fence in the middle of a line"
    return read_markdown(payload["content"])


def read_mattermost(payload, query):
    text = payload["text"]
    assert 1 <= len(text) <= 4000, "the post would be split"
    assert not re.search(r"<!(channel|here|all)>|<@\w+>|<[^<|]+\|[^>]+>", text), "rewritten, even inside code"
    return read_markdown(text)


def read_teams(payload, query):
    assert payload["type"] == "message" and units(json.dumps(payload)) * 2 <= 28_000, "too large"
    (attachment,) = payload["attachments"]
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    card = attachment["content"]
    assert card["type"] == "AdaptiveCard" and "1.2" <= card["version"] <= "1.5" and "msteams" not in card
    assert all(block["type"] == "RichTextBlock" for block in card["body"]), "a TextBlock is Markdown"
    assert all(run["type"] == "TextRun" for block in card["body"] for run in block["inlines"])
    text = "\n".join("".join(run["text"] for run in block["inlines"]) for block in card["body"])
    assert not re.search(r"\{\{(DATE|TIME)\(|<at>", text), "a function or a mention"
    return text


def read_webhook(payload, query):
    return payload.get("text") or payload["message"]


READERS = {
    "slack": read_slack,
    "discord": read_discord,
    "mattermost": read_mattermost,
    "teams": read_teams,
    "webhook": read_webhook,
}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status, headers, answer = self.server.service.answer(self.path, self.headers, body)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(answer)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        pass  # a client that was killed


class Service:
    """`script` holds answers, as (status, headers, body), to give before behaving again."""

    def __init__(self, kind, tls=None):
        self.kind, self.tls = kind, tls
        self.received, self.attempts, self.violations, self.script = [], [], [], deque()
        self.throttled = 0
        self.answering = threading.Event()
        self.answering.set()
        self.port, self._server = 0, None
        self.start()

    @property
    def url(self):
        return f"http{'s' * bool(self.tls)}://127.0.0.1:{self.port}/in/{TOKEN}"

    def table(self, **keys):
        keys = {"type": self.kind, "url": self.url, **keys}
        return "\n[[alerts]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value)

    def start(self):
        self._server = _Server(("127.0.0.1", self.port), _Handler)
        self._server.service, self.port = self, self._server.server_port
        if self.tls:
            self._server.socket = self.tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self.answering.set()
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    def answer(self, path, headers, body):
        now = time.monotonic()
        self.attempts.append(now)
        if not self.answering.is_set():
            self.answering.wait()
            return 503, {}, b""
        if self.script:
            return self.script.popleft()
        if urlsplit(path).path != f"/in/{TOKEN}":
            return 404, {}, b"no_service"
        most, seconds = RATES.get(self.kind, (1, 0))
        if len(self.received) >= most and (wait := self.received[-most].time + seconds - now) > 0:
            self.throttled += 1
            return 429, {"Retry-After": int(wait) + 1}, json.dumps({"retry_after": wait}).encode()
        try:
            assert headers["Content-Type"].startswith("application/json") and headers["User-Agent"]
            text = READERS[self.kind](json.loads(body), parse_qs(urlsplit(path).query))
        except (AssertionError, LookupError, ValueError) as error:
            self.violations.append((error, body))
            return 400, {}, b"invalid_payload"
        self.received.append(Received(now, headers, body, text))
        return (202, {}, b"") if self.kind == "teams" else (200, {}, b"ok")

    def about(self, words):
        return [message for message in self.received if words in message.text]

    def wait_for(self, words, **options):
        def arrived():
            assert not self.violations
            return self.about(words)

        return wait_for(arrived, f"{self.kind} to hear of {words}", **options)[0]

    def delivered_ids(self):
        """For a webhook: every entry that arrived, alone or merged."""
        return [id_ for message in self.received for id_ in message.json.get("ids", [message.json["id"]])]


def configure(lab, *tables):
    lab.settings.write_text(SETTINGS + "".join(tables))
