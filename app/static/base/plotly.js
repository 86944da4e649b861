/** The Plotly bundle of the installed Python package, and what every figure shares. */

import { el } from "./dom.js";
import { colour } from "./theme.js";

const SOURCE = new URL("../plotly.min.js", import.meta.url).href;

/** @type {Promise<any> | undefined} */
let loading;

/** Resolves to our own reference: another bundle may replace `window.Plotly` later. */
export function loadPlotly() {
  loading ??= new Promise((resolve, reject) => {
    const finish = () => resolve(/** @type {any} */ (window).Plotly);
    // A page that opens with charts has the script in its head. One that fails to load removes itself.
    const early = document.getElementById("gw-plotly");
    if (early && "Plotly" in window) return finish();
    const script = early ?? document.head.appendChild(el("script", { src: SOURCE }));
    script.addEventListener("load", finish);
    script.addEventListener("error", () => {
      loading = undefined;
      reject(new Error("Plotly could not be loaded."));
    });
  });
  return loading;
}

export const CONFIG = { displayModeBar: false, showSendToCloud: false, showTips: false, doubleClick: false };

export function baseLayout() {
  const font = { family: '"Source Sans", sans-serif', size: 11.5, color: colour("--gw-muted") };
  return {
    font,
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    hoverlabel: {
      bgcolor: colour("--gw-card"),
      bordercolor: colour("--gw-border"),
      font: { ...font, size: 12.5, color: colour("--gw-text") },
    },
  };
}

export function baseAxis() {
  return {
    gridcolor: colour("--gw-grid"),
    linecolor: colour("--gw-border"),
    zeroline: false,
    ticks: "",
    ticklabelstandoff: 4,
  };
}
