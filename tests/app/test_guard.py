"""Who gets in, against real servers on loopback."""

import multiprocessing
import os
import socket
from types import SimpleNamespace

import psutil
import pytest
from playwright.sync_api import expect
from support.dashboard import PATIENCE, Chart, Server, rows
from support.dashboard_data import Writer
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import gradwatch
from gradwatch.app.cached_reader import CachedReader
from gradwatch.app.server import socket_owner

ROUTES = [
    ("/", None),
    ("/runs", None),
    ("/_stcore/health", None),
    ("/assets/any/shell.js", None),
    ("/api/state", {"list": True}),
    ("/api/series", {"points": 100}),
    ("/api/points", {}),
]


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    path = tmp_path_factory.mktemp("guard") / "runs.db"
    writer = Writer(path)
    writer.add("project", "private-run", {"train/loss": [1.0, 0.5]})
    writer.close()
    return path


@pytest.fixture(scope="module")
def open_server(db):
    with Server(db, "--allow-host", "hub.example.org") as server:
        yield server


@pytest.fixture(scope="module")
def locked(db):
    with Server(db, "--token", "--read-only") as server:
        server.token = server.printed.partition("?token=")[2]
        yield server


def socket_opens(server, **options):
    try:
        address = f"ws://127.0.0.1:{server.port}/_stcore/stream"
        with connect(address, subprotocols=["streamlit"], proxy=None, open_timeout=PATIENCE, **options):
            return True
    except InvalidStatus:
        return False


def statuses(server, **headers):
    return {server.request(path, body, **headers).status for path, body in ROUTES}


def test_it_listens_on_loopback_alone_and_connects_to_nothing(open_server):
    assert statuses(open_server) == {200}
    assert socket_opens(open_server, origin="https://hub.example.org")
    sockets = psutil.Process(open_server.process.pid).net_connections()
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}


@pytest.mark.parametrize(
    "host", ["other.example", "localhost.other.example", "other.example@localhost", "", "["]
)
def test_a_foreign_host_is_refused_everywhere(open_server, host):
    assert statuses(open_server, Host=host) == {403}


@pytest.mark.parametrize("origin", ["https://other.example", "http://127.0.0.1:1", "null"])
def test_a_foreign_origin_is_refused_everywhere(open_server, origin):
    assert statuses(open_server, Origin=origin) == {403}
    assert not socket_opens(open_server, origin=origin)


def test_its_own_names_and_an_allowed_proxy_pass(open_server):
    assert statuses(open_server, Host="localhost:9000", Origin="http://localhost:9000") == {200}
    assert statuses(open_server, Host="hub.example.org", Origin="https://hub.example.org") == {200}
    assert b"--allow-host other.example" in open_server.request("/", Host="other.example").body


def test_the_page_may_reach_no_other_host(open_server):
    policy = open_server.request("/").headers["Content-Security-Policy"]
    sources = {source for rule in policy.split(";")[:-1] for source in rule.split()[1:]}
    assert sources <= {"'self'", "'none'", "'unsafe-inline'", "'unsafe-eval'", "data:", "blob:"}
    assert "default-src 'self'" in policy


@pytest.mark.parametrize(
    "path",
    [
        "/assets/v/../server.py",
        "/assets/v/..%2Fserver.py",
        "/assets/v/{db}",
        "/api/sample?run={db}&kind=text",
    ],
)
def test_a_visitor_can_read_no_file_of_their_choosing(open_server, db, path):
    assert open_server.request(path.format(db=db)).status in (400, 404)


def test_a_visitor_can_upload_nothing(open_server):
    assert open_server.request("/_stcore/upload_file/a/b", b"data", "PUT").status == 405


def test_the_token_guards_every_page_route_and_socket(locked):
    assert len(locked.token) >= 32
    assert statuses(locked) == statuses(locked, Authorization="Bearer wrong") == {403}
    assert statuses(locked, Cookie=f"gradwatch-{locked.port}=wrong") == {403}
    assert locked.request("/?token=%C3%A9").status == locked.request("/?token=").status == 403
    assert not socket_opens(locked)
    assert statuses(locked, Authorization=f"Bearer {locked.token}") == {200}
    assert socket_opens(locked, additional_headers={"Authorization": f"Bearer {locked.token}"})
    assert statuses(locked, Authorization=f"Bearer {locked.token}", Host="other.example") == {403}


def test_the_printed_address_signs_a_browser_in_and_read_only_offers_no_edit(locked, page):
    page.goto(f"{locked.printed}&smooth=0.5")
    assert Chart(page, "*/loss").traces()[0]["y"] == [1.0, 0.5]
    assert "token" not in page.url
    assert "smooth=0.5" in page.url
    assert locked.token not in page.evaluate("document.cookie")
    page.goto(f"{locked.url}runs")
    assert rows(page, "Runs")[0][0] == "private-run"
    expect(page.get_by_role("button", name="Download")).to_be_visible()
    expect(page.get_by_role("button", name="Delete")).to_have_count(0)


def test_read_only_is_enforced_below_the_page(db):
    reader = CachedReader(str(db), read_only=True, must_exist=True)
    (run,) = reader.runs("project")
    for edit in (lambda: run.rename("other"), lambda: reader.database.trash(run)):
        with pytest.raises(gradwatch.DatabaseError, match="read-only"):
            edit()


def test_any_other_host_turns_the_token_on(db):
    with Server(db, "--host", "0.0.0.0") as server:
        token = server.printed.partition("?token=")[2]
        assert statuses(server) == {403}
        assert statuses(server, Authorization=f"Bearer {token}") == {200}


def as_another_user(function):
    """What `function` returns in a forked child that has another user id."""
    receiving, sending = multiprocessing.Pipe(duplex=False)

    def child():
        os.setuid(60002)
        sending.send(function())

    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    process.join(PATIENCE)
    assert process.exitcode == 0
    return receiving.recv()


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as two users needs root")
def test_by_default_another_user_of_the_machine_needs_the_printed_token(open_server):
    assert "token" not in open_server.printed
    token = open_server.process.stdout.readline().strip().partition("?token=")[2]
    own = statuses(open_server), socket_opens(open_server)
    assert 403 not in own[0] and own[1]
    assert as_another_user(lambda: (statuses(open_server), socket_opens(open_server))) == ({403}, False)
    assert as_another_user(lambda: statuses(open_server, Authorization=f"Bearer {token}")) == own[0]


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_only_a_socket_that_is_still_open_has_an_owner(host, platform, monkeypatch):
    try:
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError:
        pytest.skip("there is no IPv6 here")
    monkeypatch.setattr(socket_owner, "sys", SimpleNamespace(platform=platform))
    with listener, socket.create_connection(listener.getsockname()[:2]) as client, listener.accept()[0]:
        ends = client.getsockname()[:2], client.getpeername()[:2]
        assert socket_owner.is_own_connection(*ends)
        client.close()  # the kernel now reports it as root's
        assert not socket_owner.is_own_connection(*ends)
        assert not socket_owner.is_own_connection(ends[1], (host, 1))  # which only the listener matches
