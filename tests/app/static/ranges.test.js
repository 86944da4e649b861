import assert from "node:assert/strict";
import { test } from "node:test";
import { fraction, padded, rangeWithoutOutliers, ticks, valueAt } from "../../../app/static/charts/axes.js";
import { stepsWithin } from "../../../app/static/charts/curves.js";
import { xScale, yScale } from "../../../app/static/charts/plot.js";
import { finest } from "../../../app/static/charts/points.js";
import { assertClose, columns, range } from "./support.js";

const between1And2 = () => range(200, (i) => 1 + (i % 11) / 10);
const rangeOf = (...curves) => rangeWithoutOutliers(curves.map((values) => ({ values, series: 0 })));

test("the y range leaves out a spike and a diverged run, but keeps where a loss starts", () => {
  assert.deepEqual(rangeOf(between1And2().with(77, 1000)), [1, 2]);
  assert.deepEqual(
    rangeOf(
      between1And2(),
      between1And2(),
      range(200, (i) => 100 * 1.2 ** i),
    ),
    [1, 2],
  );
  assert.deepEqual(rangeOf(between1And2().with(0, 10)), [1, 10]);
});

test("a short curve has no outliers, and neither has the larger of two steady runs", () => {
  assert.deepEqual(rangeOf([1, 2, 1000, 1]), [1, 1000]);
  assert.deepEqual(
    rangeOf(
      between1And2(),
      between1And2().map((value) => 1000 * value),
    ),
    [1, 2000],
  );
});

test("an axis has a span even with no value or only one", () => {
  assert.deepEqual(padded(Infinity, -Infinity, true, 0.1), { lo: 1, hi: 10, log: true });
  assert.deepEqual(padded(0, 0, false, 0.1), { lo: -1, hi: 1, log: false });
  assert.deepEqual(padded(0, 10, false, 0.1), { lo: -1, hi: 11, log: false });
});

test("a place on a logarithmic axis maps to its value and back", () => {
  const scale = { lo: 1, hi: 10_000, log: true };
  assertClose([fraction(scale, 10), valueAt(scale, 0.25)], [0.25, 10]);
});

test("a logarithmic x axis starts above zero, whatever the zoom", () => {
  assert.deepEqual(xScale([{ x: [0, 1, 100] }], { lo: -5, hi: 50 }, true), { lo: 1, hi: 50, log: true });
});

test("the y axis fits the points within the zoom, and obeys a limit that the user set", () => {
  const lines = [{ x: range(100), y: range(100), style: 0 }];
  const ends = (settings) => {
    const { lo, hi } = yScale(lines, { lo: 10, hi: 60 }, { outliers: true, ...settings }, "");
    return [lo, hi];
  };
  assertClose(ends({}), [7, 63]);
  assertClose(ends({ ymin: 0 }), [0, 63]);
  assertClose(ends({ ymin: 100 }), [100, 156]);
});

test("ticks are round, and steps are whole", () => {
  assert.deepEqual(ticks({ lo: 0, hi: 4500 }, 3, "step")[1], ["0", "2k", "4k"]);
  assert.deepEqual(ticks({ lo: 0.5, hi: 2.5 }, 10, "step")[0], [1, 2]);
  assert.deepEqual(ticks({ lo: 0.005, hi: 20, log: true }, 4, "")[1], ["0.01", "0.1", "1", "10"]);
});

test("a zoom in time covers the steps out to the nearest point on each side", () => {
  const held = { steps: [0, 10, 20, 30], elapsed: [0, 1, 2, 3] };
  assert.deepEqual(stepsWithin(held, { axis: "elapsed", lo: 1.2, hi: 1.8 }), [10, 20]);
  assert.equal(stepsWithin(held, { axis: "elapsed", lo: 5, hi: 6 }), null);
});

test("zoomed detail replaces the overview within its steps only", () => {
  const detail = { columns: columns([7, 8, 9], [10, 15, 20]), steps: [10, 20] };
  const { steps, values } = finest({ columns: columns([1, 2, 3, 4], [0, 10, 20, 30]), detail });
  assertClose(steps, [0, 10, 15, 20, 30]);
  assertClose(values, [1, 7, 8, 9, 4]);
});
