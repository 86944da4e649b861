/** Arithmetic on curves. It runs in the browser, so that the controls need no round trip. */

import { lowerBound } from "./points.js";

/** @typedef {import("./points.js").Columns} Columns */

/** A series of fewer points than this is left as it is: each of its points is a result in itself. */
export const SPARSE = 60;

/**
 * @param {Columns} columns
 * @param {string} axis
 */
export function xColumn(columns, axis) {
  return { step: columns.steps, elapsed: columns.elapsed, wall: columns.times }[axis] ?? columns.other;
}

/**
 * An exponential moving average, divided by the weight seen so far so that it is unbiased at the start.
 * The points of a reduced series are extremes, so it averages the means that they stand for.
 * @param {Columns} columns
 * @param {number} weight from 0 to below 1
 */
export function smooth({ values, counts, means }, weight) {
  const smoothed = new Float64Array(values.length);
  let [sum, seen] = [0, 0];
  for (let i = 0; i < values.length; i++) {
    if (counts[i] > 0 && Number.isFinite(means[i])) {
      const kept = weight ** counts[i];
      sum = sum * kept + means[i] * (1 - kept);
      seen = seen * kept + (1 - kept);
    }
    smoothed[i] = Number.isFinite(values[i]) ? sum / seen : Number.NaN;
  }
  return smoothed;
}

/**
 * The steps that a zoom covers, out to the nearest held point on each side.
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

/**
 * The mean of several curves and a band around it. The curves may have different x: each is interpolated,
 * and counts only where it has data.
 * @param {{x: Float64Array, y: Float64Array}[]} curves
 * @param {number[] | null} quantiles Student's t by degrees of freedom, for an interval; null for the range
 */
export function combine(curves, quantiles) {
  const sorted = curves.map(({ x, y }) => {
    const order = [...x.keys()].filter((i) => !Number.isNaN(x[i])).sort((a, b) => x[a] - x[b]);
    return { x: order.map((i) => x[i]), y: order.map((i) => y[i]) };
  });
  const every = Float64Array.from(new Set(sorted.flatMap((curve) => curve.x))).sort();
  const longest = Math.max(...sorted.map((curve) => curve.x.length));
  const stride = Math.ceil(every.length / (2 * longest));
  const x = every.filter((_, i) => i % stride === 0 || i === every.length - 1);
  const [mean, low, high, n] = [0, 1, 2, 3].map(() => new Float64Array(x.length));
  x.forEach((at, i) => {
    const values = sorted.map((curve) => interpolate(curve.x, curve.y, at)).filter(Number.isFinite);
    n[i] = values.length;
    mean[i] = values.reduce((sum, value) => sum + value, 0) / n[i];
    if (n[i] < 2) [low[i], high[i]] = [mean[i], mean[i]];
    else if (!quantiles) [low[i], high[i]] = [Math.min(...values), Math.max(...values)];
    else {
      const variance = values.reduce((sum, value) => sum + (value - mean[i]) ** 2, 0) / (n[i] - 1);
      const half = quantiles[n[i] - 1] * Math.sqrt(variance / n[i]);
      [low[i], high[i]] = [mean[i] - half, mean[i] + half];
    }
  });
  return { x, mean, low, high, n };
}
