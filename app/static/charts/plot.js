/** Lays lines and marks out as a Plotly figure. */

import { literal, shorten } from "../base/format.js";
import { baseLayout } from "../base/plotly.js";
import { colour } from "../base/theme.js";
import { fraction, padded, plotlyAxis, rangeWithoutOutliers, valueAt, xAxis } from "./axes.js";
import { SPARSE } from "./curves.js";
import { stretches } from "./lines.js";

/** @typedef {import("./lines.js").Line} Line */
/** @typedef {import("./axes.js").Scale} Scale */

const DASHES = ["solid", "5px,3px", "1.5px,2.5px", "8px,3px,2px,3px"];
const SYMBOLS = /** @type {Record<string, string>} */ ({
  resume: "circle-open",
  warning: "diamond-open",
  broke: "x",
  ended: "square",
});

/**
 * @param {Line[]} lines
 * @param {import("./view.js").Zoom | null} zoom
 * @param {boolean} log
 */
export function xScale(lines, zoom, log) {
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
export function yScale(lines, x, { ylog, outliers, ymin, ymax }, unit) {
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
  // A logarithmic axis has no place for a limit of 0 or less, but the other limit still holds.
  const [floor, top] = [ymin, ymax].map((limit) => (ylog && !(Number(limit) > 0) ? undefined : limit));
  const chosen = { lo: floor ?? scale.lo, hi: top ?? scale.hi, log: ylog };
  if (chosen.lo < chosen.hi || (floor !== undefined && top !== undefined))
    return chosen.lo < chosen.hi ? chosen : scale;
  const only = Number(floor ?? top);
  const beyond = (/** @type {number} */ way) =>
    ylog ? only * 10 ** way : only + way * (scale.hi - scale.lo);
  return top === undefined ? { ...chosen, hi: beyond(1) } : { ...chosen, lo: beyond(-1) };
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
    (series.length > 1 ? ` · ${series[line.style]}` : "") +
    (line.superseded ? " (superseded)" : "") +
    (line.band ? ` (n=${line.band.members})` : "");
  const common = {
    type: "scatter",
    mode: "lines",
    x: line.x,
    name: literal((line.name.length > 60 ? line.label : line.name) + suffix),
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
    const style = { color: colour(line.colour, 0.9), width: 1.5, dash: "2px,3px" };
    return [trace("superseded", line.y, style, { ...dots, showlegend: true })];
  }
  if (line.band) {
    const { low, high, n, members } = line.band;
    /** @type {(values: Float64Array, whole: boolean) => {x: Float64Array, y: Float64Array}} */
    const pieces = (values, whole) => {
      // A gap parts the stretches, so that no line shows a change that only came from a run dropping out.
      const kept = stretches(n).filter(([from]) => n[from] > 0 && (n[from] === members) === whole);
      const joined = (/** @type {Float64Array} */ all) =>
        Float64Array.from(kept.flatMap(([from, to]) => [Number.NaN, ...all.subarray(from, to)]).slice(1));
      return { x: joined(line.x), y: finite(joined(values)) };
    };
    const bands = stretches(n)
      .filter(([from]) => n[from] > 1)
      .map(([from, to]) => [line.x, low, high].map((all) => all.slice(from, to)));
    const outline = (/** @type {number} */ down, /** @type {number} */ up) =>
      Float64Array.from(bands.flatMap((band) => [...band[down], ...band[up].toReversed(), Number.NaN]));
    const shade = { x: outline(0, 0), fill: "toself", fillcolor: colour(line.colour, 0.16) };
    const [bold, role] = line.smoothed ? [line.smoothed, "smoothed"] : [line.y, "mean"];
    const partial = { ...main, width: 1.25, color: colour(line.colour, 0.7) };
    const behind = { color: colour(line.colour, faint), width: 1 };
    return [
      trace("band", outline(1, 2), { width: 0 }, shade),
      ...(line.smoothed ? [trace("mean", line.y, behind, pieces(line.y, true))] : []),
      trace("partial", bold, partial, { ...dots, ...pieces(bold, false) }),
      trace(role, bold, { ...main, width: 2 }, { ...dots, ...pieces(bold, true), showlegend: true }),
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
function offAxisMarks(lines, x, y, width) {
  const symbols = new Map();
  const counts = { cut: 0, nonfinite: 0, negative: 0 };
  for (const line of lines) {
    line.y.forEach((value, i) => {
      if ((value >= y.lo && value <= y.hi) || !(line.x[i] >= x.lo && line.x[i] <= x.hi)) return;
      if (line.band && !line.band.n[i]) return;
      const below = value < y.lo;
      const kind = Number.isFinite(value) ? (y.log && value <= 0 ? "negative" : "cut") : "nonfinite";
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
 * Says how many runs are left, on each stretch of a group's mean that lacks some and has room for it.
 * @param {Line} line
 * @param {Scale} x
 * @param {Scale} y
 * @param {number} width
 */
function memberCounts({ band, ...line }, x, y, width) {
  if (!band) return [];
  return stretches(band.n).flatMap(([from, to]) => {
    const [start, end] = [line.x[from], line.x[to - 1]].map((at) =>
      Math.min(1, Math.max(0, fraction(x, at))),
    );
    if (!band.n[from] || band.n[from] === band.members || !((end - start) * width > 30)) return [];
    const height = Math.min(1, Math.max(0, fraction(y, (line.smoothed ?? line.y)[from]) || 0));
    const side = height > 0.5 ? { yanchor: "top", yshift: -8 } : { yanchor: "bottom", yshift: 8 };
    const place = { xref: "paper", yref: "paper", x: start, y: height, xanchor: "left", xshift: 2, ...side };
    const font = { color: colour(line.colour), size: 11 };
    return [
      {
        ...place,
        text: `${band.n[from]} of ${band.members}`,
        showarrow: false,
        font,
        bgcolor: colour("--gw-card", 0.85),
      },
    ];
  });
}

/**
 * @param {object} chart
 * @param {import("./poller.js").ChartSpec} chart.spec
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
  const { title, unit } = xAxis(settings.x, x.lo);
  const { symbols, counts } = offAxisMarks(lines, x, y, width);
  const shown = marks.filter((mark) => mark.x >= x.lo && mark.x <= x.hi);
  for (const { x: at, kind, colour: own } of shown) {
    symbols.push({ x: at, share: Number(kind === "broke"), symbol: SYMBOLS[kind] ?? "diamond", colour: own });
    counts.nonfinite += Number(kind === "broke");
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
    annotations: lines.flatMap((line) => memberCounts(line, x, y, width)),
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
