// Makes elements, and brings those on the screen up to date. A string is always text.

/** @typedef {Node | string | number | null | undefined | false | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {string | number | boolean | null | undefined | Record<string, string> | ((event: any) => unknown)} Prop */
/** @typedef {Record<string, Prop>} Props */

/** @type {WeakMap<Node, Props>} */
const propsOf = new WeakMap();

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Props | null} [props] attributes, on* handlers, style, value, checked, and the key by which patch knows it
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, props, ...children) {
  return fill(document.createElement(tag), props ?? {}, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Props | null} [props]
 * @param {...Child} children
 * @returns {SVGElementTagNameMap[Tag]}
 */
export function svg(tag, props, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), props ?? {}, children);
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {Props} props
 * @param {Children} children
 */
function fill(element, props, children) {
  for (const node of toNodes(children)) element.append(node); // First, since a select's value names an option.
  setProps(element, props);
  return element;
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function toNodes(child) {
  if (Array.isArray(child)) return child.flatMap(toNodes);
  if (child === null || child === undefined || child === false || child === "") return [];
  return [child instanceof Node ? child : document.createTextNode(String(child))];
}

/**
 * Touches only what differs from the last call, so what the user typed or opened stays.
 * @param {HTMLElement | SVGElement} element
 * @param {Props} props
 */
function setProps(element, props) {
  const before = propsOf.get(element) ?? {};
  propsOf.set(element, props);
  for (const name of Object.keys({ ...before, ...props })) {
    const value = props[name];
    if (value === before[name] || name === "key") continue;
    if (name.startsWith("on") || name === "checked") {
      Reflect.set(element, name, value ?? null);
    } else if (name === "value") {
      Reflect.set(element, name, value ?? "");
    } else if (name === "style") {
      element.removeAttribute("style");
      for (const [property, setting] of Object.entries(value ?? {})) {
        element.style.setProperty(property.replace(/[A-Z]/g, (capital) => "-" + capital.toLowerCase()), setting);
      }
    } else if (value === false || value === null || value === undefined) {
      element.removeAttribute(name);
    } else {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
}

/**
 * Makes parent's content look like children. Elements that are there already stay,
 * and with them the focus, the selection and what is scrolled.
 * @param {HTMLElement | SVGElement} parent
 * @param {...Child} children
 */
export function patch(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, toNodes(children));
  if (focused === document.activeElement || !(focused instanceof HTMLElement || focused instanceof SVGElement)) return;
  // Moving or removing an element would send the keyboard back to the top of the page.
  if (!focused.isConnected && !parent.hasAttribute("tabindex")) parent.tabIndex = -1;
  (focused.isConnected ? focused : parent).focus({ preventScroll: true });
}

/**
 * @param {Node} parent
 * @param {Node[]} wanted
 */
function patchChildren(parent, wanted) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    const alike = spare.get(identity(node));
    if (alike) alike.push(node);
    else spare.set(identity(node), [node]);
  }
  const nodes = wanted.map((node) => {
    const old = spare.get(identity(node))?.pop();
    if (old && old !== node) update(old, node);
    return old ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node} node */
function identity(node) {
  return `${node.nodeName} ${propsOf.get(node)?.key ?? ""}`;
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (old instanceof HTMLElement || old instanceof SVGElement) {
    patchChildren(old, [...fresh.childNodes]);
    setProps(old, propsOf.get(fresh) ?? {});
  } else if (old.nodeValue !== fresh.nodeValue) {
    old.nodeValue = fresh.nodeValue;
  }
}
