/** Decides which charts are on the page, and under which heading. */

/** @typedef {import("./poller.js").ChartSpec} ChartSpec */
/** @typedef {{name: string, charts: ChartSpec[]}} Section */

/** No scope has a slash in its name, so this section is never mistaken for one. */
export const PINNED = "/Pinned";

/** A filter that leaves at most this many layers shows their curves as well as the heat map. */
const FEW_LAYERS = 12;

/**
 * Text is matched as it stands and as a pattern, since a pasted name such as `mAP50(B)` is both.
 * @param {string} filter
 * @returns {(name: string) => boolean}
 */
function matcher(filter) {
  const asText = (/** @type {string} */ name) => name.toLowerCase().includes(filter.trim().toLowerCase());
  try {
    const pattern = new RegExp(filter, "i");
    return (name) => asText(name) || pattern.test(name);
  } catch {
    return asText;
  }
}

/**
 * @param {ChartSpec} map
 * @param {string} name one of its series
 * @returns {ChartSpec}
 */
function layerChart(map, name) {
  return { ...map, kind: "line", key: name, title: name, series: [name], runs: [] };
}

/**
 * The chart that has `key`, or that shows the series of that name.
 * @param {ChartSpec[]} charts
 * @param {string} key
 */
function find(charts, key) {
  const chart =
    charts.find((other) => other.key === key) ?? charts.find((other) => other.series.includes(key));
  return chart?.kind === "heatmap" && chart.key !== key ? layerChart(chart, key) : chart;
}

/**
 * @param {ChartSpec[]} charts
 * @param {string[]} keys
 */
function chosenCharts(charts, keys) {
  const found = keys.flatMap((key) => find(charts, key) ?? []);
  return [...new Map(found.map((chart) => [chart.key, chart])).values()];
}

/**
 * Charts of these series and no others.
 * @param {ChartSpec[]} charts
 * @param {string[]} names
 * @param {string} [unit] in place of their own
 */
export function chartsOf(charts, names, unit) {
  return chosenCharts(charts, names).map((chart) => {
    const series = chart.series.filter((name) => names.includes(name));
    return { ...chart, series, unit: unit ?? chart.unit, title: series.length > 1 ? chart.title : series[0] };
  });
}

/**
 * @param {ChartSpec[]} charts
 * @param {{filter: string, pin: string[]}} view
 * @param {string[]} [only] the sections to keep
 * @returns {Section[]}
 */
export function sectionsFor(charts, { filter, pin }, only) {
  const matches = matcher(filter);
  const pinned = chosenCharts(charts, pin).filter((chart) => !only || only.includes(chart.section));
  const rest = charts
    .filter((chart) => !only || only.includes(chart.section))
    .flatMap((chart) => {
      const series = [chart.title, ...chart.aliases].some(matches)
        ? chart.series
        : chart.series.filter(matches);
      if (!series.length) return [];
      if (chart.kind === "line" || !filter) return [chart];
      const curves = series.length <= FEW_LAYERS ? series.map((name) => layerChart(chart, name)) : [];
      return series.length > 1 ? [{ ...chart, series }, ...curves] : curves;
    })
    .filter((chart) => !pinned.some((other) => other.key === chart.key));
  const sections = [...Map.groupBy(rest, (chart) => chart.section)].map(([name, own]) => ({
    name,
    charts: own,
  }));
  return pinned.length ? [{ name: PINNED, charts: pinned }, ...sections] : sections;
}
