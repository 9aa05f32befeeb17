// Figures and times as text.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/**
 * @param {number} n
 * @param {number} step
 * @param {string[]} units
 */
function scaled(n, step, units) {
  let unit = 0;
  for (; Math.abs(n) >= 999.5 && unit < units.length - 1; unit++) n /= step;
  return short.format(Math.round(n * 100) / 100) + units[unit];
}

/** @param {number} n */
export const count = (n) => whole.format(n);

/** @param {number} n */
export const compact = (n) => scaled(n, 1000, ["", "k", "M", "G", "T"]);

/** @param {number} n */
export const bytes = (n) => scaled(n, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);

/** @param {number} perSecond */
export const rate = (perSecond) => compact(perSecond) + "/s";

/** @param {number} ms */
export const millis = (ms) => scaled(ms, 1000, [" ms", " s"]);

/** @param {number} fraction */
export const percent = (fraction) => whole.format(fraction * 100) + "%";

/**
 * @param {number} n
 * @param {string} one
 * @param {string} [many]
 */
export const plural = (n, one, many = one + "s") => `${count(n)} ${n === 1 ? one : many}`;

/**
 * Gives the two largest units, as in "3 h 20 min".
 * @param {number} seconds
 */
export function duration(seconds) {
  const s = Math.max(0, Math.round(seconds));
  const amounts = [Math.floor(s / 86400), Math.floor(s / 3600) % 24, Math.floor(s / 60) % 60, s % 60];
  const first = amounts.findIndex((amount) => amount > 0);
  if (first < 0) return "0 s";
  return ["d", "h", "min", "s"].flatMap((unit, i) => (i <= first + 1 && amounts[i] > 0 ? `${amounts[i]} ${unit}` : [])).join(" ");
}

/**
 * Gives the local time, as in "2030-01-31 12:00:00".
 * @param {number | string} when milliseconds since 1970, or RFC 3339
 */
export function time(when) {
  const date = new Date(when);
  if (Number.isNaN(date.getTime())) return String(when);
  const two = (/** @type {number} */ n) => String(n).padStart(2, "0");
  return `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())} ` +
    [date.getHours(), date.getMinutes(), date.getSeconds()].map(two).join(":");
}

/** @param {number | string} when */
export function ago(when) {
  const seconds = (Date.now() - new Date(when).getTime()) / 1000;
  return seconds < 1 ? "just now" : duration(seconds) + " ago";
}
