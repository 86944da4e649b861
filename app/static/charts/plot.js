/** Lays lines and marks out as a Plotly figure. */

import { literal, shorten } from "../base/format.js";
import { baseLayout } from "../base/plotly.js";
import { colour } from "../base/theme.js";
import { fraction, padded, plotlyAxis, rangeWithoutOutliers, valueAt, xAxis } from "./axes.js";
import { SPARSE } from "./curves.js";

/** @typedef {import("./lines.js").Line} Line */
/** @typedef {import("./axes.js").Scale} Scale */

const DASHES = ["solid", "5px,3px", "1.5px,2.5px", "8px,3px,2px,3px"];
const SYMBOLS = /** @type {Record<string, string>} */ ({ resume: "circle-open", warning: "diamond-open" });

/**
 * @param {Line[]} lines
 * @param {import("./view.js").Zoom | null} zoom
 * @param {boolean} log
 */
function xScale(lines, zoom, log) {
  let [lo, hi] = [Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY];
  for (const line of lines) {
    for (const x of line.x) {
      if (Number.isFinite(x) && (!log || x > 0)) [lo, hi] = [Math.min(lo, x), Math.max(hi, x)];
    }
  }
  if (!zoom || (log && zoom.hi <= 0)) return padded(lo, hi, log, 0.012);
  return { lo: log && zoom.lo <= 0 ? Math.min(lo, zoom.hi / 10) : zoom.lo, hi: zoom.hi, log };
}

/**
 * @param {Line[]} lines
 * @param {Scale} x
 * @param {import("./view.js").Settings} settings
 * @param {string} unit
 */
function yScale(lines, x, { ylog, outliers, ymin, ymax }, unit) {
  /** @type {(line: Line, values: Float64Array, reach: number) => number[]} */
  const inView = (line, values, reach) =>
    Array.from(values, (value) => (ylog ? Math.log10(value) : value)).filter(
      (value, i) =>
        Number.isFinite(value) &&
        (line.x[i + reach] ?? line.x[i]) >= x.lo &&
        (line.x[i - reach] ?? line.x[i]) <= x.hi,
    );
  const curves = lines
    .flatMap((line) =>
      (line.band ? [line.band.low, line.band.high] : [line.y]).map((values) => {
        // A zoom may fall between two points of a sparse series, whose line still crosses the view.
        const inside = inView(line, values, 0);
        return { values: inside.length > 1 ? inside : inView(line, values, 1), series: line.style };
      }),
    )
    .filter(({ values }) => values.length);
  const all = [
    Math.min(...curves.map(({ values }) => Math.min(...values))),
    Math.max(...curves.map(({ values }) => Math.max(...values))),
  ];
  const [lo, hi] = (outliers || !curves.length ? all : rangeWithoutOutliers(curves)).map((v) =>
    ylog ? 10 ** v : v,
  );
  // A few kilobytes more must not look like a leak.
  const scale = padded(unit === "bytes" && lo > 0 ? Math.min(lo, 0.95 * hi) : lo, hi, ylog, 0.06);
  const chosen = { lo: ymin ?? scale.lo, hi: ymax ?? scale.hi, log: ylog };
  return chosen.lo < chosen.hi && (!ylog || chosen.lo > 0) ? chosen : scale;
}

/**
 * @param {Line} line
 * @param {string[]} series
 * @param {Scale} x
 * @param {number} faint the opacity of a raw curve behind a smoothed one
 */
function traces(line, series, x, faint) {
  const finite = (/** @type {Float64Array} */ values) =>
    values.map((v) => (Number.isFinite(v) ? v : Number.NaN));
  const suffix =
    (series.length > 1 ? ` · ${series[line.style]}` : "") + (line.superseded ? " (superseded)" : "");
  const common = {
    type: "scatter",
    mode: "lines",
    x: line.x,
    name: literal(shorten(line.label + suffix, 80)),
  };
  /** @type {(role: string, y: Float64Array, style: object, rest?: object) => object} */
  const trace = (role, y, style, rest) => ({
    ...common,
    y: finite(y),
    line: { color: colour(line.colour), width: 1.5, ...style },
    showlegend: false,
    meta: { role, owner: line.owner, series: series[line.style] },
    ...rest,
  });
  const inView = line.x.reduce(
    (sum, at, i) => sum + Number(at >= x.lo && at <= x.hi && Number.isFinite(line.y[i])),
    0,
  );
  const dots = inView <= SPARSE / 2 && {
    mode: "lines+markers",
    marker: { size: inView > 1 ? 3.5 : 7, color: colour(line.colour) },
  };
  const main = { dash: DASHES[line.style % DASHES.length] };
  if (line.superseded) {
    const style = { color: colour(line.colour, 0.55), width: 1, dash: "2px,2px" };
    return [trace("superseded", line.y, style, { ...dots, showlegend: true })];
  }
  if (line.band) {
    return [
      trace("low", line.band.low, { width: 0 }),
      trace("high", line.band.high, { width: 0 }, { fill: "tonexty", fillcolor: colour(line.colour, 0.16) }),
      trace("mean", line.y, { ...main, width: 2 }, { ...dots, showlegend: true }),
    ];
  }
  if (!line.smoothed) return [trace("values", line.y, main, { ...dots, showlegend: true })];
  return [
    trace("values", line.y, { color: colour(line.colour, dots ? 0.45 : faint), width: 1 }, { ...dots }),
    trace("smoothed", line.smoothed, main, { showlegend: true }),
  ];
}

/**
 * Points that have no place on the y axis, as symbols at its edge: at most one for every few pixels.
 * @param {Line[]} lines
 * @param {Scale} x
 * @param {Scale} y
 * @param {number} width
 */
function strays(lines, x, y, width) {
  const symbols = new Map();
  const counts = { cut: 0, nonfinite: 0 };
  for (const line of lines) {
    line.y.forEach((value, i) => {
      if ((value >= y.lo && value <= y.hi) || !(line.x[i] >= x.lo && line.x[i] <= x.hi)) return;
      if (line.band && !line.band.n[i]) return;
      const below = value < y.lo;
      const kind = Number.isFinite(value) ? "cut" : "nonfinite";
      const symbol = kind === "nonfinite" ? "x" : below ? "triangle-down" : "triangle-up";
      const key = `${line.owner} ${symbol} ${Math.round((fraction(x, line.x[i]) * width) / 9)}`;
      counts[kind] += 1;
      if (!symbols.has(key))
        symbols.set(key, { x: line.x[i], share: below ? 0 : 1, symbol, colour: line.colour });
    });
  }
  return { symbols: [...symbols.values()], counts };
}

/**
 * @param {object} chart
 * @param {import("./feed.js").ChartSpec} chart.spec
 * @param {Line[]} chart.lines
 * @param {import("./lines.js").Mark[]} chart.marks
 * @param {import("./view.js").Settings} chart.settings
 * @param {import("./view.js").Zoom | null} chart.zoom
 * @param {number} chart.width
 * @param {number} chart.height
 */
export function linePlot({ spec, lines, marks, settings, zoom, width, height }) {
  const x = xScale(lines, zoom, settings.xlog && settings.x !== "wall");
  const y = yScale(lines, x, settings, spec.unit);
  const yaxis = { ...plotlyAxis(y, Math.round(height / 30), spec.unit), fixedrange: true };
  const longest = Math.max(...yaxis.ticktext.map((label) => label.length));
  const margin = { l: Math.max(40, 14 + 6 * longest), r: 14, t: 10, b: 36, autoexpand: false };
  const { title, unit } = xAxis(settings.x);
  const { symbols, counts } = strays(lines, x, y, width);
  const shown = marks.filter((mark) => mark.x >= x.lo && mark.x <= x.hi);
  for (const { x: at, kind, colour: own } of shown) {
    symbols.push({ x: at, share: 0, symbol: SYMBOLS[kind] ?? "diamond", colour: own });
  }
  // Faint raw curves go behind every smoothed one.
  const faint = lines.filter((line) => line.smoothed).length > 4 ? 0.13 : 0.25;
  const data = lines.flatMap((line) => traces(line, spec.series, x, faint));
  data.sort((/** @type {any} */ a, /** @type {any} */ b) => Number(a.showlegend) - Number(b.showlegend));
  if (symbols.length) {
    data.push({
      type: "scatter",
      mode: "markers",
      x: symbols.map((symbol) => symbol.x),
      y: symbols.map(({ share }) => valueAt(y, share ? 0.9999 : 0.0001)),
      marker: { size: 7, symbol: symbols.map((s) => s.symbol), color: symbols.map((s) => colour(s.colour)) },
      cliponaxis: false,
      showlegend: false,
      meta: { role: "marks" },
    });
  }
  const layout = {
    ...baseLayout(),
    width,
    height,
    margin,
    hovermode: false,
    xaxis: {
      ...plotlyAxis(x, Math.round((width - margin.l) / (x.hi - x.lo < x.hi / 100 ? 80 : 56)), unit),
      showgrid: false,
      showline: true,
      title: { text: literal(shorten(title, 50)), standoff: 2, font: { size: 11 } },
    },
    yaxis,
    shapes: shown.map((mark) => ({
      type: "line",
      name: mark.kind,
      x0: mark.x,
      x1: mark.x,
      yref: "paper",
      y0: 0,
      y1: 1,
      layer: "below",
      line: {
        color: colour(mark.colour, 0.55),
        width: 1,
        dash: mark.kind === "resume" ? "4px,3px" : "1px,3px",
      },
    })),
  };
  return { data, layout, x, y, counts };
}
