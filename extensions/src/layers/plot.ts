/** Small SVG charts, which take their colours from the style sheet. */

import { fill, h } from "../dom";

type Part = Node | string | false | null | undefined | Part[];

/** `s("path.line", { d }, ...children)`: an SVG element. */
export function s(selector: string, attributes: Record<string, string | number> = {}, ...children: Part[]): SVGElement {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...((children as unknown[]).flat(Infinity).filter(Boolean) as (Node | string)[]));
  return element;
}

export const polyline = (points: number[][]): string =>
  points.map(([x, y], i) => `${i ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}`).join("");

/** A measured value in two or three digits. */
export function figure(value: number | null | undefined): string {
  if (typeof value !== "number") return "";
  const large = Math.abs(value);
  if (large >= 1e5 || (large < 0.00995 && large > 0)) return value.toExponential(1).replace("+", "");
  return large >= 99.5 ? Math.round(value).toLocaleString("en") : String(Number(value.toPrecision(2)));
}

/** A count in three digits: 124M. */
export function amount(value: number, billion = "B"): string {
  let step = 0;
  for (; value >= 999.5 && step < 5; step++) value /= 1000;
  return `${Number(value.toPrecision(3))}${["", "k", "M", billion, "T", "P"][step]}`;
}

/** Bins are digits in base 36. */
export function histogram(bins: string, style: string): SVGElement {
  const bars = [...bins].map((digit, i) => {
    const height = parseInt(digit, 36);
    return height ? `M${i + 0.06} 35v${-Math.max(height, 1.5)}h0.88V35z` : "";
  });
  const attributes = { viewBox: `0 0 ${bins.length} 35`, preserveAspectRatio: "none", "aria-hidden": "true" };
  return s(`svg.histogram.${style}`, attributes, s("path", { d: bars.join("") }));
}

type Values = (number | null | undefined)[];

export interface Plot {
  /** One for each position. */
  labels: string[];
  /** Later lines are drawn on top, and the last is the one that the pointer reads. */
  lines: { values: Values; style: string }[];
  /** The area below these is shaded. */
  ceiling?: Values;
  flagged?: number[];
  selected?: number;
  onPick?(position: number): void;
}

const [LEFT, RIGHT, TOP, BOTTOM] = [38, 8, 6, 18];

/** Magnitudes over depth or over steps, on a scale of powers of ten. Zeros lie on a row of their own at the bottom. */
export class LogChart {
  readonly node: HTMLElement;
  private reading = h("span.reading.clip");
  private area = h("div.area");

  constructor(
    private title: string,
    style: string,
    height = 128,
  ) {
    this.node = h(`figure.chart.${style}`, h("figcaption", h("h4", title), this.reading), this.area);
    this.area.style.setProperty("--height", `${height}px`);
  }

  draw({ labels: names, lines, ceiling, flagged = [], selected = -1, onPick }: Plot): void {
    // The layers of a Sequential are named by numbers, which would read as a scale.
    const labels = names.map((name) => (/^[\d.]+$/.test(name) ? `layer ${name}` : name));
    const known = lines.flatMap((line) => line.values).filter((value) => typeof value === "number");
    this.node.hidden = !known.length;
    const height = this.area.clientHeight;
    const width = this.area.clientWidth;
    if (!known.length || !width) return;
    const powers = [...known, ...(ceiling ?? []).slice(0, 1)].filter((value) => value! > 0).map((v) => Math.log10(v!));
    const low = Math.floor(powers.reduce((a, b) => Math.min(a, b), powers[0] ?? -8));
    let high = Math.ceil(powers.reduce((a, b) => Math.max(a, b), low));
    if (high === low) high++;
    const floor = height - BOTTOM - (known.includes(0) ? 16 : 0);
    const x = (i: number) => LEFT + ((i + 0.5) * (width - LEFT - RIGHT)) / labels.length;
    const y = (value: number) =>
      value > 0
        ? Math.max(TOP, floor - ((Math.log10(value) - low) * (floor - TOP)) / (high - low))
        : height - BOTTOM - 2;
    const points = (values: Values) => values.flatMap((v, i) => (typeof v === "number" ? [[x(i), y(v), i]] : []));
    const every = Math.ceil((high - low) / Math.floor(height / 30));
    const ticks = Array.from({ length: high - low + 1 }, (_, i) => high - i).filter((power) => power % every === 0);
    const tick = (at: number, text: string) => [
      s("line.grid", { x1: LEFT, x2: width - RIGHT, y1: at, y2: at }),
      s("text", { x: LEFT - 5, y: at + 3.5, "text-anchor": "end" }, text),
    ];
    const main = points(lines.at(-1)!.values);
    const shaded = points(ceiling ?? []);
    const cursor = s("line.cursor", { y1: TOP, y2: height - BOTTOM });
    const read = (i: number) => {
      const value = lines.at(-1)!.values[i];
      cursor.style.display = i < 0 ? "none" : "";
      for (const end of ["x1", "x2"]) cursor.setAttribute(end, String(x(i)));
      fill(this.reading, typeof value === "number" && [h("code", `${labels[i]}: `), h("b", figure(value))]);
    };
    const room = Math.floor((width - LEFT) / 13);
    const end = (label: string) => (label.length > room ? `…${label.slice(1 - room)}` : label);
    const svg = s(
      "svg",
      { width, height, role: "img", "aria-label": this.title },
      shaded.length > 0 &&
        s("path.ceiling", { d: `${polyline([[LEFT, shaded[0][1]], ...shaded])}V${height - BOTTOM}H${LEFT}` }),
      ticks.map((power) =>
        tick(y(10 ** power), power >= -2 && power <= 3 ? String(10 ** power).slice(0, 4) : `1e${power}`),
      ),
      known.includes(0) && tick(y(0), "0"),
      cursor,
      lines.map(({ values, style }) => s(`path.line.${style}`, { d: polyline(points(values)) })),
      main.length < width / 7 && main.map(([cx, cy]) => s("circle.point", { cx, cy, r: 2.2 })),
      main.filter(([, , i]) => flagged.includes(i)).map(([cx, cy]) => s("circle.flag", { cx, cy, r: 4.5 })),
      s("text", { x: LEFT, y: height - 4 }, end(labels[0])),
      labels.length > 1 && s("text", { x: width - RIGHT, y: height - 4, "text-anchor": "end" }, end(labels.at(-1)!)),
    );
    const nearest = (event: MouseEvent) => {
      const at = event.clientX - svg.getBoundingClientRect().left;
      return main.reduce(
        (best, point) => (Math.abs(point[0] - at) < Math.abs(best[0] - at) ? point : best),
        main[0],
      )?.[2];
    };
    svg.addEventListener("pointermove", (event) => read(nearest(event) ?? -1));
    svg.addEventListener("pointerleave", () => read(selected));
    svg.addEventListener("click", (event) => main.length && onPick?.(nearest(event)));
    read(selected);
    fill(this.area, svg);
  }
}
