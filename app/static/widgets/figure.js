/** A Plotly figure that stands alone. Python describes it, with CSS variables for its colours. */

import { navigate } from "../base/address.js";
import { el, fill } from "../base/dom.js";
import { baseAxis, baseLayout, CONFIG, loadPlotly } from "../base/plotly.js";
import { colour } from "../base/theme.js";

/** @param {string} value a variable, and perhaps an opacity after a slash */
function tinted(value) {
  const [variable, opacity = 1] = value.split("/");
  return colour(variable, Number(opacity));
}

/**
 * @param {any} value
 * @param {boolean} [isColour] whether it lies under a key that holds colours
 * @returns {any}
 */
function themed(value, isColour = false) {
  if (typeof value === "string") return isColour && value.startsWith("--gw-") ? tinted(value) : value;
  if (Array.isArray(value)) return value.map((item) => themed(item, isColour));
  if (value === null || typeof value !== "object") return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [key, themed(item, key.includes("color"))]),
  );
}

/**
 * A number that is wider than its cell would be misread, so all shrink to fit, and those that cannot go.
 * @param {any} trace
 * @param {number} width of the figure
 */
function withTextThatFits(trace, width) {
  if (!trace.texttemplate) return trace;
  const room = (width - 130) / trace.z[0].length - 3;
  const longest = Math.max(1, ...trace.text.flat().map((/** @type {string} */ text) => text.length));
  const size = Math.max(8, Math.min(trace.textfont.size, room / (0.52 * longest)));
  const fitted = (/** @type {string} */ text) => (0.52 * size * text.length <= room + 0.01 ? text : "…");
  const text = trace.text.map((/** @type {string[]} */ row) => row.map((own) => own && fitted(own)));
  return { ...trace, text, textfont: { ...trace.textfont, size } };
}

export class Figure {
  /** @param {HTMLElement} root */
  constructor(root) {
    this.heading = el("div.gw-card-title");
    this.plot = el("div");
    root.append(el("article.gw-card", {}, el("header", {}, this.heading), this.plot));
    this.sizes = new ResizeObserver(() => this.#draw());
    this.sizes.observe(root);
  }

  /** @param {{title: string, note: string, height: number, data: object[], layout: object}} props */
  update(props) {
    this.props = props;
    fill(
      this.heading,
      el("h3", { title: props.title }, props.title),
      el("span.gw-unit.gw-note", {}, props.note),
    );
    this.plot.style.height = `${props.height}px`;
    this.#draw();
  }

  async destroy() {
    this.sizes.disconnect();
    this.props = undefined;
    if (this.plot.on) (await loadPlotly()).purge(this.plot);
  }

  async #draw() {
    const Plotly = await loadPlotly();
    const width = this.plot.clientWidth;
    if (!this.props || !width) return;
    const own = themed(this.props.layout);
    /** @param {any} given */
    const axis = (given) => {
      const title = { standoff: 6, font: { size: 11.5 }, ...given?.title };
      return { ...baseAxis(), automargin: true, ...given, title };
    };
    const layout = {
      ...baseLayout(),
      margin: { l: 10, r: 16, t: 8, b: 10 },
      uirevision: this.props.title,
      ...own,
      xaxis: axis(own.xaxis),
      yaxis: axis(own.yaxis),
      width,
      height: this.props.height,
    };
    const fresh = !this.plot.on;
    const data = themed(this.props.data).map((/** @type {any} */ trace) => withTextThatFits(trace, width));
    const drawn = Plotly.react(this.plot, data, layout, {
      ...CONFIG,
      doubleClick: "reset",
    });
    if (fresh) {
      this.plot.on("plotly_click", (/** @type {any} */ { points: [point] }) => {
        if (point.data.meta?.links) navigate(point.data.meta.links[point.pointNumber]);
      });
    }
    await drawn;
  }
}
