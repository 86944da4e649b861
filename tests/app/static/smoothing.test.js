import assert from "node:assert/strict";
import { test } from "node:test";
import { interpolate, smooth } from "../../../app/static/charts/curves.js";
import { runLines } from "../../../app/static/charts/lines.js";
import { assertClose, columns, range } from "./support.js";

test("each smoothed point is the exponentially weighted mean of the points so far", () => {
  const values = range(50, (i) => Math.sin(i) + 3);
  const expected = values.map((_, last) => {
    const weights = range(last + 1, (i) => 0.9 ** (last - i));
    return weights.reduce((sum, w, i) => sum + w * values[i], 0) / weights.reduce((sum, w) => sum + w);
  });
  assertClose(smooth(columns(values), 0.9), expected);
});

test("a line logged every tenth step is smoothed as if it were logged at every step", () => {
  const dense = smooth(columns(range(201, (step) => 5 - step / 50)), 0.95);
  const steps = range(21, (i) => 10 * i);
  const sparse = columns(
    steps.map((step) => 5 - step / 50),
    steps,
  );
  assertClose(
    smooth(sparse, 0.95),
    steps.map((step) => dense[step]),
  );
});

test("a value that is not finite leaves a gap and does not spoil what follows", () => {
  assertClose(smooth(columns([2, NaN, 2, Infinity, 2]), 0.9), [2, NaN, 2, NaN, 2]);
});

test("a reduced series is smoothed by its means, not by its extremes", () => {
  const reduced = { ...columns([9, -9, 9], [10, 20, 30]), means: [1, 1, 1], counts: [10, 10, 10] };
  assertClose(smooth(reduced, 0.9), [1, 1, 1]);
});

test("only a long and noisy series is smoothed", () => {
  const isSmoothed = (name, length, { every = 1, noisy = true, weight = 0.8 } = {}) => {
    const held = {
      total: length,
      columns: columns(
        range(length),
        range(length, (i) => i * every),
      ),
    };
    const settings = { x: "step", smooth: weight, zoom: null };
    const { lines } = runLines({ series: [name], noisy }, [{ id: "a" }], { get: () => held }, settings);
    return lines[0].smoothed !== undefined;
  };
  assert.ok(isSmoothed("train/loss", 100));
  assert.ok(!isSmoothed("train/loss", 20));
  assert.ok(!isSmoothed("train/loss", 100, { weight: 0 }));
  assert.ok(!isSmoothed("val/loss", 100, { every: 50 }));
  assert.ok(!isSmoothed("optim/lr", 100, { noisy: false }));
});

test("interpolation gives NaN outside the curve", () => {
  const found = [-1, 0, 5, 10, 11].map((at) => interpolate([0, 10], [1, 3], at));
  assertClose(found, [NaN, 1, 2, 3, NaN]);
});
