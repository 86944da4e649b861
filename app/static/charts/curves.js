/** Arithmetic on curves. It runs in the browser, so that the controls need no round trip. */

import { lowerBound } from "./points.js";

/** @typedef {import("./points.js").Columns} Columns */

/** A series with fewer points than this in every run is not smoothed, since each point is a result. */
export const SPARSE = 60;

/**
 * @param {Columns} columns
 * @param {string} axis
 */
export function xColumn(columns, axis) {
  return { step: columns.steps, elapsed: columns.elapsed, wall: columns.times }[axis] ?? columns.other;
}

/**
 * An exponential moving average over steps, divided by the weight seen so far so that it is unbiased at the
 * start. A curve is taken to run straight between its points, so its interval of logging makes no difference.
 * The points of a reduced series are extremes, so it averages the means that they stand for.
 * @param {Columns} columns
 * @param {number} decay the share of the average that is kept at each step, above 0 and below 1
 */
export function smooth({ steps, values, counts, means }, decay) {
  const smoothed = new Float64Array(values.length);
  let [sum, seen, last] = [0, 0, -1];
  for (let i = 0; i < values.length; i++) {
    if (counts[i] > 0 && Number.isFinite(means[i])) {
      const gap = last < 0 ? 1 : Math.max(1, steps[i] - steps[last]);
      const kept = decay ** gap;
      // How far the weighted middle of the gap lies before its end, times the gap's weight.
      const lag =
        last < 0 || gap === 1 || counts[i] > 1 ? 0 : (decay * (1 - kept)) / (1 - decay) / gap - kept;
      sum = sum * kept + means[i] * (1 - kept - lag) + (lag && means[last] * lag);
      seen = seen * kept + (1 - kept);
      last = i;
    }
    smoothed[i] = Number.isFinite(values[i]) ? sum / seen : Number.NaN;
  }
  return smoothed;
}

/**
 * The steps that a zoom covers, out to the nearest loaded point on each side.
 * @param {Columns} columns
 * @param {import("./view.js").Zoom} zoom
 */
export function stepsWithin(columns, { axis, lo, hi }) {
  if (axis === "step") return [Math.floor(lo) - 1, Math.ceil(hi) + 1];
  const { steps } = columns;
  const x = xColumn(columns, axis);
  let [first, last] = [-1, -1];
  for (let i = 0; i + 1 < x.length; i++) {
    if (Math.max(x[i], x[i + 1]) >= lo && Math.min(x[i], x[i + 1]) <= hi) {
      if (first < 0) first = i;
      last = i + 1;
    }
  }
  return first < 0 ? null : [steps[first], steps[last]];
}

/**
 * Linear interpolation; NaN outside the curve.
 * @param {ArrayLike<number>} x sorted
 * @param {ArrayLike<number>} y
 * @param {number} at
 */
export function interpolate(x, y, at) {
  const i = lowerBound(x, at);
  if (x[i] === at) return y[i];
  if (i === 0 || i === x.length) return Number.NaN;
  return y[i - 1] + ((y[i] - y[i - 1]) * (at - x[i - 1])) / (x[i] - x[i - 1]);
}
