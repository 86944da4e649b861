/** Turns a chart's points into the lines to draw and the events to mark. */

import { combine, interpolate, SPARSE, smooth, xColumn } from "./curves.js";
import { finest } from "./points.js";

/**
 * @typedef {object} Line
 * @property {string} owner a run's id, or a group's label
 * @property {string} label
 * @property {string} colour a CSS variable
 * @property {number} style the index of its series in the chart
 * @property {Float64Array} x
 * @property {Float64Array} y as logged, or a group's mean
 * @property {Float64Array} [steps]
 * @property {Float64Array} [smoothed]
 * @property {{low: Float64Array, high: Float64Array, n: Float64Array}} [band]
 * @property {boolean} [superseded]
 */

/** @typedef {{x: number, kind: string, colour: string, text: string}} Mark */

const VALIDATION = /^(val|valid|validation|eval|test|train_eval)\//;

/**
 * @param {import("./feed.js").ChartSpec} spec
 * @param {import("./feed.js").Run[]} runs
 * @param {import("./points.js").Points} points
 * @param {import("./view.js").Settings & {superseded: boolean}} settings
 * @returns {Line[]}
 */
export function runLines(spec, runs, points, settings) {
  return runs.flatMap((run) =>
    spec.series.flatMap((name, style) => {
      const held = points.get(run.id, name);
      if (!held) return [];
      /** @param {import("./points.js").Columns} columns */
      const line = (columns) => ({
        owner: run.id,
        label: run.name,
        colour: run.colour,
        style,
        x: xColumn(columns, settings.x) ?? new Float64Array(),
        y: columns.values,
        steps: columns.steps,
      });
      const columns = finest(held);
      // A validation pass now and then is a result, however many there are of them.
      const passes =
        VALIDATION.test(name) && columns.steps[columns.steps.length - 1] - columns.steps[0] > 2 * held.total;
      const smoothable = settings.smooth > 0 && spec.noisy && held.total >= SPARSE && !passes;
      /** @type {Line[]} */
      const lines = [
        { ...line(columns), smoothed: smoothable ? smooth(columns, settings.smooth) : undefined },
      ];
      if (settings.superseded && held.superseded) lines.push({ ...line(held.superseded), superseded: true });
      return lines.filter(({ x }) => x.some((value) => !Number.isNaN(value)));
    }),
  );
}

/**
 * Runs with the same label form a group, which takes the colour of its first run.
 * @param {import("./feed.js").Run[]} runs
 * @param {(run: import("./feed.js").Run) => string} labelOf
 */
export function groupsOf(runs, labelOf) {
  return [...Map.groupBy(runs, labelOf)].map(([label, members]) => ({
    label,
    members,
    colour: members[0].colour,
  }));
}

/**
 * @param {Line[]} lines
 * @param {ReturnType<typeof groupsOf>} groups
 * @param {number[] | null} quantiles
 * @returns {Line[]}
 */
export function groupLines(lines, groups, quantiles) {
  return groups.flatMap(({ label, members, colour }) => {
    const own = lines.filter((line) => !line.superseded && members.some((run) => run.id === line.owner));
    return [...Map.groupBy(own, (line) => line.style)].map(([style, alike]) => {
      const curves = alike.map((line) => ({ x: line.x, y: line.smoothed ?? line.y }));
      const { x, mean, ...band } = combine(curves, quantiles);
      return { owner: label, label, colour, style, x, y: mean, band };
    });
  });
}

/**
 * Resumes and findings, placed on the x axis in use.
 * @param {Line[]} lines
 * @param {import("./feed.js").Feed} feed
 * @param {string} axis
 * @returns {Mark[]}
 */
export function marksFor(lines, feed, axis) {
  return feed.runs.flatMap((run) => {
    const line = lines.find((other) => other.owner === run.id);
    if (!line?.steps) return [];
    const { steps, x } = line;
    const findings = (feed.health[run.id]?.findings ?? []).filter((found) => found.severity !== "info");
    const events = [
      ...run.resumes.map((step) => ({ step, kind: "resume", text: "resumed" })),
      ...findings.map(({ step, title, severity }) => ({ step, kind: severity, text: title })),
    ];
    return events.flatMap(({ step, kind, text }) => {
      if (step === null) return [];
      const at = axis === "step" ? step : interpolate(steps, x, step);
      return [{ x: at, kind, colour: run.colour, text: `${run.name}: ${text} (step ${step})` }];
    });
  });
}
