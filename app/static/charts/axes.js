/** Axis ranges and ticks. We choose both, so that a pixel maps to a value without asking Plotly. */

import { clock, count, literal, number, quantity, scaleFor, zone } from "../base/format.js";
import { baseAxis } from "../base/plotly.js";
import { SPARSE } from "./curves.js";

/** @typedef {{lo: number, hi: number, log: boolean}} Scale */

/** Plotly's arithmetic overflows past this. */
const LARGEST = 1e300;

/**
 * Where `value` lies on the axis, from 0 to 1.
 * @param {Scale} scale
 * @param {number} value
 */
export function fraction({ lo, hi, log }, value) {
  return log ? Math.log(value / lo) / Math.log(hi / lo) : (value - lo) / (hi - lo);
}

/**
 * @param {Scale} scale
 * @param {number} share
 */
export function valueAt({ lo, hi, log }, share) {
  return log ? lo * (hi / lo) ** share : lo + share * (hi - lo);
}

/**
 * @param {number} lo
 * @param {number} hi
 * @param {boolean} log
 * @param {number} padding a share of the span
 * @returns {Scale}
 */
export function padded(lo, hi, log, padding) {
  if (!(lo <= hi)) return { lo: log ? 1 : 0, hi: log ? 10 : 1, log };
  if (hi - lo <= Math.abs(hi) * 1e-13) {
    const room = Math.abs(lo) * 0.1 || 1;
    return { lo: lo - room, hi: hi + room, log };
  }
  const scale = { lo: Math.max(lo, log ? 1e-150 : -LARGEST), hi: Math.min(hi, log ? 1e150 : LARGEST), log };
  return { lo: valueAt(scale, -padding), hi: valueAt(scale, 1 + padding), log };
}

/**
 * The range of the y values, without those so far out that they would flatten the rest.
 * @param {{values: number[], series: number}[]} curves each with its finite values in view, in order
 * @returns {[number, number]}
 */
export function rangeWithoutOutliers(curves) {
  // A short curve has too few points to call one an outlier, unless many others show what is usual.
  const short = curves.length > 4 ? SPARSE / 8 : SPARSE / 4;
  const cores = curves.map(({ values, series }) => {
    const sorted = Float64Array.from(values).sort();
    const trim = Math.max(Math.floor(sorted.length * 0.05), sorted.length > short ? 1 : 0);
    const [lo, hi] = [sorted[trim], sorted[sorted.length - 1 - trim]];
    return { lo, hi, size: Math.max(hi - lo, Math.abs(lo), Math.abs(hi)), first: values[0], series };
  });
  const undiverged = [...Map.groupBy(cores, (core) => core.series).values()].flatMap(withoutDiverged);
  let lo = Math.min(...undiverged.map((core) => core.lo));
  let hi = Math.max(...undiverged.map((core) => core.hi));
  const span = hi - lo || Number.POSITIVE_INFINITY;
  const [floor, ceiling] = [lo - 2 * span, hi + 2 * span];
  for (const { values } of curves) {
    for (const value of values) {
      if (value >= floor && value <= ceiling) [lo, hi] = [Math.min(lo, value), Math.max(hi, value)];
    }
  }
  // Keep the first value in view, even where the loss falls so quickly that it looks like an outlier.
  for (const { first } of undiverged) {
    if (first >= floor - 20 * span && first <= ceiling + 20 * span) {
      [lo, hi] = [Math.min(lo, first), Math.max(hi, first)];
    }
  }
  return [lo, hi];
}

/**
 * Leaves out each run whose values are far larger than the median run's. With only two runs, either may just
 * be on another scale, so there a run must also have grown far beyond its own first value.
 * @template {{lo: number, hi: number, size: number, first: number}} Core
 * @param {Core[]} cores of one series
 */
function withoutDiverged(cores) {
  // Flat curves, such as a constant 0, do not count towards the median.
  const sizes = cores.filter((core) => core.hi > core.lo).map((core) => core.size);
  const usual = sizes.sort((a, b) => a - b)[(sizes.length - 1) >> 1] ?? Number.POSITIVE_INFINITY;
  const standard = (/** @type {Core} */ core) => Math.max(usual, cores.length > 2 ? 0 : Math.abs(core.first));
  return cores.filter((core) => core.size <= 30 * standard(core));
}

/**
 * Units that would crowd the axis are in the chart's title instead.
 * @param {string} unit
 */
export function isOnTicks(unit) {
  return unit.length <= 2 || unit === "bytes" || unit === "share";
}

const CLOCK_STRIDES = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];

/** @param {number} rough */
function roundStride(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
}

/**
 * @param {number} lo
 * @param {number} hi
 * @param {number} stride
 */
function multiples(lo, hi, stride) {
  const first = Math.ceil(lo / stride);
  const length = Math.min(Math.floor(hi / stride) - first + 1, 40);
  return Array.from({ length }, (_, i) => (first + i) * stride);
}

/**
 * @param {number} value
 * @param {number} stride the distance to the next tick, which decides how many digits matter
 */
function tickLabel(value, stride) {
  const size = Math.abs(value);
  const digits = Math.min(15, Math.max(1, Math.floor(Math.log10(size)) - Math.floor(Math.log10(stride)) + 1));
  if (size >= 1000 && size < 1e12 && digits <= 3) {
    const [divisor, suffix] = size >= 1e9 ? [1e9, "B"] : size >= 1e6 ? [1e6, "M"] : [1e3, "k"];
    return number(value / divisor) + suffix;
  }
  return size >= 1000 && size < 1e12 && stride >= 1 ? count(value) : number(value, digits);
}

/**
 * @param {Scale} scale
 * @param {number} most how many ticks there is room for
 * @param {string} unit "step" keeps to whole numbers, and "wall" gives times of day
 * @returns {[number[], string[]]}
 */
export function ticks({ lo, hi, log }, most, unit) {
  if (unit === "wall") {
    const rough = (1.3 * (hi - lo)) / most;
    const stride = CLOCK_STRIDES.find((seconds) => seconds >= rough) ?? 86400 * roundStride(rough / 86400);
    const zone = new Date(lo * 1000).getTimezoneOffset() * 60;
    const values = multiples(lo - zone, hi - zone, stride).map((value) => value + zone);
    return [values, values.map((value) => clock(value, hi - lo))];
  }
  const short = unit !== "step" && isOnTicks(unit) ? unit : "";
  const [divisor, suffix] = scaleFor(short, Math.max(Math.abs(lo), Math.abs(hi)));
  const [from, to] = [lo / divisor, hi / divisor];
  if (log && to / from >= 8) {
    const decades = Math.log10(to / from);
    const factors = decades * 3 <= most ? [1, 2, 5] : decades * 2 <= most ? [1, 3] : [1];
    const values = multiples(Math.log10(from) - 1, Math.log10(to), Math.ceil(decades / most))
      .flatMap((power) => factors.map((factor) => Number(`${factor}e${power}`)))
      .filter((value) => value >= from && value <= to);
    return [values.map((value) => value * divisor), values.map((value) => tickLabel(value, value) + suffix)];
  }
  const stride = Math.max(roundStride((to - from) / most), unit === "step" ? 1 : 0);
  const values = multiples(from, to, stride);
  return [values.map((value) => value * divisor), values.map((value) => tickLabel(value, stride) + suffix)];
}

/**
 * @param {Scale} scale
 * @param {number} most
 * @param {string} unit
 */
export function plotlyAxis(scale, most, unit) {
  const [tickvals, labels] = ticks(scale, Math.max(2, most), unit);
  const range = scale.log ? [Math.log10(scale.lo), Math.log10(scale.hi)] : [scale.lo, scale.hi];
  const type = scale.log ? "log" : "linear";
  return { ...baseAxis(), type, range, tickvals, ticktext: labels.map(literal), tickangle: 0 };
}

/**
 * How an x axis is titled, ticked and read out.
 * @param {string} axis
 * @param {number} near a place on it
 * @returns {{title: string, unit: string, describe: (x: number) => string}}
 */
export function xAxis(axis, near) {
  if (axis === "step") return { title: "step", unit: "step", describe: (x) => `step ${count(x)}` };
  if (axis === "elapsed") return { title: "elapsed time", unit: "s", describe: (x) => quantity(x, "s") };
  if (axis === "wall")
    return { title: `wall time (${zone(near)})`, unit: "wall", describe: (x) => `${clock(x)} ${zone(x)}` };
  const name = axis.slice("series:".length);
  const title = name === "time/samples_seen" ? "samples seen" : name;
  return { title, unit: "", describe: (x) => `${title} ${number(x)}` };
}
