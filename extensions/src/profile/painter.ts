/** Drawing the flame, the minimap and the memory track on their canvases. */

import { duration, size } from "../dom";
import { Context } from "../model";
import { Bars, ROW_HEIGHT, Row, firstAbove } from "./bars";
import { TINTS } from "./split";

export const AXIS_HEIGHT = 20;

export interface Mark {
  time: number;
  name: string;
  trigger: boolean;
}

export interface Memory {
  time: Float64Array;
  total: Float32Array;
  peak: number;
}

/** What is in view, and what stands out. */
export interface Scene {
  left: number;
  right: number;
  scroll: number;
  selected: number;
  /** By label: whether it matches the search. */
  wanted?: boolean[];
}

/** A canvas's context, cleared and scaled to CSS pixels, with its width and height. */
function prepare(canvas: HTMLCanvasElement): [CanvasRenderingContext2D, number, number] {
  const { clientWidth: width, clientHeight: height } = canvas;
  const [w, h] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
  if (canvas.width !== w || canvas.height !== h) Object.assign(canvas, { width: w, height: h });
  const pen = canvas.getContext("2d")!;
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, width, height);
  pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";
  return [pen, width, height];
}

export class Painter {
  private ink: Record<string, string> = {};
  private solid: string[] = [];
  private pale: string[] = [];
  private overview?: ImageData;

  constructor(
    private bars: Bars,
    private marks: Mark[],
  ) {}

  /** Take up the theme's colours, and forget what was drawn with the old ones. */
  restyle(context: Context): void {
    const mix = (percent: number) =>
      TINTS.map((tint) => context.color(`color-mix(in srgb, ${tint} ${percent}%, var(--bg))`));
    this.solid = [...mix(52).slice(0, -1), mix(85).at(-1)!];
    this.pale = mix(32);
    for (const name of ["fg", "bg", "muted", "line", "panel", "accent", "error", "hue-5"])
      this.ink[name] = context.color(`var(--${name})`);
    this.overview = undefined;
  }

  flame(canvas: HTMLCanvasElement, scene: Scene): void {
    const [pen, width, height] = prepare(canvas);
    const { bars, ink } = this;
    const top = AXIS_HEIGHT - scene.scroll;
    const ticks = this.ticks(scene, width);
    pen.fillStyle = ink.panel;
    for (const [x] of ticks) pen.fillRect(x, 0, 1, height);
    for (const lane of bars.titled ? bars.lanes : []) {
      pen.fillStyle = ink.line;
      pen.fillRect(0, top + lane.y, width, 1);
      pen.fillStyle = ink.muted;
      const folded = lane.rows.length - lane.depth;
      pen.fillText(folded ? `▸ ${lane.name}  ·  ${folded} more below` : `▾ ${lane.name}`, 6, top + lane.y + 11);
    }
    for (const row of bars.rows) {
      if (top + row.y > 0 && top + row.y < height) this.row(pen, scene, width, top + row.y, row);
    }
    const toX = (time: number) => ((time - scene.left) * width) / (scene.right - scene.left);
    if (scene.selected >= 0 && bars.rows.includes(bars.rowOf(scene.selected))) {
      const x = Math.max(toX(bars.start[scene.selected]), -2);
      const end = Math.min(toX(bars.start[scene.selected] + bars.length[scene.selected]), width + 2);
      pen.strokeStyle = ink.fg;
      pen.lineWidth = 1.5;
      if (end >= x) pen.strokeRect(x, top + bars.rowOf(scene.selected).y, Math.max(end - x - 0.5, 1), ROW_HEIGHT - 1);
    }
    pen.fillStyle = ink.bg;
    pen.fillRect(0, 0, width, AXIS_HEIGHT - 1);
    for (const [x, text] of ticks) {
      pen.fillStyle = ink.line;
      pen.fillRect(x, 4, 1, AXIS_HEIGHT - 6);
      pen.fillStyle = ink.muted;
      if (x < width - 50) pen.fillText(text, x + 5, 10);
    }
    let free = -Infinity;
    for (const mark of this.marks) free = this.mark(pen, mark, toX(mark.time), free, width, height);
  }

  private row(pen: CanvasRenderingContext2D, scene: Scene, width: number, y: number, row: Row): void {
    const { bars, ink } = this;
    // Slivers of one colour are drawn as one run, since each call of the canvas costs more than its pixels.
    let run = { from: 0, to: 0, fill: "" };
    const flush = () => {
      pen.fillStyle = run.fill;
      pen.fillRect(run.from, y, run.to - run.from, ROW_HEIGHT - 1);
    };
    bars.visit(row, scene.left, scene.right, width, (bar, x, w) => {
      const [name, , , , tint] = bars.labels[bars.label[bar]];
      const merged = bars.event[bar] < 0;
      const dimmed = scene.wanted && !scene.wanted[bars.label[bar]];
      const fill = dimmed ? ink.line : (merged ? this.pale : this.solid)[tint];
      if (w < 3) {
        const [from, to] = [Math.floor(x), Math.max(Math.round(x + w), Math.floor(x) + 1)];
        if (from <= run.to && (fill === run.fill || (to <= run.to && (dimmed || !scene.wanted))))
          run.to = Math.max(run.to, to);
        else {
          flush();
          run = { from, to, fill };
        }
        return;
      }
      pen.fillStyle = fill;
      pen.fillRect(x, y, w - 0.7, ROW_HEIGHT - 1);
      if (w < 34) return;
      let text = merged ? `${-bars.event[bar]} spans` : name;
      const measured = pen.measureText(text).width;
      if (measured > w - 8) text = `${text.slice(0, Math.max(Math.floor((text.length * (w - 20)) / measured), 1))}…`;
      pen.fillStyle = dimmed ? ink.muted : ink.fg;
      pen.fillText(text, x + 4, y + ROW_HEIGHT / 2, w - 6);
    });
    flush();
  }

  /** Its label is left out if it would start before `free`. Returns where the next may start. */
  private mark(pen: CanvasRenderingContext2D, mark: Mark, x: number, free: number, width: number, height: number) {
    if (x < 0 || x > width + 1) return free;
    const w = pen.measureText(mark.name).width + 10;
    const at = Math.min(x, width - 1);
    const from = at + w > width ? at - w + 1 : at;
    pen.fillStyle = mark.trigger ? this.ink.error : this.ink.muted;
    pen.fillRect(at, 2, 1, height);
    if (from < free && !mark.trigger) return free;
    pen.fillRect(from, 2, w, 15);
    pen.fillStyle = this.ink.bg;
    pen.fillText(mark.name, from + 5, 10);
    return from + w;
  }

  /** Round times, each with enough digits to tell it from the next. */
  private ticks({ left, right }: Scene, width: number): [number, string][] {
    const least = ((right - left) * 110) / width;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = Math.max(power * [1, 2, 5, 10].find((n) => n * power >= least)!, 1);
    const unit = Math.min(Math.max(Math.floor(Math.log10(right) / 3), 0), 3);
    const digits = Math.max(3 * unit - Math.floor(Math.log10(step) + 1e-9), 0);
    const ticks: [number, string][] = [];
    for (let n = Math.ceil(left / step); n * step <= right && ticks.length < 100; n++) {
      const text = `${((n * step) / 1000 ** unit).toFixed(digits)} ${["ns", "µs", "ms", "s"][unit]}`;
      ticks.push([Math.round(((n * step - left) * width) / (right - left)), n ? text : "0"]);
    }
    return ticks;
  }

  minimap(canvas: HTMLCanvasElement, scene: Scene): void {
    const [pen, width, height] = prepare(canvas);
    const { bars, ink } = this;
    if (this.overview?.width === canvas.width) pen.putImageData(this.overview, 0, 0);
    else {
      const all = bars.lanes.flatMap((lane) => lane.rows);
      const rows = all.filter((_, i) => i % Math.ceil(all.length / height) === 0);
      const step = Math.min(height / rows.length, 6);
      rows.forEach((row, i) =>
        bars.visit(row, 0, bars.extent, width, (bar, x, w) => {
          pen.fillStyle = this.solid[bars.labels[bars.label[bar]][4]];
          pen.fillRect(x, i * step, Math.max(w, 1), step);
        }),
      );
      this.overview = pen.getImageData(0, 0, canvas.width, canvas.height);
    }
    const [from, to] = [(scene.left * width) / bars.extent, (scene.right * width) / bars.extent];
    if (from < 1 && to > width - 1) return;
    pen.globalAlpha = 0.6;
    pen.fillStyle = ink.bg;
    pen.fillRect(0, 0, from, height);
    pen.fillRect(to, 0, width - to, height);
    pen.globalAlpha = 1;
    pen.strokeStyle = ink.accent;
    pen.lineWidth = 2;
    pen.strokeRect(Math.min(from + 1, width - 3), 1, Math.max(to - from - 2, 2), height - 2);
  }

  memory(canvas: HTMLCanvasElement, { left, right }: Scene, memory: Memory): void {
    const [pen, width, height] = prepare(canvas);
    const toY = (bytes: number) => height - (bytes / (memory.peak || 1)) * (height - 16);
    let next = firstAbove(memory.time, left);
    pen.beginPath();
    pen.moveTo(-1, height + 1);
    for (let x = 0; x <= width; x++) {
      let highest = memory.total[next - 1] ?? 0;
      for (const until = left + ((x + 1) * (right - left)) / width; memory.time[next] < until; next++)
        highest = Math.max(highest, memory.total[next]);
      pen.lineTo(x, toY(highest));
    }
    pen.lineTo(width + 1, height + 1);
    pen.fillStyle = this.pale[5];
    pen.fill();
    pen.strokeStyle = this.ink["hue-5"];
    pen.lineWidth = 1;
    pen.stroke();
    pen.fillStyle = this.ink.muted;
    pen.fillText(`Memory, peak ${size(memory.peak)}`, 6, 9);
  }
}

export const span = (from: number, to: number): string => duration(to - from) + (from ? ` from ${duration(from)}` : "");
