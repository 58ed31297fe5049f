import pytest
from chat_services import Service


@pytest.fixture
def serve():
    started = []

    def start(kind="webhook", **options):
        started.append(Service(kind, **options))
        return started[-1]

    yield start
    for service in started:
        service.stop()
    assert not [violation for service in started for violation in service.violations]


@pytest.fixture(autouse=True)
def no_proxy_or_desktop(monkeypatch):
    """For the tests that send from their own process."""
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
