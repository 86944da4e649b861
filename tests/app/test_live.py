"""The dashboard while runs start, train and disappear."""

import pytest
from playwright.sync_api import expect
from support.dashboard import Chart, Server, eventually, rows, unpack

import gradwatch


@pytest.fixture
def server():
    with Server(None) as started:  # on the default database, which does not exist yet
        yield started


def train(run, steps):
    for _ in range(steps):
        run.log({"train/loss": 1.0, **{f"train/m{index:02}": index for index in range(20)}})


def test_points_and_new_runs_arrive_and_the_view_stays(server, page, db_path):
    page.goto(server.url)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    expect(page.get_by_text("gradwatch.KerasCallback(run)")).to_be_visible()
    assert not db_path.exists()

    asked = []
    page.on("request", lambda request: "api/series" in request.url and asked.append(request))
    with gradwatch.start("live", name="first") as first, gradwatch.start("live", name="second") as second:
        train(first, 100)
        train(second, 100)
        chart = Chart(page, "*/loss")
        eventually(lambda: [len(trace["x"]) for trace in chart.traces()] == [100, 100])
        names = {item["name"] for request in asked for item in request.post_data_json["items"]}
        assert "train/m00" in names
        assert "train/m19" not in names, "a chart out of view was fetched"

        with gradwatch.start("live", name="third") as third:
            train(third, 100)
        eventually(lambda: len(chart.traces()) == 3)
        page.get_by_role("checkbox", name="second").uncheck()
        chart.drag(20, 60)
        zoom = chart.layout("xaxis.range")
        main = page.get_by_test_id("stMain")
        main.evaluate("(main) => main.scrollTo(0, 60)")
        asked.clear()
        train(first, 5)
        with gradwatch.start("live", name="fourth") as fourth:
            train(fourth, 1)
        eventually(lambda: len(chart.traces(owner=first.id)[0]["x"]) == 105)
        expect(page.get_by_role("checkbox", name="fourth")).to_be_visible()
        assert chart.layout("xaxis.range") == zoom
        assert Chart(page, "*/m00").layout("xaxis.range") == zoom
        assert main.evaluate("(main) => main.scrollTop") == 60
        assert {trace["owner"] for trace in chart.traces()} == {first.id, third.id}
        updates = [request for request in asked if request.post_data_json["items"][0]["name"] == "train/loss"]
        sent = [
            step
            for request in updates
            for item in unpack(request.response().body())
            for step in item["steps"]
        ]
        assert sent == [100, 101, 102, 103, 104]
    expect(page.locator(f"[data-run={first.id}]")).to_contain_text("finished")


def test_the_other_pages_follow_a_run_until_it_is_deleted(server, page, context):
    with gradwatch.start("live", name="kept") as kept:
        train(kept, 3)
    with gradwatch.start("live", name="to-delete") as run:
        train(run, 100)
        run.flush()
        page.goto(f"{server.url}run?run={run.id}")
        chart = Chart(page, "*/loss")
        chart.drag(20, 60)
        zoom = chart.layout("xaxis.range")
        train(run, 50)
        expect(page.locator(".gw-title")).to_contain_text("step 149")
        assert chart.layout("xaxis.range") == zoom
        table, compare, workspace = (context.new_page() for _ in range(3))
        table.goto(f"{server.url}runs")
        assert rows(table, "Runs")[0][:2] == ["to-delete", "running"]
    eventually(lambda: rows(table, "Runs")[0][1] == "finished")
    compare.goto(f"{server.url}compare?runs={kept.id},{run.id}")
    workspace.goto(server.url)
    expect(compare.get_by_role("table", name="Metrics")).to_contain_text("to-delete")
    assert len(Chart(workspace, "*/loss").traces()) == 2

    gradwatch.open().delete(run.id)
    expect(page.get_by_text("This run does not exist")).to_be_visible()
    expect(compare.get_by_text("1 chosen run no longer exists")).to_be_visible()
    eventually(lambda: len(rows(table, "Runs")) == 1)
    eventually(lambda: len(Chart(workspace, "*/loss").traces()) == 1)
    gradwatch.open().delete(kept.id)
    expect(workspace.get_by_text("No runs yet")).to_be_visible()
