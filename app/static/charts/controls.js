/** The controls for chart settings. The toolbar binds them to all charts, and a chart's menu to itself. */

import { el, setOptions } from "../base/dom.js";
import { shorten } from "../base/format.js";

/** @typedef {{get: () => any, set: (changes: any) => void}} Binding */
/** @typedef {HTMLElement & {sync: () => void}} Control */

const WEIGHTS = [0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.97, 0.99, 0.995, 0.999];
const SAMPLES = "time/samples_seen";

/**
 * @param {HTMLElement} element
 * @param {() => void} sync shows the current value
 * @returns {Control}
 */
function control(element, sync) {
  sync();
  return Object.assign(element, { sync });
}

/**
 * @param {Binding} binding
 * @param {string} key
 * @param {string} label
 * @param {string} title
 */
export function toggle({ get, set }, key, label, title) {
  const onclick = () => set({ [key]: !get()[key] });
  const button = el("button.gw-button", { type: "button", title, onclick }, label);
  return control(button, () => button.setAttribute("aria-pressed", String(get()[key])));
}

/**
 * @param {Binding} binding
 * @param {string} key
 * @param {string} label
 * @param {() => [string, string][]} options
 */
export function choice({ get, set }, key, label, options) {
  const select = el("select.gw-select", {
    "aria-label": label,
    onchange: () => set({ [key]: select.value }),
  });
  const field = el("label.gw-field", {}, el("span", {}, label), select);
  return control(field, () => {
    const all = options();
    setOptions(select, all, all.some(([value]) => value === get()[key]) ? get()[key] : all[0][0]);
  });
}

/** @param {Binding} binding */
export function smoothing({ get, set }) {
  const oninput = () => set({ smooth: WEIGHTS[slider.valueAsNumber] });
  const slider = el("input", {
    type: "range",
    min: 0,
    max: WEIGHTS.length - 1,
    "aria-label": "Smoothing",
    oninput,
  });
  const value = el("output");
  return control(el("label.gw-field", {}, el("span", {}, "Smooth"), slider, value), () => {
    slider.value = WEIGHTS.findLastIndex((weight) => weight <= get().smooth);
    value.textContent = get().smooth || "off";
  });
}

/**
 * @param {Binding} binding
 * @param {import("./poller.js").Poller} poller
 */
export function xChoice(binding, poller) {
  return choice(binding, "x", "X axis", () => {
    const names = poller.charts.filter((chart) => chart.kind === "line").flatMap((chart) => chart.series);
    const current = binding.get().x;
    const others = new Set(names);
    if (current.startsWith("series:")) others.add(current.slice("series:".length));
    others.delete(SAMPLES);
    return /** @type {[string, string][]} */ ([
      ["step", "Step"],
      ["elapsed", "Elapsed time"],
      ["wall", "Wall time"],
      [`series:${SAMPLES}`, "Samples seen"],
      ...[...others].map((name) => [`series:${name}`, shorten(name, 50)]),
    ]);
  });
}

/** @param {Binding} binding */
export function scaleToggles(binding) {
  return [
    toggle(binding, "xlog", "Log x", "Logarithmic x axis"),
    toggle(binding, "ylog", "Log y", "Logarithmic y axis"),
    toggle(binding, "outliers", "Outliers", "Make room on the y axis for outliers"),
  ];
}

/**
 * @param {Binding} binding
 * @param {"ymin" | "ymax"} key
 * @param {string} label
 */
function limit({ get, set }, key, label) {
  const onchange = () => set({ [key]: input.value === "" ? undefined : input.valueAsNumber });
  const input = el("input.gw-input", {
    type: "number",
    step: "any",
    placeholder: "auto",
    "aria-label": label,
    onchange,
  });
  return control(input, () => {
    input.value = get()[key] ?? "";
  });
}

/**
 * @param {import("./grid.js").Grid} grid
 * @param {string} chart
 */
export function chartControls({ view, poller }, chart) {
  /** @type {Binding} */
  const binding = {
    get: () => view.settings(chart),
    set: (changes) => {
      view.override(chart, changes);
      for (const item of [...fields, ...toggles, ...limits]) item.sync();
    },
  };
  const fields = [xChoice(binding, poller), smoothing(binding)];
  const toggles = scaleToggles(binding);
  const limits = [limit(binding, "ymin", "Lowest y"), limit(binding, "ymax", "Highest y")];
  const reset = el("button.gw-text-button", { type: "button", onclick: () => binding.set(null) }, "Reset");
  return [
    el("h4", {}, "This chart only", reset),
    ...fields,
    el("div.gw-field", {}, el("span", {}, "Scale"), toggles),
    el("div.gw-field", {}, el("span", {}, "Y range"), limits),
  ];
}
