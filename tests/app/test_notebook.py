"""`gradwatch.show()` in a real JupyterLab, directly and through its proxy under a JupyterHub-like prefix."""

import json
import os
import subprocess
import sys
import types
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import pytest
from IPython.core.interactiveshell import InteractiveShell
from playwright.sync_api import expect
from support.dashboard import PATIENCE, eventually

import gradwatch
from gradwatch.app import notebook

CELL = """\
import os, gradwatch
with gradwatch.start("inline", name="from-a-cell") as run:
    run.log({"train/loss": 1.0})
gradwatch.show(height=420)
os.environ["JUPYTERHUB_SERVICE_PREFIX"] = "/user/someone/"
gradwatch.show(height=420)"""


@pytest.fixture
def jupyter(tmp_path):
    cell = {
        "cell_type": "code",
        "id": "a",
        "source": CELL,
        "metadata": {},
        "outputs": [],
        "execution_count": None,
    }
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    document = {"cells": [cell], "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    (tmp_path / "show.ipynb").write_text(json.dumps(document))
    folders = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind.lower()) for kind in ("CONFIG", "DATA", "RUNTIME")}
    offline = ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    offline += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    flags = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--ServerApp.base_url=/user/someone/",
    ]
    environment = {**os.environ, **folders, "IPYTHONDIR": str(tmp_path / "ipython")}
    process = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *flags, *offline], cwd=tmp_path, env=environment
    )
    try:
        info = json.loads(
            eventually(lambda: "".join(p.read_text() for p in tmp_path.glob("runtime/jps*.json")))
        )
        yield types.SimpleNamespace(process=psutil.Process(process.pid), **info)
    finally:
        process.terminate()
        process.wait(PATIENCE)


def test_the_dashboard_shows_inline_and_behind_a_path_prefix_and_ends_with_the_kernel(jupyter, page):
    page.set_viewport_size({"width": 1500, "height": 1300})
    page.goto(f"{jupyter.url}lab/tree/show.ipynb?token={jupyter.token}")
    expect(page.get_by_text("| Idle")).to_be_visible()
    page.get_by_text("import os, gradwatch").click()
    page.keyboard.press("Control+Enter")
    direct, proxied = (page.frame_locator("iframe[title=gradwatch]").nth(index) for index in (0, 1))
    for frame in (direct, proxied):
        expect(frame.locator("[data-chart='*/loss'] .point")).to_have_count(1)
    proxied.get_by_role("link", name="from-a-cell").click()
    expect(proxied.get_by_role("heading", name="from-a-cell")).to_be_visible()

    deep_link = proxied.locator("body").evaluate("() => location.href")
    assert deep_link.startswith(f"{jupyter.url}proxy/")
    tab = page.context.new_page()
    tab.goto(deep_link)
    expect(tab.locator("[data-chart='*/loss'] .point")).to_have_count(1)

    servers = [child for child in jupyter.process.children(recursive=True) if "--port=0" in child.cmdline()]
    assert len(servers) == 2
    servers[0].parent().kill()
    eventually(
        lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in servers)
    )


@pytest.fixture
def shell():
    yield InteractiveShell.instance()
    InteractiveShell.clear_instance()
    while notebook._servers:
        process = notebook._servers.popitem()[1].process
        process.terminate()
        process.communicate()


def test_on_colab_the_documented_proxy_is_given_the_port(shell, monkeypatch):
    """Colab itself is not available here: this stands in for its one call."""
    ports = []
    output = types.SimpleNamespace(serve_kernel_port_as_iframe=lambda port, height: ports.append(port))
    monkeypatch.setitem(sys.modules, "google.colab", types.SimpleNamespace(output=output))
    gradwatch.show()
    gradwatch.show()
    assert ports[0] == ports[1], "a second call starts no second server"
    request = Request(
        f"http://127.0.0.1:{ports[0]}/", headers={"Origin": "https://x-colab.googleusercontent.com"}
    )
    assert build_opener(ProxyHandler({})).open(request, timeout=PATIENCE).status == 200


def test_a_wrong_database_is_an_error_in_the_cell(shell, tmp_path):
    with pytest.raises(gradwatch.GradwatchError, match=r"There is no database at .*missing\.db"):
        gradwatch.show(tmp_path / "missing.db")


def test_outside_a_notebook_it_points_to_the_command():
    with pytest.raises(gradwatch.GradwatchError, match="gradwatch ui"):
        gradwatch.show()
