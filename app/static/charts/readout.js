/** What the crosshair says: every run's value at one place on the x axis. */

import { dot, el } from "../base/dom.js";
import { count, distinction, quantity } from "../base/format.js";
import { fraction } from "./axes.js";

/** @typedef {import("./lines.js").Line} Line */
/** @typedef {import("./axes.js").Scale} Scale */

const SNAP_PIXELS = 5;
const MOST_ROWS = 14;

/**
 * The point nearest to `at`, or -1 if the line ends more than `slack` before it or starts that far after.
 * @param {Line} line
 * @param {number} at
 * @param {number} slack
 */
function nearest({ x }, at, slack) {
  let [best, distance, before, after] = [-1, Number.POSITIVE_INFINITY, false, false];
  for (let i = 0; i < x.length; i++) {
    before ||= x[i] <= at;
    after ||= x[i] >= at;
    if (Math.abs(x[i] - at) <= distance) [best, distance] = [i, Math.abs(x[i] - at)];
  }
  return (before && after) || distance <= slack ? best : -1;
}

/**
 * The x of the real point that the pointer means. Height counts too, so that a spike is easy to catch.
 * @param {Line[]} lines
 * @param {{x: Scale, y: Scale, width: number, height: number}} area
 * @param {number} across the pointer's share of the width
 * @param {number} up and of the height
 */
export function snap(lines, { x, y, width, height }, across, up) {
  let [best, least] = [Number.NaN, Number.POSITIVE_INFINITY];
  for (const line of lines) {
    for (let i = 0; i < line.x.length; i++) {
      if (!(line.x[i] >= x.lo && line.x[i] <= x.hi)) continue;
      const dx = Math.abs(fraction(x, line.x[i]) - across) * width;
      const level = Number.isNaN(line.y[i]) ? 1 : Math.min(1, Math.max(0, fraction(y, line.y[i]) || 0));
      const distance = dx <= SNAP_PIXELS ? Math.hypot(dx, (level - up) * height) : height + width + dx;
      if (distance < least) [best, least] = [line.x[i], distance];
    }
  }
  return best;
}

/**
 * @param {object} options
 * @param {import("./poller.js").ChartSpec} options.spec
 * @param {Line[]} options.lines
 * @param {number} options.at
 * @param {number} options.slack
 * @param {boolean} options.full whether the pointer is on this chart; the others show values alone
 * @returns {HTMLElement[]}
 */
export function valueTable({ spec, lines, at, slack, full }) {
  const found = lines.map((line) => ({ line, i: nearest(line, at, slack) })).filter(({ i }) => i >= 0);
  const styles = [...new Set(found.map(({ line }) => line.style))].sort();
  const owners = [...Map.groupBy(found, ({ line }) => `${line.superseded} ${line.owner}`).values()];
  const height = (/** @type {typeof found} */ [{ line, i }]) =>
    Number.isNaN(line.y[i]) ? Number.MAX_VALUE : line.y[i];
  owners.sort((a, b) => height(b) - height(a));

  /** @param {{line: Line, i: number} | undefined} point */
  const cell = (point) => {
    if (!point) return el("td");
    const { line, i } = point;
    const show = (/** @type {number} */ value) => quantity(value, spec.unit, full && !line.band ? 6 : 4);
    const extras = [
      // The nearest point of a sparse or reduced series may lie at another step.
      line.x[i] !== at && `@${count(line.steps[i])}`,
      full &&
        line.smoothed &&
        Number.isFinite(line.smoothed[i]) &&
        `~${show(Number(line.smoothed[i].toPrecision(3)))}`,
      full &&
        line.band &&
        `${show(line.band.low[i])} to ${show(line.band.high[i])}, n=${line.band.n[i]}${line.band.n[i] < line.band.members ? ` of ${line.band.members}` : ""}`,
    ].filter(Boolean);
    return el(
      "td",
      {},
      el("b", {}, show(line.y[i])),
      extras.length > 0 && el("small", {}, ` ${extras.join(" ")}`),
    );
  };
  const rows = owners.slice(0, full ? 2 * MOST_ROWS : MOST_ROWS).map((points) => {
    const { label, colour, superseded } = points[0].line;
    const name = el("th", {}, dot(`var(${colour})`), full && label, full && superseded && " (superseded)");
    const cells = styles.map((style) => cell(points.find(({ line }) => line.style === style)));
    return el("tr", {}, name, cells);
  });
  const scopes = styles.map((style) => el("td", {}, el("small", {}, distinction(spec.series, style))));
  const head = spec.series.length > 1 && el("tr", {}, el("th"), scopes);
  const more = owners.length > rows.length && el("p", {}, `and ${owners.length - rows.length} more`);
  return rows.length ? [el("table", {}, head, rows), more] : [];
}
