import assert from "node:assert/strict";
import { test } from "node:test";
import { groupLines, stretches } from "../../../app/static/charts/lines.js";
import { PINNED, sectionsFor } from "../../../app/static/charts/sections.js";
import { assertClose, range } from "./support.js";

function groupLine(given, quantiles = null) {
  const x = range(given.mean.length);
  const entries = Object.entries({ x, steps: x, error: [], low: [], high: [], ...given });
  const columns = Object.fromEntries(entries.map(([name, values]) => [name, Float64Array.from(values)]));
  const curve = { columns, members: 3, total: x.length, extent: x.length, unplaced: [] };
  const spec = { series: ["train/loss"], noisy: true };
  return groupLines(spec, [{ name: "a" }], { get: () => curve }, { smooth: 0.9 }, quantiles).lines[0];
}

test("a group's curve is split wherever the number of its runs changes", () => {
  assert.deepEqual(stretches([3, 3, 2, 3]).map(String), ["0,2", "2,3", "3,4"]);
  assert.deepEqual(stretches([]), []);
});

test("the band is the range of the runs, or Student's interval for as many runs as are left", () => {
  const curve = { mean: [1, 1, 1], error: [0.1, 0.1, 0], n: [3, 2, 1], low: [0, 0, 1], high: [2, 3, 1] };
  assertClose(groupLine(curve).band.high, [2, 3, 1]);
  const { low, high } = groupLine(curve, [null, 12.706, 4.303]).band;
  assertClose(low, [0.5697, -0.2706, 1]);
  assertClose(high, [1.4303, 2.2706, 1]);
});

test("smoothing does not blend the means from before and after a run drops out", () => {
  const mean = range(100, (i) => (i < 50 ? 1 : 7));
  assertClose(groupLine({ mean, n: range(100, (i) => (i < 50 ? 3 : 2)) }).smoothed, mean);
});

const chart = (key, section, series, kind = "line") => ({
  key,
  title: key,
  section,
  series,
  kind,
  aliases: [],
});
const CHARTS = [
  chart("loss", "results", ["train/loss", "val/loss"]),
  chart("mAP50(B)", "results", ["val/mAP50(B)"]),
  chart("layers", "grad_norm", ["grad_norm/a/weight", "grad_norm/a/bias", "grad_norm/b/weight"], "heatmap"),
];

function layout(view, only) {
  const sections = sectionsFor(CHARTS, { filter: "", pin: [], ...view }, only);
  return sections.map(({ name, charts }) => `${name}: ${charts.map(({ key }) => key).join(" ")}`);
}

test("charts are grouped by section, and pinned ones move to the top", () => {
  assert.deepEqual(layout({}), ["results: loss mAP50(B)", "grad_norm: layers"]);
  assert.deepEqual(layout({}, ["grad_norm"]), ["grad_norm: layers"]);
  assert.deepEqual(layout({ pin: ["val/loss", "grad_norm/a/bias", "gone"] }), [
    `${PINNED}: loss grad_norm/a/bias`,
    "results: mAP50(B)",
    "grad_norm: layers",
  ]);
});

test("a filter matches as text and as a pattern, and shows the curves of a few layers", () => {
  assert.deepEqual(layout({ filter: "map50(b)" }), ["results: mAP50(B)"]);
  assert.deepEqual(layout({ filter: "50(" }), ["results: mAP50(B)"]);
  assert.deepEqual(layout({ filter: "weight$" }), [
    "grad_norm: layers grad_norm/a/weight grad_norm/b/weight",
  ]);
});
