/** The one row of controls above the charts, and the legend of groups under it. */

import { dot, el, fill } from "../base/dom.js";
import { shorten } from "../base/format.js";
import { choice, scaleToggles, smoothing, toggle, xChoice } from "./controls.js";

/**
 * @param {import("./grid.js").Grid} grid
 * @returns {{element: HTMLElement, sync: () => void}}
 */
export function toolbar(grid) {
  const { view, poller } = grid;
  /** @type {import("./controls.js").Binding} */
  const binding = { get: () => view.state, set: (changes) => view.set(changes) };
  const filter = el("input.gw-input.gw-search", {
    type: "search",
    placeholder: "Filter charts (regex)",
    "aria-label": "Filter charts",
    oninput: () => view.set({ filter: filter.value }),
  });
  const group = choice(binding, "group", "Group", () => [
    ["", "None"],
    ["auto", "Repeats"],
    ["group", "Group name"],
    ...poller.keys.map((key) => /** @type {[string, string]} */ ([`config:${key}`, shorten(key, 60)])),
  ]);
  const band = choice(binding, "band", "Band", () => [
    ["range", "Min to max"],
    ["interval", "95% interval"],
  ]);
  const superseded = toggle(binding, "superseded", "Superseded", "Show the points that a resume replaced");
  const onclick = () => view.set({ zoom: null });
  const reset = el("button.gw-button.gw-accent", { type: "button", onclick }, "Reset zoom");
  const [smooth, x, scales] = [smoothing(binding), xChoice(binding, poller), scaleToggles(binding)];
  const legend = el("div.gw-legend");
  const row = el(
    "div.gw-toolbar-row",
    {},
    filter,
    smooth,
    x,
    group,
    el("div.gw-segments", {}, scales),
    superseded,
    reset,
  );

  function sync() {
    for (const item of [smooth, x, group, band, superseded, ...scales]) item.sync();
    if (filter.value !== view.state.filter) filter.value = view.state.filter;
    group.hidden = poller.runs.length < 2;
    superseded.hidden = grid.groups.length > 0 || !poller.runs.some((run) => run.resumes.length);
    reset.hidden = !view.state.zoom;
    const { groups } = grid;
    const entries = groups.map(({ name, label, runs, colour, note }) =>
      el(
        "span.gw-run",
        { title: `${name}\n${note}`.trim() },
        dot(`var(${colour})`),
        label,
        el("small", {}, ` n=${runs.length}`),
      ),
    );
    const unlike = groups.filter((each) => each.note);
    const more =
      unlike.length > 1
        ? ` ${unlike.length - 1} more of the groups ${unlike.length > 2 ? "are" : "is"} mixed too.`
        : "";
    fill(legend, entries, unlike.length > 0 && el("small", {}, unlike[0].note + more));
    below.hidden = !groups.length;
  }
  const below = el("div.gw-toolbar-row", {}, band, legend);
  return { element: el("div.gw-toolbar", {}, row, below), sync };
}
