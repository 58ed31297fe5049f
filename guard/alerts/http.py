"""One POST, and what its answer means for the message."""

import json
import re
import ssl
import threading
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from urllib.request import getproxies, proxy_bypass

import httpx

from guard import __version__
from guard.core.errors import NotSentError
from guard.core.records.settings import Destination
from guard.core.text.redact import safe_text

_HEADERS = {
    "Content-Type": "application/json",
    "User-Agent": f"dotgit-guard/{__version__}",
    "Accept-Encoding": "identity",
}
_MOST_ANSWER_BYTES = 4096
# In seconds. Discord's limits on webhooks last a minute at most.
_LONGEST_DISCORD_WAIT = 60
# All destinations send their first alert at once, and should not each load the certificates.
_loading = threading.Lock()


@cache
def _trusted_certificates() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def post(destination: Destination, body: bytes, headers: dict[str, str]) -> None:
    try:
        url = httpx.URL(destination.url)
    except (httpx.InvalidURL, ValueError):
        raise NotSentError("the URL is not valid", is_final=True) from None
    if destination.type == "discord":
        url = url.copy_set_param("wait", "true")  # or a message that was not saved counts as sent
    try:
        with _loading:
            certificates = _trusted_certificates()
        client = httpx.Client(verify=certificates, timeout=destination.timeout, proxy=_proxy_for(url), trust_env=False)
    except ImportError:
        raise NotSentError("a SOCKS proxy needs the package socksio; or name an HTTP one in HTTPS_PROXY") from None
    except (OSError, ValueError, httpx.InvalidURL):
        raise NotSentError("a proxy variable or SSL_CERT_FILE in the environment cannot be used") from None
    try:
        with client, client.stream("POST", url, content=body, headers=_HEADERS | headers) as response:
            if not response.is_success:
                raise _refusal(response, next(response.iter_raw(_MOST_ANSWER_BYTES), b""), destination)
    except httpx.TimeoutException:
        raise NotSentError(f"no answer within {destination.timeout:g} s") from None
    except httpx.ProxyError as error:
        raise NotSentError(f"the proxy refused ({safe_text(str(error))[:3]})") from None
    except httpx.ConnectError as error:
        reason = re.sub(r"\[Errno -?\d+\] | \(_ssl.c:\d+\)", "", str(error)).replace(url.host, "the host")
        raise NotSentError(f"cannot connect ({safe_text(reason)[:200]})") from None
    except httpx.HTTPError as error:
        raise NotSentError(f"the connection broke ({type(error).__name__})") from None


def _proxy_for(url: httpx.URL) -> str | None:
    """Return the proxy for this URL.

    httpx's own choice fails every request over a setting that this one does not need: GNOME's `ALL_PROXY=socks://...`,
    or an IPv6 range in `NO_PROXY`.
    """
    proxies = getproxies()
    exempt = {entry.strip().removeprefix(f"{url.scheme}://") for entry in proxies.get("no", "").split(",")}
    if exempt & {"*", url.host} or proxy_bypass(url.netloc.decode()):
        return None
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy:
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _refusal(response: httpx.Response, answer: bytes, destination: Destination) -> NotSentError:
    status = response.status_code
    cause = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
    # Slack answers with a word such as `no_service`. Anything longer may quote the URL back.
    if re.fullmatch(rb"[a-z]+(_[a-z]+){1,6}", answer[:60]) and answer[:60].decode() not in destination.url:
        cause += f", {answer[:60].decode()}"
    if 300 <= status < 400:
        cause += "; redirects are not followed"
    if status in (408, 429) or status >= 500:
        asked = _retry_after(response.headers.get("Retry-After", ""), answer)
        # Discord's API counted in milliseconds before version 8, and a URL without a version may still do so.
        is_old_discord = destination.type == "discord" and not re.search(r"/api/v([89]|\d\d+)/", destination.url)
        if is_old_discord and asked > _LONGEST_DISCORD_WAIT:
            asked /= 1000
        return NotSentError(cause, retry_after=asked)
    return NotSentError(cause, is_final=True)


def _retry_after(header: str, answer: bytes) -> float:
    """Return the wait that was asked for: seconds or a date in the header, or seconds in Discord's answer."""
    asked = [0.0]
    with suppress(ValueError):  # it is no number
        asked.append(float(header))
    with suppress(ValueError, OverflowError):  # it is no date
        asked.append(parsedate_to_datetime(header).timestamp() - time.time())
    with suppress(ValueError, LookupError, TypeError, RecursionError, OverflowError):  # the answer names no wait
        asked.append(float(json.loads(answer)["retry_after"]))
    return max(asked)
