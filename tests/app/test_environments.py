"""The pages on PostgreSQL and behind a TLS proxy, in Firefox, and with runs from other machines."""

import os
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect
from support.dashboard import PATIENCE, Chart, Server, eventually, settle
from support.dashboard_data import Writer, falling, points
from support.firefox import firefox
from support.nvml import stub_environment
from support.tls_proxy import tls_proxy

import gradwatch
from gradwatch.db.model import Batch, NewRun, new_id

LOSS = falling(100)


def add_seeds(writer):
    series = {"train/loss": LOSS, "grad_norm/a/weight": LOSS, "grad_norm/b/weight": LOSS}
    for arm, level in (("a", 0.8), ("b", 0.9)):
        for seed in range(2):
            own = {**series, "val/accuracy": ([0, 99], [0.5, level + seed / 1000])}
            last = writer.add("p", f"{arm}{seed}", own, config={"arm": arm, "seed": seed})
    return last


@pytest.fixture(scope="module")
def server(postgres):
    url = postgres.new_database()
    writer = Writer(url)
    add_seeds(writer)
    with writer.store.writing(NewRun(new_id(), "far", "preempted", writer.clock)) as far:
        attempt = far.begin_attempt("token", writer.clock, process={"boot": "another machine", "pid": 1})
        far.append(attempt, Batch(points({"train/loss": LOSS}, writer.clock)))
    writer.close()
    with Server(url, "--token=secret", "--allow-host=localhost") as started:
        yield started


def test_every_page_works_on_postgresql_behind_a_tls_proxy(server, context, tmp_path):
    secure = context.browser.new_context(ignore_https_errors=True)
    secure.set_default_timeout(PATIENCE * 1000)
    page, requested = secure.new_page(), []
    page.on("request", lambda request: requested.append(request.url))
    page.on("websocket", lambda socket: requested.append(socket.url.replace("wss:", "https:")))
    with tls_proxy(server.port, tmp_path) as url:
        page.goto(f"{url}?project=p&token=secret")
        assert [trace["y"] for trace in Chart(page, "*/loss").traces()] == [LOSS.tolist()] * 4
        assert "secret" not in page.url
        assert [cookie["secure"] for cookie in secure.cookies()] == [True]
        page.locator(".gw-list-bar a").click()
        expect(page.locator(".gw-verdict h3")).to_contain_text("+10 points, better, more than seed noise")
        page.goto(f"{url}runs?project=p")
        page.get_by_role("checkbox", name="b1").check()
        page.get_by_role("button", name="Edit").click()
        page.get_by_label("Notes").fill("Kept")
        page.get_by_role("button", name="Save").click()
        eventually(lambda: gradwatch.open(server.db).run("b1").notes == "Kept")
        page.get_by_role("link", name="b1").click()
        page.get_by_role("tab", name="Layers").click()
        expect(page.get_by_role("tabpanel", name="Layers").locator(".gw-card").first).to_be_visible()
        settle(page)
        assert Chart(page, "grad_norm/**").layout("yaxis.ticktext") == ["a/weight", "b/weight"]
        secure.close()
    assert [each for each in requested if not each.startswith((url, "blob:", "data:"))] == []


def test_a_run_that_was_killed_on_another_machine_is_said_to_be(server, page):
    page.goto(f"{server.url}runs?project=far&token=secret")
    expect(page.locator("td .gw-status")).to_have_text("killed")
    expect(page.locator(".gw-verdict-label")).to_contain_text("The process vanished")
    page.get_by_role("link", name="preempted").click()
    expect(page.locator("[data-finding=crashed]")).to_contain_text("vanished at step 99")


def test_each_gpu_that_reports_its_use_gets_a_tile_and_its_charts(page, db_path, tmp_path):
    program = "import gradwatch; gradwatch.start().finish()"
    subprocess.run([sys.executable, "-c", program], env=os.environ | stub_environment(tmp_path), check=True)
    with Server(db_path) as own:
        page.goto(f"{own.url}run?tab=Time&filter=gpu/0")
        tiles = ["gpu/010%mean utilization", "gpu/230%mean utilization"]
        expect(page.locator(".gw-tiles .gw-panel")).to_have_text(tiles)
        assert "4 GiB" in Chart(page, "gpu/0/memory_used").layout("yaxis.ticktext")
        own.process.terminate()
        expect(page.get_by_role("alert")).to_contain_text("The dashboard's server does not answer")
        expect(page.get_by_role("dialog")).to_have_count(0)


def test_a_folder_of_logs_opens_on_them_though_another_project_is_newer(db_path, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "history.csv").write_text("epoch,loss\n0,2.0\n1,1.0\n")
    writer = Writer(db_path)
    writer.clock = time.time() + 1000
    writer.add("newer", "run", {"loss": LOSS})
    writer.close()
    with Server(db_path, f"--logdir={tmp_path / 'logs'}") as own:
        eventually(lambda: b'"project": "default"' in own.request("/api/state", {"list": True}).body)


def test_firefox_draws_every_page(server, tmp_path):
    run = gradwatch.open(server.db).run("a0").id
    text, drawn = "document.querySelector('{}').innerText", "document.querySelectorAll('{}').length"
    with firefox(tmp_path / "profile") as tab:
        tab.goto(f"{server.url}?project=p&token=secret")
        eventually(lambda: tab.evaluate(drawn.format("[data-chart$=loss] .js-line")) == 8)
        tab.evaluate("document.querySelector('.gw-list-bar a').click()")
        eventually(lambda: "more than seed noise" in (tab.evaluate(text.format(".gw-verdict")) or ""))
        eventually(lambda: tab.evaluate(drawn.format(".st-key-dots .point")) == 6)
        tab.evaluate(
            "(menu => (menu.value = 'run', menu.dispatchEvent(new Event('change', {bubbles: true}))))"
            "(document.querySelector('[data-parameter=by]'))"
        )
        eventually(lambda: tab.evaluate(drawn.format(".gw-groups tbody tr")) == 4)
        tab.goto(f"{server.url}runs?project=p")
        eventually(lambda: tab.evaluate(drawn.format(".gw-run-table tbody tr")) == 4)
        tab.goto(f"{server.url}run?run={run}&tab=Layers")
        eventually(lambda: tab.evaluate(drawn.format(".gw-card-heatmap .hm image")))
        assert tab.errors == []
