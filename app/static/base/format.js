/** Numbers as people read them. */

/**
 * @param {number} value
 * @param {number} [digits] significant digits
 */
export function number(value, digits = 5) {
  if (Number.isNaN(value)) return "NaN";
  if (!Number.isFinite(value)) return value > 0 ? "∞" : "-∞";
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e9)) {
    return value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
  }
  if (size >= 10 ** digits || (Number.isInteger(value) && size >= 1000)) return count(value);
  return String(Number(value.toPrecision(digits)));
}

const GROUPED = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/** @param {number} value */
export function count(value) {
  return GROUPED.format(value);
}

/**
 * The multiple of a unit that suits values of about `size`.
 * @param {string} unit
 * @param {number} size
 * @returns {[number, string]} what to divide by, and the suffix
 */
export function scaleFor(unit, size) {
  /** @type {Record<string, [number, number, string][]>} */
  const multiples = {
    bytes: [
      [2 ** 30, 2 ** 30, " GiB"],
      [2 ** 20, 2 ** 20, " MiB"],
      [2 ** 10, 2 ** 10, " KiB"],
      [0, 1, " B"],
    ],
    share: [[0, 0.01, "%"]],
    s: [
      [10800, 3600, " h"],
      [300, 60, " min"],
      [1, 1, " s"],
      [1e-3, 1e-3, " ms"],
      [0, 1e-6, " µs"],
    ],
  };
  const found = Object.hasOwn(multiples, unit) && multiples[unit].find(([from]) => size >= from);
  if (found) return [found[1], found[2]];
  return [1, unit === "%" ? "%" : unit && ` ${unit}`];
}

/**
 * @param {number} value
 * @param {string} unit
 * @param {number} [digits]
 */
export function quantity(value, unit, digits = 4) {
  if (!Number.isFinite(value)) return number(value);
  const [divisor, suffix] = scaleFor(unit, Math.abs(value) || 1);
  return number(value / divisor, digits) + suffix;
}

/**
 * Local time, with as much of the date as a range of `span` seconds calls for.
 * @param {number} seconds since the epoch
 * @param {number} [span] leave out for the full date and time
 */
export function clock(seconds, span) {
  const date = new Date(seconds * 1000);
  const day = date.toLocaleDateString("en-US", { month: "short", day: "numeric" });
  const time = date.toTimeString().slice(0, 8);
  if (span === undefined) return `${day}, ${time}`;
  if (span > 5 * 86400) return day;
  if (span > 43200) return `${day} ${time.slice(0, 5)}`;
  return span > 300 ? time.slice(0, 5) : time;
}

/**
 * The name of the time zone that `clock` uses at that time, as app/pages/common/badges.py writes it.
 * @param {number} seconds since the epoch
 */
export function zone(seconds) {
  const ahead = -new Date(seconds * 1000).getTimezoneOffset() || 0;
  const [hours, minutes] = [Math.floor(Math.abs(ahead) / 60), Math.abs(ahead) % 60];
  return ahead ? `UTC${ahead > 0 ? "+" : "-"}${hours}${minutes ? `:${minutes}` : ""}` : "UTC";
}

/**
 * @param {string[]} names
 * @param {number} [most]
 */
export function listed(names, most = 3) {
  return (
    names.slice(0, most).join(", ") + (names.length > most ? ` and ${count(names.length - most)} more` : "")
  );
}

/**
 * @param {string} text
 * @param {number} length
 */
export function shorten(text, length) {
  const letters = [...text];
  if (letters.length <= length) return text;
  const head = Math.floor((length - 1) / 2);
  return `${letters.slice(0, head).join("")}…${letters.slice(head + 1 - length).join("")}`;
}

/**
 * What sets one series apart from the others on its chart: its scope, or else its last part.
 * @param {string[]} series
 * @param {number} index
 */
export function distinction(series, index) {
  const parts = series.map((name) => name.split("/"));
  return parts[index].at(parts.every(([scope]) => scope === parts[0][0]) ? -1 : 0) ?? "";
}

/**
 * Plotly reads HTML in names and labels.
 * @param {string} text
 */
export function literal(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}
