from pathlib import Path

import plotly

from gradwatch.app.plotly_bundle import quickened


def test_the_installed_bundle_starts_heat_maps_and_no_3d_plots(page):
    bundle = (Path(plotly.__file__).parent / "package_data" / "plotly.min.js").read_bytes()
    assert b"(function () {" in quickened(bundle)[:1000]
    page.add_script_tag(content=quickened(bundle).decode())
    kinds = set(page.evaluate("Object.keys(Plotly.PlotSchema.get().traces)"))
    assert {"scatter", "heatmap"} <= kinds
    assert "scatter3d" not in kinds


def test_a_bundle_of_another_shape_is_left_alone():
    assert quickened(b"core.register([bar, heatmap])") == b"core.register([bar, heatmap])"
