/** A model as nested boxes. Each open layer is laid out on its own, and is then one box in its parent's layout. */

import { Graph, layout } from "@dagrejs/dagre";

import { Child, fill, h } from "../dom";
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

interface Box {
  node: HTMLElement;
  width: number;
  height: number;
}

interface Point {
  x: number;
  y: number;
}

const FIRST_BOXES = 26;
const [PADDING, HEADER, STRIP, LETTER] = [9, 25, 16, 7];
const MOST_CELLS = 64;
const SMALLEST_FIT = 0.62;

function sized(node: HTMLElement, width: number, height: number): Box {
  Object.assign(node.style, { width: `${width}px`, height: `${height}px` });
  return { node, width, height };
}

function placed({ node, width, height }: Box, { x, y }: Point): HTMLElement {
  Object.assign(node.style, { left: `${x - width / 2}px`, top: `${y - height / 2}px` });
  return node;
}

/** A line through the points that leaves and arrives upright, with an arrowhead. */
function wire(points: Point[], arrow: boolean): string {
  const curves = points.slice(1).map(({ x, y }, i) => {
    const middle = (points[i].y + y) / 2;
    return `C${points[i].x} ${middle} ${x} ${middle} ${x} ${y}`;
  });
  const head = points.at(-1)!.y > points[0].y ? "m-3 -4l3 4l3 -4" : "m-3 4l3 -4l3 4";
  return `M${points[0].x} ${points[0].y}${curves.join("")}${arrow ? head : ""}`;
}

export class Diagram<Layer extends Drawable<Layer>> {
  readonly node = h("div.diagram", { role: "group", "aria-label": "Diagram", tabindex: 0 });
  private open = new Set<Layer | Flow<Layer>>();
  private shownRepeat = new Map<Flow<Layer>[], number>();
  private selected?: Layer;
  private heated: [HTMLElement, number][] = [];
  private sheet?: Box;
  private chosenZoom?: number;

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
    const fitting = Math.min(1, Math.max(SMALLEST_FIT, (this.node.clientWidth - 24) / this.sheet.width));
    this.sheet.node.style.zoom = String(this.chosenZoom ?? fitting);
  }

  draw(): void {
    const { scrollTop, scrollLeft } = this.node;
    const focused = this.node.matches(":focus-within");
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
    for (const port of [INPUT, OUTPUT]) {
      const ends = edges.filter((edge) => edge.includes(port));
      const shapes = [...new Set(ends.map((edge) => edge[2]))].slice(0, 3).join(", ");
      if (outermost && port === INPUT && ends.length)
        boxes.set(port, sized(h("div.given.clip", shapes), 20 + shapes.length * 6.4, 20));
      else if (ends.length > 1) boxes.set(port, sized(h("i.port"), 7, 7));
    }
    const graph = new Graph().setGraph({ nodesep: 10, edgesep: 12, ranksep: 17 });
    for (const [id, { width, height }] of boxes) graph.setNode(String(id), { width, height });
    const drawn = edges.filter(([source, target]) => boxes.has(source) && boxes.has(target));
    for (const [source, target] of drawn) graph.setEdge(String(source), String(target), {});
    if (boxes.size) layout(graph);
    const wires = drawn.map(([source, target, shape]) => {
      const [from, to] = [source, target].map((id) => graph.node(String(id)));
      const bends: Point[] = graph.edge(String(source), String(target)).points.slice(2, -2);
      const down = to.y > from.y ? 1 : -1;
      // An edge meets a box below or above where it comes from, as far as the box's width allows.
      const meet = (box: typeof from, other: Point, side: number): Point => {
        const reach = Math.max(box.width / 2 - 16, 0) * (bends.length ? 1 : 0.5);
        return { x: Math.min(box.x + reach, Math.max(box.x - reach, other.x)), y: box.y + (side * box.height) / 2 };
      };
      const end = meet(to, bends.at(-1) ?? from, -down);
      const start = meet(from, bends[0] ?? end, down);
      const d = wire([start, ...this.alongside(bends, start, end, down), end], target >= 0);
      return s(bends.length ? "path.skip" : "path", { d }, s("title", {}, shape));
    });
    const { width = 0, height = 0 } = graph.graph();
    const nodes = [...boxes].map(([id, box]) => placed(box, graph.node(String(id))));
    return sized(h("div.sheet", s("svg.wires", { width, height }, wires), nodes), width, height);
  }

  /** A long edge turns aside at once, so that it clears the tall boxes that it passes. */
  private alongside(bends: Point[], start: Point, end: Point, down: number): Point[] {
    if (!bends.length) return [];
    return [{ x: bends[0].x, y: start.y + 17 * down }, ...bends, { x: bends.at(-1)!.x, y: end.y - 17 * down }];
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
    return sized(node, Math.min(20 + (text.length + shape.length + (shape ? 1 : 0)) * 6.4, 280), 20);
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
    const first = 30 + (flow ? 14 : 0) + (name.length + figure.length) * LETTER;
    if (flow && isOpen) {
      const header = h("header", attributes, line(h("span.muted.clip", type)));
      return this.frame("open", header, first + type.length * 6, HEADER, this.flow(flow, around));
    }
    const second = h("div.line.muted", h("span.clip", type), h("span.value", shape));
    const node = h(`div.box${flow ? ".closed" : ""}`, { ...attributes, ondblclick: flow && onclick }, line(), second);
    this.heated.push([node, value]);
    return sized(node, Math.min(Math.max(first, 26 + (type.length + shape.length) * 6.1, 112), 280), 37);
  }

  private frame(style: string, header: HTMLElement, least: number, top: number, inside: Box): Box {
    const width = Math.max(inside.width + 2 * PADDING, Math.min(least, 280));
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
    const least = Math.max(100 + label.length * LETTER, cells.length * 4);
    return this.frame("repeats", header, least, HEADER + STRIP, this.flow(repeats[shown], around));
  }
}
