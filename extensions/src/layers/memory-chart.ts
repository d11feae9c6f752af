/** Stacked areas of live bytes: through the steps that were kept in full, and from step to step. */

import { duration, fill, h, size } from "../dom";
import { polyline, s } from "./plot";

export interface Moment {
  stretch: number;
  index: number;
  step: number;
  /** From the start of its stretch. */
  ns: number;
  layer: number;
  phase: number;
  /** By use. */
  bytes: number[];
  total: number;
}

export interface Step {
  step: number;
  peak: number[];
  left: number;
}

export const USE_COLORS = ["var(--hue-0)", "var(--hue-4)", "var(--hue-3)", "var(--hue-1)", "var(--rest)"];
const PHASES = ["forward", "backward", "optimizer"];
/** What changes least lies lowest. */
const STACKING = [0, 2, 1, 3, 4];
const [LEFT, RIGHT, TOP, GAP] = [58, 4, 16, 14];

function scale(most: number, width: number, floor: number, lines: number) {
  const y = (bytes: number) => floor - (bytes * (floor - TOP)) / (most || 1);
  const power = 10 ** Math.floor(Math.log10((most || 1) / lines));
  const every = Math.max(power * [1, 2, 5, 10].find((n) => n * power * lines >= most)!, 1);
  const grid = Array.from({ length: Math.floor(most / every) + 1 }, (_, i) => [
    s("line.grid", { x1: LEFT, x2: width - RIGHT, y1: y(i * every), y2: y(i * every) }),
    s("text", { x: LEFT - 6, y: y(i * every) + 3.5, "text-anchor": "end" }, size(i * every).replace(/\.0+ /, " ")),
  ]);
  return { y, grid };
}

/** Each sample holds until the next one's `x`. */
function stacked(samples: { x: number; bytes: number[] }[], end: number, y: (bytes: number) => number): SVGElement[] {
  const edge = (uses: number[]) =>
    samples.flatMap(({ x, bytes }, i) => {
      const level = y(uses.reduce((sum, use) => sum + bytes[use], 0));
      return [
        [x, level],
        [samples[i + 1]?.x ?? end, level],
      ];
    });
  return STACKING.map((use, i) => {
    const outline = [...edge(STACKING.slice(0, i + 1)), ...edge(STACKING.slice(0, i)).reverse()];
    return s("path.stack", { d: polyline(outline), style: `fill:${USE_COLORS[use]}` });
  });
}

export class MemoryChart {
  readonly node: HTMLElement;
  private places = new Map<Moment, number>();
  private marker = s("line.marker");
  private cursor = s("line.cursor");
  private marked?: Moment;

  constructor(
    private moments: Moment[],
    private peak: Moment,
    private onPick: (moment: Moment) => void,
    onHover: (moment?: Moment) => void,
  ) {
    const hover = (moment?: Moment) => {
      this.place(this.cursor, moment);
      onHover(moment);
    };
    this.node = h("div.chart.over-time", {
      role: "slider",
      tabindex: 0,
      "aria-label": "Memory over time",
      "aria-valuemax": moments.length - 1,
      onpointermove: (event: PointerEvent) => hover(this.at(event)),
      onpointerleave: () => hover(),
      onclick: (event: MouseEvent) => onPick(this.at(event)),
      onkeydown: (event: KeyboardEvent) => this.key(event),
    });
  }

  mark(moment: Moment): void {
    this.place(this.marker, (this.marked = moment));
    this.node.setAttribute("aria-valuenow", String(this.moments.indexOf(moment)));
    this.node.setAttribute("aria-valuetext", size(moment.total));
  }

  draw(): void {
    const [width, height, floor] = [this.node.clientWidth, 212, 176];
    const stretches: Moment[][] = [];
    for (const moment of this.moments) (stretches[moment.stretch] ??= []).push(moment);
    const skips = stretches.map((moments, i) => i > 0 && moments[0].step > stretches[i - 1][0].step + 1);
    const lengths = stretches.map((moments) => moments.at(-1)!.ns * 1.01 + 1);
    const perNs = (width - LEFT - RIGHT - GAP * skips.filter(Boolean).length) / lengths.reduce((a, b) => a + b);
    const { y, grid } = scale(this.peak.total, width, floor, 4);
    let end = LEFT;
    const parts = stretches.map((moments, i) => {
      const start = end + (skips[i] ? GAP : 0);
      end = start + lengths[i] * perNs;
      const samples = moments.map((moment) => ({ ...moment, x: start + moment.ns * perNs }));
      moments.forEach((moment, j) => this.places.set(moment, samples[j].x));
      const turns = samples.filter((sample, j) => sample.phase !== samples[j - 1]?.phase);
      const phases = turns.map(({ x, phase }, j) => {
        const length = (turns[j + 1]?.x ?? end) - x;
        return [
          s(
            `rect.phase.${PHASES[phase]}`,
            { x, y: floor + 3, width: length, height: 14 },
            s("title", {}, PHASES[phase]),
          ),
          length > 58 && s("text", { x: x + 4, y: floor + 13.5 }, PHASES[phase]),
        ];
      });
      const label = [
        stretches.length > 1 && `step ${moments[0].step}`,
        end - start > 110 && duration(moments.at(-1)!.ns),
      ];
      return [
        stacked(samples, end, y),
        phases,
        skips[i] && s("text", { x: start - GAP / 2, y: floor - 4, "text-anchor": "middle" }, "…"),
        end - start > 44 && s("text", { x: start + 1, y: height - 5 }, label.filter(Boolean).join(" · ")),
      ];
    });
    const at = this.places.get(this.peak)!;
    const anchor = at > width - 60 ? "end" : at < LEFT + 50 ? "start" : "middle";
    const label = s("text.peak", { x: at, y: TOP - 6, "text-anchor": anchor }, `peak ${size(this.peak.total)}`);
    for (const line of [this.marker, this.cursor])
      Object.entries({ y1: TOP - 3, y2: floor + 17 }).forEach(([name, value]) =>
        line.setAttribute(name, String(value)),
      );
    this.place(this.cursor);
    fill(this.node, s("svg", { width, height }, grid, parts, label, this.cursor, this.marker));
  }

  private place(line: SVGElement, moment?: Moment): void {
    line.style.display = moment ? "" : "none";
    for (const end of ["x1", "x2"]) line.setAttribute(end, String(this.places.get(moment!) ?? 0));
  }

  /** Several moments may share a pixel, and the fullest is the one that shows. */
  private at(event: MouseEvent): Moment {
    const x = event.clientX - this.node.getBoundingClientRect().left;
    const near = this.moments.filter((moment) => Math.abs(this.places.get(moment)! - x) <= 1.5);
    if (near.length) return near.reduce((best, moment) => (moment.total > best.total ? moment : best));
    return this.moments.filter((moment) => this.places.get(moment)! <= x).at(-1) ?? this.moments[0];
  }

  private key(event: KeyboardEvent): void {
    const stride = event.shiftKey ? 20 : 1;
    const by = { ArrowRight: stride, ArrowLeft: -stride, Home: -Infinity, End: Infinity }[event.key];
    if (!by) return;
    event.preventDefault();
    this.onPick(this.moments[Math.max(0, Math.min(this.moments.length - 1, this.moments.indexOf(this.marked!) + by))]);
  }
}

export function stepsChart(steps: Step[], width: number): SVGElement {
  const [height, floor] = [96, 80];
  const total = (step: Step) => step.peak.reduce((a, b) => a + b);
  const { y, grid } = scale(Math.max(...steps.map(total)), width, floor, 2);
  const each = (width - LEFT - RIGHT) / steps.length;
  const samples = steps.map((step, i) => ({ x: LEFT + i * each, bytes: step.peak }));
  const hints = steps.map((step, i) => {
    const text = `step ${step.step}: peak ${size(total(step))}, leaving ${size(step.left)}`;
    return s("rect.step", { x: samples[i].x, y: TOP, width: each, height: floor - TOP }, s("title", {}, text));
  });
  return s(
    "svg",
    { width, height, role: "img", "aria-label": "Memory over steps" },
    grid,
    stacked(samples, width - RIGHT, y),
    hints,
    s("path.left", { d: polyline(steps.map((step, i) => [samples[i].x + each / 2, y(step.left)])) }),
    s("text", { x: LEFT, y: height - 3 }, `step ${steps[0].step}`),
    s("text", { x: width - RIGHT, y: height - 3, "text-anchor": "end" }, `step ${steps.at(-1)!.step}`),
  );
}
