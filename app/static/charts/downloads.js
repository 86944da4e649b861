/** A chart as a picture, and every point behind it as CSV. */

import { el } from "../base/dom.js";
import { literal, shorten } from "../base/format.js";
import { loadPlotly } from "../base/plotly.js";
import { post, save } from "../base/server.js";
import { colour } from "../base/theme.js";

/** @typedef {import("./card.js").Card} Card */

/** @param {Card} card */
function fileName(card) {
  const whose = card.spec.kind === "heatmap" ? card.runs.map((run) => run.label) : [];
  return shorten([card.spec.title, ...whose].join("-").replace(/[^\p{L}\p{N}._-]+/gu, "_"), 60);
}

/** @param {Card} card */
async function savePoints(card) {
  const runs = card.runs.map((run) => run.id);
  const response = await post("points", { runs, names: card.spec.series });
  const href = URL.createObjectURL(await response.blob());
  save(href, `${fileName(card)}.csv`);
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * On screen the title and the legend are outside the plot. A picture needs its own.
 * @param {Card} card
 * @param {"svg" | "png"} format
 */
async function savePicture(card, format) {
  const Plotly = await loadPlotly();
  const { data, layout } = card.plot;
  const background = colour("--gw-card");
  // Plotly would make a legend that is taller than the picture scroll.
  const entries = data.filter((/** @type {any} */ trace) => trace.showlegend).length;
  const height = Math.max(520, 120 + 21 * entries);
  const framed = {
    ...layout,
    font: { ...layout.font, family: "sans-serif", size: 12 },
    title: {
      text: literal(shorten(card.caption, 150)),
      x: 0.01,
      font: { size: 14, color: colour("--gw-text") },
    },
    margin: { l: layout.margin.l + 30, r: 30, t: 50, b: 50 },
    legend: { maxheight: 1 },
    paper_bgcolor: background,
    plot_bgcolor: background,
    showlegend: card.spec.kind === "line",
  };
  const options = { format, width: 1100, height, scale: format === "png" ? 2 : 1 };
  save(await Plotly.toImage({ data, layout: framed }, options), `${fileName(card)}.${format}`);
}

/** @param {Card} card */
export function downloads(card) {
  const failure = el("p.gw-error", { role: "alert" });
  /** @type {(label: string, title: string, action: () => Promise<void>) => HTMLElement} */
  const button = (label, title, action) => {
    const onclick = () => action().catch((error) => failure.replaceChildren(error.message));
    return el("button.gw-button", { type: "button", title, onclick }, label);
  };
  const buttons = [
    button("CSV", "Every point, not only those drawn", () => savePoints(card)),
    button("SVG", "The chart as it is shown", () => savePicture(card, "svg")),
    button("PNG", "The chart as it is shown", () => savePicture(card, "png")),
  ];
  return el("div.gw-downloads", {}, el("div.gw-field", {}, el("span", {}, "Download"), buttons), failure);
}
