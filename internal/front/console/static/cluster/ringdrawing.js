// Draws a namespace's bundles around a circle: hash 0 is at the top, and hashes grow clockwise.

import { svg } from "../lib/dom.js";

/**
 * @typedef {object} Arc
 * @property {string} range
 * @property {string} colour
 * @property {number} load
 * @property {string} label
 */

const hashes = 2 ** 32;

/** Radii: the band of owners, then the bars of load, then the labels. */
const radius = { hole: 98, band: 120, bars: 124, fullBar: 176, labels: 190 };

/** Between two bundles, as a fraction of a turn. */
const gap = 0.003;

/**
 * @param {number} turn from 0 to 1
 * @param {number} r
 */
function point(turn, r) {
  const angle = 2 * Math.PI * turn;
  return `${(r * Math.sin(angle)).toFixed(2)} ${(-r * Math.cos(angle)).toFixed(2)}`;
}

/**
 * @param {string} range such as 0x00000000_0x40000000
 * @param {number} inner
 * @param {number} outer
 */
function sector(range, inner, outer) {
  const [low, high] = range.split("_").map((hash) => Number(hash) / hashes);
  const inset = Math.min(gap, (high - low) / 4) / 2;
  const [from, to] = [low + inset, high - inset];
  const large = to - from > 0.5 ? 1 : 0;
  return `M${point(from, outer)}A${outer} ${outer} 0 ${large} 1 ${point(to, outer)}L${point(to, inner)}A${inner} ${inner} 0 ${large} 0 ${point(from, inner)}Z`;
}

/**
 * The table beside it says and does the same for those who cannot see or point.
 * @param {Arc[]} arcs
 * @param {string[]} caption a headline and further lines, for the middle
 * @param {string} selected a range, or ""
 * @param {(range: string) => void} select
 */
export function drawRing(arcs, caption, selected, select) {
  const heaviest = Math.max(...arcs.map((arc) => arc.load));
  const bar = (/** @type {Arc} */ arc) => radius.bars + Math.max(1.5, ((radius.fullBar - radius.bars) * arc.load) / heaviest);
  return svg("svg", { class: "ring", viewBox: "-215 -204 430 408", role: "img", "aria-label": `The hash ring: ${caption.join(", ")}` },
    arcs.map((arc) =>
      svg("g", { key: arc.range, class: arc.range === selected ? "bundle selected" : "bundle", style: { color: arc.colour }, onclick: () => select(arc.range) },
        svg("title", null, arc.label),
        svg("path", { class: "track", d: sector(arc.range, radius.bars, radius.fullBar) }),
        svg("path", { class: "owner", d: sector(arc.range, radius.hole, radius.band) }),
        arc.load > 0 && svg("path", { class: "load", d: sector(arc.range, radius.bars, bar(arc)) }))),
    ["0x00", "0x40", "0x80", "0xc0"].map((label, i) => svg("text", { class: "hash", transform: `translate(${point(i / 4, radius.labels + (i % 2) * 6)})` }, label)),
    caption.map((line, i) => svg("text", { class: i === 0 ? "headline" : "caption", y: i * 20 - (caption.length - 1) * 10 - (i === 0 ? 3 : 0) }, line)));
}
