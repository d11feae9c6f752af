/** Building elements. Strings only ever become text nodes. */

export type Child = Node | string | number | null | undefined | false | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: never) => void)>;

/** `h("div.row.wide", { title, onclick }, ...children)`; the attributes may be left out. */
export function h(selector: string, first?: Attributes | Child, ...rest: Child[]): HTMLElement {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  if (first && typeof first === "object" && !(first instanceof Node) && !Array.isArray(first)) {
    for (const [name, value] of Object.entries(first)) {
      if (typeof value === "function") element.addEventListener(name.slice(2), value as EventListener);
      else if (value !== null && value !== undefined) element.setAttribute(name, String(value));
    }
  } else rest.unshift(first);
  return fill(element, rest);
}

/** Replace an element's children. */
export function fill(element: HTMLElement, ...children: Child[]): HTMLElement {
  const flat = (children as unknown[]).flat(Infinity).filter((child) => child || child === 0);
  element.replaceChildren(...flat.map((child) => (child instanceof Node ? child : String(child))));
  return element;
}

/** Plain keys are ours: in a notebook, "x" would cut the cell. Saving and running still get through. */
export function keepKeys(element: HTMLElement): void {
  element.addEventListener("keydown", (event) => {
    const passes =
      event.ctrlKey || event.metaKey || event.key === "Escape" || (event.shiftKey && event.key === "Enter");
    if (!passes) event.stopPropagation();
  });
}

/** A sentence in which backticks mark code. */
export function prose(text: string): Child[] {
  return text.split("`").map((part, i) => (i % 2 ? h("code", part) : part));
}

function scaled(value: number, units: string[]): string {
  let step = 0;
  for (; Math.abs(value) >= 999.5 && step < units.length - 1; step++) value /= 1000;
  const digits = step === 0 || Math.abs(value) >= 99.95 ? 0 : Math.abs(value) >= 9.995 ? 1 : 2;
  return `${value.toFixed(digits)} ${units[step]}`;
}

export const duration = (ns: number): string => scaled(ns, ["ns", "µs", "ms", "s"]);
export const size = (bytes: number): string => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);
export const percent = (part: number, whole: number): string =>
  part > 0 && part < whole / 200 ? "<1%" : `${Math.round((100 * part) / (whole || 1))}%`;
export const count = (n: number, noun: string): string => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** The nth of eight colours that read on light and dark themes. */
export const hue = (n: number): string => `var(--hue-${Math.abs(Math.trunc(n)) % 8})`;

/** A small label, tinted with a CSS colour. */
export function chip(text: Child, color = "var(--muted)", title?: string): HTMLElement {
  const element = h("span.chip", { title }, text);
  element.style.setProperty("--tint", color);
  return element;
}

/** A bar filled to `fraction`. */
export function meter(fraction: number, color = "var(--accent)"): HTMLElement {
  const bar = h("i");
  bar.style.width = `${Math.min(100, 100 * fraction || 0)}%`;
  bar.style.background = color;
  return h("span.meter", { "aria-hidden": true }, bar);
}

/** A titled block of detail, or nothing if it is empty. */
export function section(title: string, ...children: Child[]): HTMLElement | null {
  const body = h("div", children);
  return body.hasChildNodes() ? h("section", h("h4", title), body) : null;
}

const TOKENS =
  /(#.*)|("[^"\n]*"|'[^'\n]*')|\b(\d[\w.]*)|\b(and|as|class|def|elif|else|for|from|if|import|in|is|lambda|not|or|return|while|with|None|True|False)\b/g;

/** Python source, lightly highlighted. */
export function python(source: string): Child[] {
  const parts: Child[] = [];
  let end = 0;
  for (const match of source.matchAll(TOKENS)) {
    const kind = match[1] ? "comment" : match[2] ? "string" : match[3] ? "number" : "keyword";
    parts.push(source.slice(end, match.index), h(`span.${kind}`, match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, source.slice(end)];
}
