"""A message in each chat service's own format, inert and within the service's size limit.

There are two defences. Chosen text stands only where the service parses nothing: Slack's rich text,
Teams' text runs, Markdown's code. And `defuse` swaps the characters that start a mention, a link or a
fence for visible look-alikes, since services also rewrite text before they parse it: Mattermost turns
`<a|b>` into a link and `<!channel>` into a mention even in a code block. Invisible characters would not
do, because Discord may strip them.
"""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

from guard.alerts.message import Message

Payload = dict[str, Any]
_Rendered = TypeVar("_Rendered")

_LOOK_ALIKES = (
    ("`", "\N{MODIFIER LETTER GRAVE ACCENT}"),
    ("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}"),
    (r"(?<![^\W_])@(?=\w)|@(?=everyone|here|channel|all|room)", "\N{FULLWIDTH COMMERCIAL AT}"),
    ("://", "[:]//"),
    (r"(?<=www)\.", "[.]"),
    (r"\](?=\()", "] "),
    (r"\{(?=\{)", "{ "),  # Adaptive Cards' DATE and TIME functions
)
# Characters in a line, and lines of the diff: each step is tried until the message fits.
_SHRINKING = ((300, 12), (200, 8), (140, 6), (100, 4), (60, 3), (30, 1), (12, 0))
_TEAMS_COLOURS = {"critical": "attention", "high": "warning", "low": "default"}


def defuse(text: str) -> str:
    for pattern, look_alike in _LOOK_ALIKES:
        text = re.sub(pattern, look_alike, text, flags=re.IGNORECASE)
    return text


def shortened(message: Message, width: int, diff_lines: int) -> Message:
    def fit(text: str) -> str:
        text = defuse(text)
        return text if len(text) <= width else text[: width - 1] + "…"

    facts = [(label, fit(text)) for label, text in message.facts]
    return message._replace(facts=facts, diff=[fit(line) for line in message.diff[:diff_lines]])


def _fitted(message: Message, render: Callable[[Message], _Rendered], fits: Callable[[_Rendered], bool]) -> _Rendered:
    for width, diff_lines in _SHRINKING:
        if fits(rendered := render(shortened(message, width, diff_lines))):
            break
    return rendered


def _is_within(limit: int) -> Callable[[str], bool]:
    """Return a test of a text's length. It counts as JavaScript does, which is the strictest way that a service may."""
    return lambda text: len(text.encode("utf-16-le")) // 2 <= limit


def _plain(message: Message) -> str:
    facts, commands = ([f"{label}: {text}" for label, text in lines] for lines in (message.facts, message.commands))
    return "\n".join([*facts, *message.diff, *commands, message.evidence])


def plain_text(message: Message, limit: int) -> str:
    """Return the message as plain text, without its title."""
    return _fitted(message, _plain, _is_within(limit))


def _markdown(message: Message) -> str:
    # Code spans wrap on a phone, where a code block would scroll sideways.
    facts, commands = ([f"{label}: `{text}`" for label, text in lines] for lines in (message.facts, message.commands))
    diff = ["```diff", *message.diff, "```"] if message.diff else []
    lines = [f"**{message.title}**", *facts, *diff, *commands]
    if facts:
        lines.append(f"`{message.evidence}`")
    return "\n".join(lines)


def discord(message: Message) -> Payload:
    suppress_embeds = 4
    content = _fitted(message, _markdown, _is_within(2000))
    return {"content": content, "allowed_mentions": {"parse": []}, "flags": suppress_embeds}


def mattermost(message: Message) -> Payload:
    # A server that was never migrated splits a post at 4,000 characters, and so through a fence.
    return {"text": _fitted(message, _markdown, _is_within(4000))}


def slack(message: Message) -> Payload:
    def section(lines: list[tuple[str, str]], **style: bool) -> Payload:
        runs: list[Payload] = []
        for label, text in lines:
            line_break = "\n" if runs else ""
            runs.append({"type": "text", "text": f"{line_break}{label}: ", "style": {"bold": True}})
            runs.append({"type": "text", "text": text, **({"style": style} if style else {})})
        return {"type": "rich_text_section", "elements": runs}

    plain = {"text": message.title, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    if not message.facts:
        return plain
    message = _fitted(message, lambda short: short, lambda short: _is_within(3000)(_plain(short)))
    diff = {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": "\n".join(message.diff)}]}
    parts = [section(message.facts), *([diff] if message.diff else [])]
    blocks = [
        {"type": "header", "text": {"type": "plain_text", "text": message.title, "emoji": False}},
        {"type": "rich_text", "elements": parts},
        *([{"type": "rich_text", "elements": [section(message.commands, code=True)]}] if message.commands else []),
        {"type": "context", "elements": [{"type": "plain_text", "text": message.evidence, "emoji": False}]},
    ]
    return {**plain, "blocks": blocks}


def _card(message: Message) -> Payload:
    def run(text: str, **style: object) -> Payload:
        return {"type": "TextRun", "text": text, **style}

    def line(*runs: Payload, spacing: str = "small") -> Payload:
        return {"type": "RichTextBlock", "inlines": runs, "spacing": spacing}

    body = [
        line(run(message.title, weight="bolder", size="medium", color=_TEAMS_COLOURS[message.severity])),
        *(line(run(f"{label}: ", weight="bolder"), run(text)) for label, text in message.facts),
        *(line(run(text, fontType="monospace"), spacing="none") for text in message.diff),
        *(
            line(run(f"{label}: ", weight="bolder"), run(text, fontType="monospace"))
            for label, text in message.commands
        ),
    ]
    if message.facts:
        body.append(line(run(message.evidence, size="small", isSubtle=True)))
    card = {"$schema": "http://adaptivecards.io/schemas/adaptive-card.json", "type": "AdaptiveCard", "version": "1.2"}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None}
    return {"type": "message", "attachments": [{**attachment, "content": {**card, "body": body}}]}


def teams(message: Message) -> Payload:
    # Teams counts its 28 KB in UTF-16, and a workflow accepts a message before Teams has seen it.
    return _fitted(message, _card, lambda payload: len(json.dumps(payload)) * 2 <= 24_000)


FORMATS = {"slack": slack, "discord": discord, "mattermost": mattermost, "teams": teams}
