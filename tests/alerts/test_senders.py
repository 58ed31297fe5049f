"""Each type of destination, through `guard alerts test`."""

import datetime
import hashlib
import hmac
import ipaddress
import json
import select
import socket
import socketserver
import ssl
import sys
import threading
import time

import psutil
import pytest
from chat_services import CHAT_TYPES, TOKEN, configure
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from lab import wait_for, write_script


def errors(lab, **options):
    done = lab.guard("alerts", "test", "--json", status=None, **options)
    found = [destination["error"] for destination in json.loads(done.stdout)["destinations"]]
    assert done.returncode == (3 if any(found) else 0)
    assert TOKEN not in done.stdout + done.stderr
    return found


def table(kind, **keys):
    return "\n[[alerts]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in {"type": kind, **keys}.items())


@pytest.fixture
def listen():
    """Starts a TCP server on loopback whose function gets each connection, and returns its port."""
    servers = []

    def start(handle):
        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), lambda connection, *_: handle(connection))
        server.daemon_threads, server.handle_error = True, lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        servers.append(server)
        return server.server_address[1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def secure(lab, serve):
    """An HTTPS service whose certificate is in $TOP/certificate."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=stand-in"), datetime.timedelta(1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem, unencrypted = serialization.Encoding.PEM, serialization.NoEncryption()
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    (lab.top / "certificate").write_bytes(certificate.public_bytes(pem))
    (lab.top / "key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, unencrypted))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(lab.top / "certificate", lab.top / "key")
    return serve("slack", tls=context)


def test_each_destination_is_tried_and_reported(lab, serve):
    services = [serve(kind) for kind in (*CHAT_TYPES, "slack")]
    configure(lab, *(service.table() for service in services[:-1]), services[-1].table(url=services[-1].url + "x"))
    assert lab.guard("alerts", "test", status=3).stdout.splitlines() == [
        *(f"{kind} (127.0.0.1): sent" for kind in CHAT_TYPES),
        "slack-2 (127.0.0.1): failed: HTTP 404 Not Found, no_service",
    ]
    assert [len(service.about("This is a test")) for service in services] == [1, 1, 1, 1, 0]
    assert lab.guard("alerts", "test", "Teams").stdout == "teams (127.0.0.1): sent\n"
    assert "guard alerts list" in lab.guard("alerts", "test", "other", status=2).stderr
    assert not lab.data.exists()


def test_without_a_destination_the_test_says_how_to_add_one(lab):
    assert "guard alerts add" in lab.guard("alerts", "test", status=3).stderr


def test_webhook_is_signed_over_its_exact_bytes(lab, serve):
    service = serve()
    configure(lab, service.table(secret="pässword"))
    assert errors(lab) == [None]
    (message,) = service.received
    expected = hmac.new("pässword".encode(), message.body, hashlib.sha256).hexdigest()
    assert message.headers["X-Guard-Signature"] == f"sha256={expected}"


def test_certificate_is_verified(lab, secure):
    trusted = {"SSL_CERT_FILE": f"{lab.top}/certificate"}
    configure(lab, secure.table())
    assert "certificate verify failed" in errors(lab)[0] and not secure.attempts
    assert errors(lab, env=trusted) == [None]
    assert "SSL_CERT_FILE" in errors(lab, env={"SSL_CERT_FILE": f"{lab.top}/absent"})[0]
    configure(lab, secure.table(url=secure.url.replace("127.0.0.1", "localhost")))
    assert "mismatch" in errors(lab, env=trusted)[0] and len(secure.attempts) == 1


def test_proxy_from_the_environment_is_used(lab, secure, listen):
    requests = []

    def tunnel(client):
        requests.append(client.recv(4096).split(b"\r\n")[0])
        with socket.create_connection(("127.0.0.1", secure.port)) as server:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
                (server if source is client else client).sendall(data)

    configure(lab, secure.table())
    environment = {"SSL_CERT_FILE": f"{lab.top}/certificate", "HTTPS_PROXY": f"http://127.0.0.1:{listen(tunnel)}"}
    assert errors(lab, env=environment) == errors(lab, env={**environment, "NO_PROXY": "127.0.0.1"}) == [None]
    assert requests == [f"CONNECT 127.0.0.1:{secure.port} HTTP/1.1".encode()] and len(secure.received) == 2

    socks = {"ALL_PROXY": f"socks5://127.0.0.1:{listen(lambda client: None)}"}
    assert errors(lab, env=environment | socks) == [None] and len(requests) == 2
    secure.received.clear()  # or they count towards the service's rate limit
    assert errors(lab, env={**environment, "ALL_PROXY": socks["ALL_PROXY"].replace("socks5", "socks4")}) == [None]
    environment_without = {**environment, **socks, "HTTPS_PROXY": ""}
    for exempt in ("localhost, 127.0.0.1", f"127.0.0.1:{secure.port}", "localhost,*", "https://127.0.0.1"):
        secure.received.clear()
        assert errors(lab, env={**environment_without, "NO_PROXY": exempt}) == [None], exempt
    assert errors(lab, env=environment_without) != [None]  # never around the only proxy there is

    port = listen(lambda client: (client.recv(4096), client.sendall(b"HTTP/1.1 407 Who\r\n\r\n")))
    assert errors(lab, env={**environment, "HTTPS_PROXY": f"http://127.0.0.1:{port}"}) == ["the proxy refused (407)"]


def test_redirect_is_not_followed(lab, serve):
    first, second = serve(), serve()
    first.script.append((307, {"Location": second.url}, b""))
    configure(lab, first.table())
    assert errors(lab) == ["HTTP 307 Temporary Redirect; redirects are not followed"]
    assert not second.attempts


def test_answer_that_quotes_the_url_is_not_shown(lab, serve, listen):
    service = serve()
    service.script.append((404, {}, f"Cannot POST {service.url}".encode()))
    echo = listen(lambda client: client.sendall(client.recv(65536)))
    configure(lab, service.table(), service.table(url=f"http://127.0.0.1:{echo}/{TOKEN}"))
    refused, broken = errors(lab)
    assert refused == "HTTP 404 Not Found" and broken.startswith("the connection broke")


def test_answer_that_never_ends_meets_the_time_limit(lab, listen):
    def drip(client):
        client.sendall(b"HTTP/1.1 200 OK\r\nX: ")
        while True:
            client.sendall(b"x")
            time.sleep(0.05)

    configure(lab, table("webhook", url=f"http://127.0.0.1:{listen(drip)}/", timeout=1))
    assert errors(lab) == ["no answer within 1 s"]


def test_command_gets_json_on_stdin_and_its_arguments_untouched(lab):
    write_script(lab.home / "take", 'printf "%s|" "$@" "$PWD" "$GIT_DIR" > "$TOP/arguments"; cat > "$TOP/stdin"')
    configure(lab, table("command", command=["~/take", "$($PLANT)", "a b; *"]))
    assert errors(lab, env={"GIT_DIR": str(lab.git_dir)}) == [None]
    assert (lab.top / "arguments").read_text() == "$($PLANT)|a b; *|/||"
    assert json.loads((lab.top / "stdin").read_text())["kind"] == "test"


def test_command_that_fails_is_missing_or_hangs_is_reported(lab):
    hanging = table("command", command=["sh", "-c", 'sleep 600 & echo $! > "$TOP/child"; wait'], timeout=2)
    failing = table("command", command=["sh", "-c", f"echo {TOKEN} >&2; exit 7"])
    configure(lab, failing, table("command", command=["no-such-program"]), hanging)
    assert errors(lab) == [
        "sh ended with status 7",
        "cannot run no-such-program (No such file or directory)",
        "sh did not end within 2 s",
    ]

    def has_ended():
        try:
            return psutil.Process(int((lab.top / "child").read_text())).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(has_ended, "the program's child to end")


def test_apprise_delivers_or_says_why_not(lab, serve):
    pytest.importorskip("apprise")
    good, bad = serve(), serve()
    bad.script.append((500, {}, b""))
    urls = [good.url.replace("http", "json"), bad.url.replace("http", "json"), f"nothing://{TOKEN}"]
    configure(lab, *(table("apprise", url=url, timeout=60) for url in urls))
    assert errors(lab) == [None, "Apprise could not deliver it", "Apprise does not understand the URL"]
    assert good.wait_for("This is a test").json["title"].startswith("guard is testing alerts on ")


def test_missing_apprise_names_the_extra(lab, serve):
    configure(lab, table("apprise", url=serve().url.replace("http", "json")))
    code = "import sys; sys.modules['apprise'] = None; from guard.cli.main import main; main()"
    assert "dotgit-guard[apprise]" in lab.run([sys.executable, "-c", code, "alerts", "test"], status=3).stdout
