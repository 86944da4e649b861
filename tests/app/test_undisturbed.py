"""A live page leaves the user alone, and no click loses work."""

from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect
from support.dashboard import Chart, Server, eventually, rows, settle
from support.dashboard_data import Writer

import gradwatch


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    db = tmp_path_factory.mktemp("undisturbed") / "runs.db"
    writer = Writer(db)
    for name, rate in (("red", "1e-3"), ("green", "5e-5"), ("blue", "2e-2")):
        writer.add("edit", name, {"train/loss": [1.0]}, config={"lr": rate})
    with Server(db) as server:
        yield SimpleNamespace(url=server.url, db=db, writer=writer)
    writer.close()


def test_menus_focus_scroll_and_sliders_survive_a_live_run(site, page):
    def advance():
        run.step += 1
        run.log_text("sample", f"at {run.step}")
        with run.validation("multiclass") as val:
            val.update(np.eye(60), np.arange(60))
        run.flush()

    def refreshed():
        advance()
        expect(page.locator(".gw-title")).to_contain_text(f"step {run.step} ")
        settle(page)

    with gradwatch.start("live", db=site.db) as run:
        for _ in range(3):
            advance()
        page.goto(f"{site.url}run?run={run.id}&tab=Validation")
        table, menu = page.locator(".st-key-classes .gw-scroll"), page.get_by_label("Pass")
        table.evaluate("(table) => table.scrollTo(0, 200)")
        menu.press("ArrowDown")
        expect(page.locator(".gw-tiles")).to_contain_text("at step 1")
        expect(menu).to_be_focused()
        menu.click()
        refreshed()
        assert menu.evaluate("(menu) => menu.matches(':open')")
        assert table.evaluate("(table) => table.scrollTop") == 200
        page.keyboard.press("Escape")
        page.get_by_role("tab", name="Samples").click()

        slider = page.get_by_role("slider", name="Step")
        box = slider.bounding_box()
        page.mouse.move(box["x"] + 3, box["y"] + box["height"] / 2)
        page.mouse.down()
        refreshed()
        expect(page.locator(".gw-pane pre")).to_have_text("at 1")
        page.mouse.up()
        expect(slider).to_have_attribute("max", "4")
        expect(slider).to_have_value("0")

        page.get_by_role("tab", name="Overview").click()
        page.locator(".gw-coverage summary").click()
        refreshed()
        expect(page.locator(".gw-coverage")).to_have_attribute("open", "")


def test_a_long_run_stays_while_short_ones_come_and_go_and_a_copied_link_shows_the_same(site, page, context):
    layers = {"train/loss": 1.0, "grad_norm/a/weight": 1.0, "grad_norm/b/weight": 2.0}

    def ticked(window):
        return window.locator("li:has(:checked)").evaluate_all("(all) => all.map((row) => row.dataset.run)")

    with gradwatch.start("queue", name="long", db=site.db) as long:
        long.log(layers)
        long.flush()
        page.goto(f"{site.url}?project=queue&filter=grad")
        heat = Chart(page, "grad_norm/**")
        for _ in range(3):
            for _ in range(8):
                last = site.writer.add("queue", "short", {name: [value] for name, value in layers.items()})
            eventually(lambda last=last: last in ticked(page) and last in page.url)
        eventually(lambda: len(ticked(page)) == 20)
        assert long.id in ticked(page)
        expect(heat.card.get_by_label("Run")).to_have_value(long.id)
        copy = context.new_page()
        copy.goto(page.url)
        eventually(lambda: ticked(copy) == ticked(page))
        expect(Chart(copy, "grad_norm/**").card.get_by_label("Run")).to_have_value(long.id)


def test_a_half_typed_note_survives_other_edits_and_a_refusal(site, page):
    run = gradwatch.open(site.db).run("blue")
    page.goto(f"{site.url}runs?project=edit")
    page.get_by_role("checkbox", name="blue").check()
    page.get_by_role("button", name="Edit").click()
    page.get_by_label("Notes").press_sequentially("Half")
    run.set_tags(["elsewhere"])
    expect(page.locator(".gw-chip", has_text="elsewhere")).to_be_visible()
    settle(page)
    page.keyboard.type(" and half")
    page.get_by_label("Tags").fill("x" * 501)
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("up to 500 characters")).to_be_visible()
    page.get_by_label("Tags").fill("here")
    run.annotate("Theirs")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Save again to replace them: Theirs")).to_be_visible()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("checkbox", name="blue")).not_to_be_checked()
    run.refresh()
    assert (run.tags, run.notes) == (["elsewhere", "here"], "Half and half")


def test_ticks_outlast_a_filter_and_deleting_names_its_runs_and_lists_them_for_restoring(site, page):
    page.goto(f"{site.url}runs?project=edit&sort=config:lr")
    assert [row[0].split()[0] for row in rows(page, "Runs")] == ["green", "red", "blue"]
    page.get_by_role("checkbox", name="red").check()
    page.get_by_label("Filter runs").fill("green")
    expect(page.get_by_text("Also ticked: red.")).to_be_visible()
    page.get_by_role("checkbox", name="green").check()
    expect(page.get_by_role("link", name="Compare 2")).to_be_visible()
    page.get_by_role("button", name="Delete").click()
    expect(page.locator(".gw-to-delete li")).to_have_text(["red finished", "green finished"])
    page.get_by_role("button", name="Delete 2 runs").click()
    expect(page.get_by_text("Deleted red and green.")).to_be_visible()

    page.goto(f"{site.url}runs?project=edit")
    page.get_by_text("Deleted runs (2)").click()
    page.get_by_role("button", name="Restore", exact=True).last.click()
    page.get_by_role("checkbox", name="red").check()
    assert [run.name for run in gradwatch.open(site.db).trashed()] == ["green"]
    page.get_by_role("checkbox", name="blue").check()
    expect(page.get_by_role("link", name="Compare 2")).to_be_visible()
    page.get_by_role("link", name="Compare", exact=True).click()
    expect(page.locator(".gw-pill .gw-run")).to_have_text(["red", "blue"])
