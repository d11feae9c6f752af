/** A model as nested boxes. Each open layer is laid out on its own, and is then one box in its parent's layout. */

import { Child, fill, h } from "../dom";
import { Point, Size, arrange } from "./arrange";
import { Edge, Flow, INPUT, OUTPUT, Part, layersIn } from "./folding";
import { Branch, lineage, shortName } from "./hierarchy";
import { s } from "./plot";

export interface Drawable<Self> extends Branch<Self> {
  type: string;
  shape: string;
  flow?: Flow<Self>;
}

export interface Options<Layer> {
  root: Layer;
  /** What the colours stand for. */
  measure(layer: Layer): number;
  format(value: number): string;
  onSelect(layer: Layer): void;
  onPlace(place: number): void;
}

interface Box extends Size {
  node: HTMLElement;
}

const FIRST_BOXES = 18;
const [PADDING, HEADER, STRIP, WIDEST] = [7, 24, 16, 290];
const MOST_CELLS = 64;
const SMALLEST_FIT = 0.7;

function sized(node: HTMLElement, width: number, height: number): Box {
  Object.assign(node.style, { width: `${width}px`, height: `${height}px` });
  return { node, width, height };
}

function placed({ node, width, height }: Box, { x, y }: Point): HTMLElement {
  Object.assign(node.style, { left: `${x - width / 2}px`, top: `${y - height / 2}px` });
  return node;
}

export class Diagram<Layer extends Drawable<Layer>> {
  readonly node = h("div.diagram", { role: "group", "aria-label": "Diagram", tabindex: 0 });
  private open = new Set<Layer | Flow<Layer>>();
  private shownRepeat = new Map<Flow<Layer>[], number>();
  private selected?: Layer;
  private heated: [HTMLElement, number][] = [];
  private sheet?: Box;
  private chosenZoom?: number;
  private ruler = document.createElement("canvas").getContext("2d")!;
  private fonts: string[] = [];

  constructor(private options: Options<Layer>) {
    // The costliest blocks open first, for as long as the picture stays small.
    const shown = (flow: Flow<Layer>): Part<Layer>[] =>
      flow.parts.flatMap((part) => ("repeats" in part ? shown(part.repeats[0]) : [part]));
    let boxes = 0;
    for (const queue = [options.root]; queue.length; queue.sort((a, b) => options.measure(b) - options.measure(a))) {
      const layer = queue.shift()!;
      const parts = layer.flow ? shown(layer.flow) : [];
      if (this.open.has(layer) || (boxes + parts.length > FIRST_BOXES && layer.parent?.parent)) continue;
      boxes += parts.length;
      this.open.add(layer);
      queue.push(...parts.flatMap((part) => ("layer" in part ? [part.layer] : [])));
    }
  }

  /** Mark a layer, and open what hides it. */
  show(layer: Layer, scroll = true): void {
    this.selected = layer;
    const around = lineage(layer);
    const holds = (flow: Flow<Layer>) => flow.parts.flatMap(layersIn).some((each) => around.includes(each));
    const reveal = (flow: Flow<Layer>) => {
      for (const part of flow.parts) {
        if ("range" in part && holds(part.range)) {
          this.open.add(part.range);
          reveal(part.range);
        } else if ("repeats" in part && part.repeats.some(holds))
          this.showRepeat(part.repeats, part.repeats.findIndex(holds));
      }
    };
    for (const above of around.slice(1).reverse()) {
      this.open.add(above);
      if (above.flow) reveal(above.flow);
    }
    this.draw();
    const box = this.node.querySelector(".chosen")?.getBoundingClientRect();
    const view = this.node.getBoundingClientRect();
    if (!box || !scroll) return;
    if (box.top < view.top || box.top + 40 > view.bottom) this.node.scrollTop += box.top - view.top - view.height / 3;
    if (box.left < view.left || box.left + 80 > view.right)
      this.node.scrollLeft += box.left - view.left - view.width / 3;
  }

  /** Multiply the scale, or with no factor fit the width. */
  zoom(factor?: number): void {
    this.chosenZoom = factor && Math.min(2, Math.max(0.15, Number(this.sheet?.node.style.zoom) * factor));
    this.fit();
  }

  fit(): void {
    if (!this.sheet) return;
    const [across, down] = [
      (this.node.clientWidth - 24) / this.sheet.width,
      (this.node.clientHeight - 25) / this.sheet.height,
    ];
    // All of it, if that stays legible.
    const fitting = Math.min(1, Math.max(SMALLEST_FIT, down >= SMALLEST_FIT ? Math.min(across, down) : across));
    this.sheet.node.style.zoom = String(this.chosenZoom ?? fitting);
  }

  draw(): void {
    const { scrollTop, scrollLeft } = this.node;
    const focused = this.node.matches(":focus-within");
    const style = getComputedStyle(this.node);
    this.fonts = [style.fontFamily, style.getPropertyValue("--mono")];
    this.heated = [];
    this.sheet = this.flow(this.options.root.flow ?? { parts: [], edges: [] }, [this.options.root], true);
    const hottest = Math.max(...this.heated.map(([, value]) => value)) || 1;
    for (const [node, value] of this.heated) node.style.setProperty("--heat", String(value / hottest));
    fill(this.node, this.sheet.node);
    this.fit();
    Object.assign(this.node, { scrollTop, scrollLeft });
    if (focused) this.node.focus({ preventScroll: true });
  }

  /** Another repeat opens as far as the one that it replaces. */
  private showRepeat(repeats: Flow<Layer>[], index: number): void {
    const copy = (from: Layer[], to: Layer[]) =>
      to.forEach((layer, i) => {
        if (!from[i]) return;
        if (this.open.has(from[i])) this.open.add(layer);
        else this.open.delete(layer);
        copy(from[i].children, layer.children);
      });
    copy(repeats[this.shownRepeat.get(repeats) ?? 0].parts.flatMap(layersIn), repeats[index].parts.flatMap(layersIn));
    this.shownRepeat.set(repeats, index);
  }

  private flow({ parts, edges }: Flow<Layer>, around: Layer[], outermost = false): Box {
    const boxes = new Map(parts.map((part, i) => [i, this.part(part, around, edges, i)]));
    const plain = [...boxes.values()].filter((box) => box.node.matches(".box"));
    const widest = Math.max(...plain.map((box) => box.width));
    for (const box of plain) if (box.width > widest * 0.6) Object.assign(box, sized(box.node, widest, box.height));
    for (const port of [INPUT, OUTPUT]) {
      const ends = edges.filter((edge) => edge.includes(port));
      const shapes = [...new Set(ends.map((edge) => edge[2]))].slice(0, 3).join(", ");
      if (outermost && port === INPUT && ends.length)
        boxes.set(port, sized(h("div.given.clip", shapes), 12 + this.width(shapes, "10.5px", true), 18));
      else if (ends.length > 1) boxes.set(port, sized(h("i.port"), 7, 7));
    }
    const { width, height, centres, wires } = arrange(
      boxes,
      edges.filter(([from, to]) => boxes.has(from) && boxes.has(to)),
    );
    const paths = wires.map(({ edge, path, shortcut }) =>
      s(shortcut ? "path.skip" : "path", { d: path }, s("title", {}, edge[2])),
    );
    const nodes = [...boxes].map(([id, box]) => placed(box, centres.get(id)!));
    return sized(h("div.sheet", s("svg.wires", { width, height }, paths), nodes), width, height);
  }

  /** Of a text, in the theme's font for code or for prose. */
  private width(text: string, style: string, code = false): number {
    this.ruler.font = `${style} ${this.fonts[Number(code)]}`;
    return Math.ceil(this.ruler.measureText(text).width * 1.04);
  }

  private part(part: Part<Layer>, around: Layer[], edges: Edge[], index: number): Box {
    if ("layer" in part) return this.layer(part.layer, part.calls, around);
    if ("repeats" in part) return this.repeats(part.repeats, part.parallel, around);
    if ("range" in part) {
      const layers = layersIn(part);
      const name = layers.length ? `${shortName(layers[0])} … ${shortName(layers.at(-1)!)}` : "operators";
      const about = { name, type: `${layers.length} layers`, shape: "", value: this.total(layers) };
      return this.block(about, part.range, part.range, around, {});
    }
    const { operators, calls, place } = part;
    const more = operators.length > 2 ? ` +${operators.length - 2}` : "";
    const text = `${operators.slice(0, 2).join(", ")}${more}${calls > 1 ? ` ×${calls}` : ""}`;
    const made = edges.find(([source]) => source === index)?.[2] ?? "";
    const shape = edges.some(([, target, given]) => target === index && given === made) ? "" : made;
    const attributes = { title: operators.join(", "), onclick: () => place !== null && this.options.onPlace(place) };
    const node = h("button.operators.clip", attributes, text, shape && h("span.muted", ` ${shape}`));
    return sized(node, Math.min(18 + this.width(`${text} ${shape}`, "10.5px", true), WIDEST), 19);
  }

  private total(layers: Layer[]): number {
    return [...new Set(layers)].reduce((sum, layer) => sum + this.options.measure(layer), 0);
  }

  private layer(layer: Layer, calls: number, around: Layer[]): Box {
    const name = shortName(layer) + (calls > 1 ? ` ×${calls}` : "");
    const about = { name, type: layer.type === name ? "" : layer.type, shape: layer.shape, value: this.total([layer]) };
    const attributes = { title: layer.name, "data-layer": layer.name, onclick: () => this.options.onSelect(layer) };
    const box = this.block(
      about,
      layer,
      around.includes(layer) ? undefined : layer.flow,
      [...around, layer],
      attributes,
    );
    box.node.classList.toggle("chosen", layer === this.selected);
    return box;
  }

  /** A box that may open to show a flow. */
  private block(
    { name, type, shape, value }: { name: string; type: string; shape: string; value: number },
    key: Layer | Flow<Layer>,
    flow: Flow<Layer> | undefined,
    around: Layer[],
    attributes: Record<string, string | (() => void)>,
  ): Box {
    const isOpen = !!flow && this.open.has(key);
    const onclick = (event: Event) => {
      event.stopPropagation();
      if (!this.open.delete(key)) this.open.add(key);
      this.draw();
    };
    const fold = flow && h("button.fold", { "aria-label": `Fold ${name}`, "aria-expanded": isOpen, onclick });
    const figure = value ? this.options.format(value) : "";
    const line = (...middle: Child[]) => h("div.line", fold, h("b.clip", name), middle, h("span.value", figure));
    const first = 30 + (flow ? 14 : 0) + this.width(name, "600 11.5px", true) + this.width(figure, "11px");
    if (flow && isOpen) {
      const header = h("header", attributes, line(h("span.muted.clip", type)));
      // An open box is coloured by what its parts do not account for.
      this.heated.push([header, Math.max(value - this.total(flow.parts.flatMap(layersIn)), 0)]);
      return this.frame(
        around.length % 2 ? "open.odd" : "open",
        header,
        first + 4 + this.width(type, "11px"),
        HEADER,
        this.flow(flow, around),
      );
    }
    const second = h("div.line.muted", h("span.clip", type), h("span.value", shape));
    const node = h(`div.box${flow ? ".closed" : ""}`, { ...attributes, ondblclick: flow && onclick }, line(), second);
    this.heated.push([node, value]);
    return sized(node, Math.min(Math.max(first, 30 + this.width(type + shape, "10.5px"), 112), WIDEST), 36);
  }

  private frame(style: string, header: HTMLElement, least: number, top: number, inside: Box): Box {
    const width = Math.max(inside.width + 2 * PADDING, Math.min(least, WIDEST));
    const node = h(`div.frame.${style}`, header, placed(inside, { x: width / 2, y: top + inside.height / 2 }));
    return sized(node, width, top + inside.height + PADDING);
  }

  /** One repeat stands for all. A strip has a cell for each, to compare them and to choose. */
  private repeats(repeats: Flow<Layer>[], parallel: boolean, around: Layer[]): Box {
    const shown = this.shownRepeat.get(repeats) ?? 0;
    const members = repeats.map((flow) => flow.parts.flatMap(layersIn));
    const values = members.map((layers) => this.total(layers));
    const most = Math.max(...values) || 1;
    const each = Math.ceil(repeats.length / MOST_CELLS);
    const cells = [];
    for (let start = 0; start < repeats.length; start += each) {
      const some = values.slice(start, start + each);
      const index = start + some.indexOf(Math.max(...some));
      const title = `${members[index][0].name}: ${this.options.format(values[index])}`;
      const pressed = shown >= start && shown < start + each;
      const cell = h("button", {
        title,
        "aria-pressed": pressed,
        onclick: () => this.options.onSelect(members[index][0]),
      });
      cell.style.setProperty("--heat", String((values[index] / most) ** 2));
      cells.push(cell);
    }
    const [label, total] = [
      `${repeats.length} × ${parallel ? "side by side" : "in a row"}`,
      this.total(members.flat()),
    ];
    const line = h("div.line", h("b", label), h("span.value", total ? this.options.format(total) : ""));
    const header = h("header", line, h("div.strip", cells));
    const least = Math.max(170, cells.length * 4);
    return this.frame("repeats", header, least, HEADER + STRIP, this.flow(repeats[shown], around));
  }
}
