// Makes keys and values readable, and never anything but text.

import { h } from "../lib/dom.js";

/** @typedef {import("./types.js").Payload} Payload */

const bytesPerLine = 16;
const previewLength = 200;

/** Deeper JSON is indented no further, or a payload of brackets would grow with its square. */
const maxIndent = 24;

const jsonToken = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g;

/**
 * Lays JSON out without parsing its numbers, which would round the long ones.
 * Other text comes back as it is.
 * @param {string} text
 */
export function indentJSON(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newLine = (/** @type {number} */ change) => "\n" + "  ".repeat(Math.min((depth += change), maxIndent));
  return text.replace(jsonToken, (token) => {
    switch (token) {
      case "{": case "[": return token + newLine(1);
      case "}": case "]": return newLine(-1) + token;
      case ",": return token + newLine(0);
      case ":": return ": ";
      default: return token.trim();
    }
  });
}

/** @param {string} octets a character for each byte, as atob gives them */
const toHex = (octets) => Array.from(octets, (octet) => octet.charCodeAt(0).toString(16).padStart(2, "0")).join(" ");

/** @param {string} base64 */
export const hexOf = (base64) => toHex(atob(base64));

/** @param {string} base64 */
function hexDump(base64) {
  const octets = atob(base64);
  const lines = [];
  for (let offset = 0; offset < octets.length; offset += bytesPerLine) {
    const line = octets.slice(offset, offset + bytesPerLine);
    lines.push(`${offset.toString(16).padStart(6, "0")}  ${toHex(line).padEnd(3 * bytesPerLine)} ${line.replace(/[^ -~]/g, ".")}`);
  }
  return lines.join("\n");
}

/**
 * Turns what a user typed in hex into Base64.
 * @param {string} hex
 */
export function base64Of(hex) {
  const digits = hex.replace(/\s+/g, "");
  if (digits.length % 2 !== 0 || /[^0-9a-f]/i.test(digits)) throw new Error("Write each byte as two hex digits, as in 00 ff 1a.");
  return btoa(digits.replace(/../g, (pair) => String.fromCharCode(parseInt(pair, 16))));
}

/**
 * The start of a payload, for one line.
 * @param {Payload} payload
 */
export function preview({ encoding, text }) {
  const start = text.slice(0, previewLength); // A multiple of 4, so Base64 stays whole.
  return encoding === "base64" ? hexOf(start) : start;
}

/**
 * It can be focused, so that the keyboard can scroll it.
 * @param {string} label
 * @param {string} text
 * @param {string} [kind] a class
 */
export function textBlock(label, text, kind = "") {
  return h("pre", { class: `payload ${kind}`, tabindex: 0, role: "group", "aria-label": label }, text);
}

/**
 * @param {string} label
 * @param {Payload} payload
 */
export function payloadBlock(label, { encoding, text }) {
  if (encoding === "base64") return textBlock(label, hexDump(text), "hex");
  return textBlock(label, encoding === "json" ? indentJSON(text) : text);
}
