"""Whether redaction stays linear on text that is made to slow it down."""

import argparse
import time

from measure import print_table

from guard.core.text.redact import safe_value

UNITS = [
    *("a", " ", "-", "@", "=", "$", "'", "\n", "\x1b", "://", "://a:", "://a@", "?a", " -a", " -u ", "eyJ", "eyJa-"),
    *("token", "token=", "token: ", "token: a ", "bearer ", "cookie:=", "sk-", "/hooks/", "https://a", "!", "|", "./"),
    *('"', '"$(', '"$("', "'a' ", "token='a' ", "${", "config ", "login ", "echo a ", "\n ", "$a", "-pass", "a_key"),
    *('"--token", ', '"-u",', 'tokenHelper="echo '),
]
OPENINGS = ["", "://", "token=", "token: ", "cookie:", "-----BEGIN PRIVATE KEY-----\n"]


def processor_milliseconds(text):
    started = time.process_time()
    safe_value(text, text)
    return (time.process_time() - started) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=20_000, help="characters in the smaller text")
    size = parser.parse_args().size
    rows = []
    for opening in OPENINGS:
        for unit in UNITS:
            texts = [opening + unit * (length // len(unit)) for length in (size, size * 4)]
            small, large = map(processor_milliseconds, texts)
            rows.append((ascii(opening + unit), small, large, large / small))
    slowest = sorted(rows, key=lambda row: -row[2])[:5]
    print_table(("Slowest texts", f"{size:,} characters, ms", f"{size * 4:,} characters, ms", "Growth"), slowest)


if __name__ == "__main__":
    main()
