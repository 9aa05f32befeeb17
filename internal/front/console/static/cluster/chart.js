// Draws figures against time.

import { h, svg } from "../lib/dom.js";
import { duration, time } from "../lib/format.js";
import { card } from "../lib/widgets.js";

/**
 * @template Sample
 * @typedef {{name: string, value: (sample: Sample) => number | undefined}} Series
 */

/** The plot is stretched to fit its card, so these are only the units of its coordinates. */
const width = 1000;
const height = 100;

const minute = 60_000;

/** Samples that are further apart, as when the tab was hidden, are not joined. */
const maxGap = 15_000;

/**
 * Returns a round number that is at least max, and has a round half.
 * @param {number} max
 * @param {number} step between two units, as 1024 is for bytes
 */
function ceiling(max, step) {
  if (max <= 0) return 2;
  const unit = step ** Math.max(0, Math.floor(Math.log(max) / Math.log(step)));
  const power = unit * 10 ** Math.floor(Math.log10(max / unit));
  const round = power * ([1, 2, 3, 4, 6, 8].find((digit) => digit * power >= max) ?? 10);
  return round >= 1000 * unit ? step * unit : round;
}

/**
 * Returns the stretches in which a series has values.
 * @template {{time: number}} Sample
 * @param {Sample[]} samples
 * @param {Series<Sample>} series
 */
function runsOf(samples, series) {
  /** @type {{time: number, value: number}[][]} */
  const runs = [];
  let last = -Infinity;
  for (const sample of samples) {
    const value = series.value(sample);
    if (value !== undefined && sample.time - last > maxGap) runs.push([]);
    if (value !== undefined) runs[runs.length - 1].push({ time: sample.time, value });
    last = value === undefined ? -Infinity : sample.time;
  }
  return runs;
}

/**
 * @template {{time: number}} Sample
 * @param {string} title
 * @param {Sample[]} samples oldest first, and at least one
 * @param {Series<Sample>[]} series
 * @param {(value: number) => string} format
 * @param {number} [step] between two of format's units
 */
export function chart(title, samples, series, format, step = 1000) {
  const latest = samples[samples.length - 1];
  const span = Math.max(1, Math.ceil((latest.time - samples[0].time) / minute)) * minute;
  const max = Math.max(0, ...series.flatMap((s) => samples.map((sample) => s.value(sample) ?? 0)));
  const top = ceiling(max, step);
  const x = (/** @type {number} */ at) => (width * (1 - (latest.time - at) / span)).toFixed(1);
  const y = (/** @type {number} */ value) => (height * (1 - value / top)).toFixed(1);
  const text = (/** @type {number | undefined} */ value) => (value === undefined ? "–" : format(value));
  const colour = (/** @type {number} */ i) => ({ color: `var(--series-${i})` });

  const lines = series.map((s, i) => svg("g", { style: colour(i) }, runsOf(samples, s).map((run) => {
    const points = run.map((point) => `${x(point.time)} ${y(point.value)}`);
    const line = "M" + points.join("L");
    return [
      svg("path", { class: "area", d: `${line}V${height}H${x(run[0].time)}Z` }),
      svg("path", { class: "line", d: line }),
      svg("path", { class: "line end", d: `M${points.at(-1)}h0` }), // A circle would be stretched with the plot.
    ];
  })));
  const readings = samples.map((sample) =>
    svg("path", { class: "reading", d: `M${x(sample.time)} 0V${height}`, key: sample.time },
      svg("title", null, [time(sample.time), ...series.map((s) => `${s.name}: ${text(s.value(sample))}`)].join("\n"))));
  const plot = svg("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", role: "img", "aria-label": `${title}: at most ${format(max)} in the last ${duration(span / 1000)}` },
    svg("path", { class: "grid", d: `M0 0H${width}M0 ${height / 2}H${width}M0 ${height}H${width}` }), lines, svg("g", null, readings));

  return card(title,
    h("div", { class: "chart" },
      h("div", { class: "values", "aria-hidden": "true" }, [format(top), format(top / 2), "0"].map((label) => h("span", null, label))),
      plot,
      h("div", { class: "times", "aria-hidden": "true" }, h("span", null, `${duration(span / 1000)} ago`), h("span", null, "now"))),
    { actions: series.map((s, i) => h("span", { class: "legend" }, h("i", { class: "swatch", style: colour(i) }), s.name, h("strong", null, text(s.value(latest))))) });
}
