"""The chart grid's behaviours, in Chromium."""

import csv
import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect
from scipy import stats
from support.dashboard import Chart, Server, eventually
from support.dashboard_data import Writer, falling

import gradwatch

SPIKE_STEP, SPIKE = 654_321, 37.25
LOSSES = {seed: falling(300, seed) for seed in range(2)}
EPOCHS = np.arange(29, 300, 30)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    db = tmp_path_factory.mktemp("charts") / "runs.db"
    writer, ids = Writer(db), {}
    for seed, loss in LOSSES.items():
        series = {
            "train/loss": loss,
            "val/loss": (EPOCHS, loss[EPOCHS] + 0.1),
            "val/accuracy": (EPOCHS, np.linspace(0.5, 0.9 + seed / 100, 10)),
            "time/samples_seen": 32 * np.arange(1, 301),
            **{f"grad_norm/block/{layer}/weight": (EPOCHS, np.full(10, 10.0**-layer)) for layer in range(5)},
        }
        ids[seed] = writer.add("pair", f"seed-{seed}", series, config={"seed": seed})
    for offset, (arm, stride) in enumerate([("a", 10), ("a", 7), ("a", 4), ("b", 5)]):
        steps = np.arange(0, 141, stride)
        writer.add("groups", f"{arm}-{stride}", {"score": (steps, steps + offset**2)}, config={"arm": arm})
    million = falling(1_000_000)
    million[SPIKE_STEP] = SPIKE
    ids["long"] = writer.add("long", "million", {"train/loss": million})
    broken = falling(300)
    broken[[200, 250]] = math.nan, math.inf
    writer.add("broken", "nan", {"train/loss": broken})
    writer.add(
        "scales", "apart", {"train/loss": np.linspace(0.03, 0.007, 6), "val/loss": np.linspace(0.9, 1.5, 6)}
    )
    writer.add("diverging", "calm", {"train/loss": falling(300)})
    writer.add("diverging", "wild", {"train/loss": np.geomspace(2, 1e9, 300)})
    for seed in range(5):
        passes = np.where((EPOCHS == 149) & (seed == 0), 21, falling(10, seed))
        memory = 5e8 + 4096 * np.arange(10)
        writer.add("few points", f"seed-{seed}", {"val/loss": (EPOCHS, passes), "system/memory": memory})
    writer.close()
    for first, value in ((0, 1.0), (60, 2.0)):
        with gradwatch.start("resumed", name="resumed", db=db, resume=True) as run:
            run.step = first
            for _ in range(100):
                run.log({"train/loss": value})
    with Server(db) as server:
        yield SimpleNamespace(url=server.url, ids=ids, million=million)


def test_hover_is_linked_and_gives_every_runs_value(site, page):
    page.goto(f"{site.url}?project=pair")
    loss, accuracy = Chart(page, "*/loss"), Chart(page, "*/accuracy")
    assert {trace["series"] for trace in loss.traces()} == {"train/loss", "val/loss"}
    page.mouse.move(*accuracy.position(149))
    expect(accuracy.readout()).to_contain_text("step 149")
    expect(loss.card.locator(".gw-crosshair")).to_be_visible()
    assert loss.card.locator(".gw-crosshair").bounding_box()["x"] == pytest.approx(
        loss.position(149)[0], abs=1.5
    )
    for seed, values in LOSSES.items():
        expect(accuracy.readout()).to_contain_text(f"seed-{seed}")
        expect(loss.readout()).to_contain_text(f"{values[149]:.4g}")


def test_smoothing_is_unbiased_spares_sparse_series_and_needs_no_round_trip(site, page):
    page.goto(f"{site.url}?project=pair&filter=loss")
    chart, fetched = Chart(page, "*/loss"), []
    page.on("request", lambda request: "api/series" in request.url and fetched.append(request.url))
    page.get_by_label("Smoothing").fill("7")
    page.wait_for_url(lambda url: "smooth=0.95" in url)
    expected = pd.Series(LOSSES[0]).ewm(alpha=0.05, adjust=True).mean()
    eventually(lambda: np.allclose(chart.traces("smoothed", owner=site.ids[0])[0]["y"], expected, rtol=1e-12))
    (raw,) = chart.traces(owner=site.ids[0], series="train/loss")
    assert raw["y"] == LOSSES[0].tolist()
    assert raw["line"]["color"].endswith("0.25)")
    assert chart.traces("smoothed", series="val/loss") == []

    page.get_by_role("button", name="Log y").click()
    page.get_by_role("button", name="Log x").click()
    eventually(lambda: (chart.layout("xaxis.type"), chart.layout("yaxis.type")) == ("log", "log"))
    page.get_by_label("X axis").select_option("Elapsed time")
    eventually(lambda: chart.traces(series="train/loss")[0]["x"][-1] == pytest.approx(2.99, abs=1e-4))
    page.get_by_label("X axis").select_option("Wall time")
    eventually(lambda: chart.traces()[0]["x"][0] > 1e9)
    assert fetched == []

    page.get_by_label("X axis").select_option("Samples seen")
    eventually(lambda: chart.traces(series="val/loss")[0]["x"] == (32 * (EPOCHS + 1)).tolist())
    page.get_by_label("X axis").select_option("val/accuracy")
    eventually(lambda: chart.traces(owner=site.ids[0], series="val/loss")[0]["x"][-1] == 0.9)


def test_a_spike_in_a_million_steps_is_marked_and_zooms_to_its_step(site, page):
    page.goto(f"{site.url}?project=long")
    chart = Chart(page, "*/loss")
    (raw,) = chart.traces()
    assert len(raw["x"]) <= 4000
    assert raw["y"][raw["x"].index(SPIKE_STEP)] == SPIKE
    assert chart.layout("yaxis.range")[1] < 4
    (marks,) = chart.traces("marks")
    assert (SPIKE_STEP, "triangle-up") in zip(marks["x"], marks["marker"]["symbol"], strict=True)
    # The kept points are extremes, so smoothing them as they stand would be far off the true level.
    (smoothed,) = chart.traces("smoothed")
    late = np.array(smoothed["x"]) > 900_000
    assert np.abs(np.array(smoothed["y"])[late] / site.million[900_000:].mean() - 1).mean() < 0.02

    for reach in (20_000, 500, 20):
        chart.drag(SPIKE_STEP - reach, SPIKE_STEP + reach)
    near = set(range(SPIKE_STEP - 10, SPIKE_STEP + 10))
    eventually(lambda: near <= set(chart.traces()[0]["x"]))
    chart.card.get_by_role("button", name="cut off").click()
    eventually(lambda: chart.layout("yaxis.range")[1] > SPIKE)
    page.mouse.move(*chart.position(SPIKE_STEP, 0.06))
    expect(chart.readout()).to_contain_text("step 654,321")
    expect(chart.readout().locator("b")).to_have_text("37.25")
    page.get_by_role("button", name="Reset zoom").click()
    eventually(lambda: chart.layout("xaxis.range")[1] > 999_000)
    chart.drag(1000, 500_000)
    page.mouse.dblclick(*chart.position(200_000))
    eventually(lambda: chart.layout("xaxis.range")[1] > 999_000)


def test_the_y_axis_leaves_out_a_diverged_run_but_no_series_that_is_merely_larger(site, page):
    page.goto(f"{site.url}?project=scales")
    assert Chart(page, "*/loss").layout("yaxis.range")[1] > 1.5
    page.get_by_label("Project").select_option("diverging")
    expect(page.get_by_role("button", name="cut off")).to_be_visible()
    assert Chart(page, "*/loss").layout("yaxis.range")[1] < 10


def test_one_wild_pass_flattens_no_chart_and_steady_memory_looks_steady(site, page):
    page.goto(f"{site.url}?project=few points")
    assert 2 < Chart(page, "*/loss").layout("yaxis.range")[1] < 3
    low, high = Chart(page, "system/memory").layout("yaxis.range")
    assert low < 4.8e8 < 5e8 < high


def test_non_finite_values_and_findings_are_marked_where_they_happened(site, page):
    page.goto(f"{site.url}?project=broken")
    chart = Chart(page, "*/loss")
    (marks,) = chart.traces("marks")
    assert [x for x, symbol in zip(marks["x"], marks["marker"]["symbol"], strict=True) if symbol == "x"] == [
        200,
        250,
    ]
    eventually(lambda: 200 in [shape["x0"] for shape in chart.layout("shapes")])
    page.mouse.move(*chart.position(200, 0.01))
    expect(chart.readout().locator("b")).to_have_text("NaN")
    expect(chart.readout().locator(".gw-event")).to_contain_text("step 200")


def test_a_resume_is_marked_and_its_superseded_part_can_be_shown(site, page):
    page.goto(f"{site.url}?project=resumed")
    chart = Chart(page, "*/loss")
    assert [shape["x0"] for shape in chart.layout("shapes") if shape["name"] == "resume"] == [60]
    assert chart.traces()[0]["y"] == [1.0] * 60 + [2.0] * 100
    assert chart.traces("superseded") == []
    page.get_by_role("button", name="Superseded").click()
    (old,) = eventually(lambda: chart.traces("superseded"))
    assert (old["x"], old["y"]) == (list(range(60, 100)), [1.0] * 40)


def test_runs_that_logged_at_different_steps_are_grouped_with_a_band(site, page):
    page.goto(f"{site.url}?project=groups")
    chart = Chart(page, "score")
    page.get_by_label("Group").select_option("arm")
    (mean,) = eventually(lambda: chart.traces("mean", owner="arm=a"))
    x, offsets = np.array(mean["x"]), [0, 1, 4]
    assert mean["y"] == pytest.approx(x + np.mean(offsets))

    def top():
        return chart.traces("band", owner="arm=a")[0]["y"][-2 : len(x) - 1 : -1]

    assert top() == pytest.approx(x + 4)
    expect(page.locator(".gw-legend")).to_contain_text("arm=a n=3")
    page.route("**/api/quantiles", lambda route: route.fulfill(body="cut short"), times=1)
    page.get_by_label("Band").select_option("95% interval")
    eventually(lambda: np.allclose(top(), x + np.mean(offsets)))  # and not the range under another name
    page.get_by_label("Band").select_option(index=0)
    page.get_by_label("Band").select_option("95% interval")
    high = stats.ttest_1samp(offsets, 0).confidence_interval().high
    eventually(lambda: np.allclose(top(), x + high))


def test_layers_are_one_heat_map_and_a_click_pins_one(site, page):
    page.goto(f"{site.url}?project=pair&filter=grad")
    heat = Chart(page, "grad_norm/**")
    assert heat.plot.evaluate("(plot) => plot.data[0].z.map((row) => row[0])") == pytest.approx(
        [0, -1, -2, -3, -4]
    )
    page.mouse.move(*heat.position(149, 0.5))
    expect(heat.readout()).to_contain_text("block/2/weight0.01 at step 149")
    page.mouse.click(*heat.position(149, 0.5))
    page.get_by_label("Filter charts").fill("")
    expect(page.locator(".gw-section").first).to_contain_text("Pinned")
    assert Chart(page, "grad_norm/block/2/weight").traces()[0]["y"] == [0.01] * 10
    expect(page.locator("[data-chart^=grad_norm]")).to_have_count(2)


def test_a_copied_address_gives_the_same_view(site, page, context):
    page.goto(f"{site.url}?project=pair")
    page.get_by_role("checkbox", name="seed-1").uncheck()
    page.get_by_label("Filter charts").fill("loss|acc.*y")
    Chart(page, "*/accuracy").card.get_by_label("Pin to the top").click()
    loss = Chart(page, "*/loss")
    loss.menu().get_by_role("button", name="Log y").click()
    page.keyboard.press("Escape")
    loss.drag(100, 200)
    page.wait_for_url(lambda url: "ylog" in url)

    def seen(window):
        charts = [Chart(window, key) for key in ("*/accuracy", "*/loss")]
        keys = window.locator("[data-chart]").evaluate_all("(all) => all.map((card) => card.dataset.chart)")
        return keys, [(c.layout("xaxis.range"), c.layout("yaxis.type"), c.traces()) for c in charts]

    keys, (accuracy, own) = original = seen(page)
    assert keys == ["*/accuracy", "*/loss"]
    assert accuracy[0] == own[0] == pytest.approx([100, 200], abs=2)
    assert (accuracy[1], own[1]) == ("linear", "log")
    assert {trace["owner"] for trace in own[2]} == {site.ids[0]}
    copy = context.new_page()
    copy.goto(page.url)
    assert seen(copy) == original


def test_the_view_and_a_runs_colour_survive_a_visit_to_other_pages(site, page):
    page.goto(f"{site.url}?project=pair&smooth=0.5&show={site.ids[1]}")
    colour = Chart(page, "*/accuracy").traces()[0]["line"]["color"]
    page.get_by_role("link", name="seed-1").click()
    expect(page.get_by_role("heading", name="seed-1")).to_be_visible()
    assert Chart(page, "*/accuracy").traces()[0]["line"]["color"] == colour
    page.get_by_role("link", name="Workspace").click()
    expect(page.get_by_role("checkbox", name="seed-0")).not_to_be_checked()
    expect(page.locator(".gw-toolbar output")).to_have_text("0.5")
    page.get_by_role("link", name="Workspace").click()  # Streamlit now clears the address
    page.wait_for_url(lambda url: "smooth=0.5" in url)
    page.emulate_media(color_scheme="dark")
    eventually(lambda: Chart(page, "*/accuracy").traces()[0]["line"]["color"] != colour)


def test_a_chart_goes_full_screen_and_downloads_as_picture_and_as_every_point(site, page):
    page.goto(f"{site.url}?project=pair")
    chart = Chart(page, "*/loss")
    chart.card.get_by_label("Full screen").click()
    eventually(lambda: chart.layout("width") > 1300 and chart.layout("height") > 650)
    menu, files = chart.menu(), {}
    for kind in ("CSV", "SVG", "PNG"):
        with page.expect_download() as download:
            menu.get_by_role("button", name=kind).click()
        assert download.value.suggested_filename == f"loss.{kind.lower()}"
        files[kind] = download.value.path()
    points = list(csv.DictReader(files["CSV"].read_text().splitlines()))
    assert len(points) == 2 * (300 + len(EPOCHS))
    assert set(LOSSES[1]) <= {float(point["value"]) for point in points}
    assert "seed-1 · val/loss" in files["SVG"].read_text()
    assert len(Image.open(files["PNG"]).getcolors(2**24)) > 100
    page.keyboard.press("Escape")
    eventually(lambda: chart.layout("width") < 1000)
