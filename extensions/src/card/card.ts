/** A tensor's card: its statistics, a histogram, and pictures of the part that the reader chooses. */

import { Child, chip, fill, h, hue, keepKeys } from "../dom";
import shared from "../viewer.css";
import { Block, Grid, PackedBlock, Wanted } from "./blocks";
import css from "./card.css";
import { COLOURS, picture, shading } from "./picture";
import { Role, Slicing } from "./slicing";

export const CARD_MIME_TYPE = "application/vnd.tensor-workbench.tensor+json";

interface Histogram {
  low: number;
  high: number;
  /** Each bin is one integer. */
  whole: boolean;
  counts: number[];
  estimated: boolean;
}

export interface CardData {
  version: number;
  key: string;
  kind: string;
  dims: string[];
  shape: number[];
  facts: string[];
  requires_grad: boolean;
  memory: string;
  text: string;
  magnitudes: boolean;
  roles: Role[];
  figures: [name: string, text: string][];
  counts: Record<"NaN" | "inf", number>;
  /** An index for `min`, `max`, `NaN` and `inf`, where there is one. */
  at: Record<string, number[] | undefined>;
  histogram: Histogram | null;
  blocks: PackedBlock[];
}

/** Asks the kernel for a part of the tensor. */
export type Ask = (request: Wanted & { key: string }) => Promise<{ block?: PackedBlock; missing?: string }>;

const KEPT_BLOCKS = 12;
const OPEN_VALUES = 64;
const whole = (n: number) => n.toLocaleString("en");
const brief = (value: number) => (Number.isSafeInteger(value) ? whole(value) : String(Number(value.toPrecision(3))));
const rgb = (colour: number[]) => `rgb(${colour.join()})`;

export class Card {
  readonly node = h("div.tensor-workbench-card");
  private slicing: Slicing;
  private saved: Block[];
  private fetched: Block[] = [];
  private pictures = h("div.pictures");
  private status = h("span.status.clip.grow", { role: "status" });
  private updates: (() => void)[] = [];
  private grey = false;
  private touched = false;
  private asked = "";
  private waiting = false;
  private missing?: string;
  private hint = "";
  private width = 0;
  private resized = new ResizeObserver(() => this.node.offsetWidth !== this.width && this.draw());

  constructor(
    private data: CardData,
    private ask: Ask,
  ) {
    this.saved = data.blocks.map((block) => new Block(block));
    this.slicing = new Slicing(data.shape, data.dims, data.roles, () => this.change());
    const small = data.shape.reduce((a, b) => a * b) <= OPEN_VALUES;
    const listing = h("pre", data.text);
    this.node
      .attachShadow({ mode: "open" })
      .append(
        h("style", shared, css),
        h(
          "div.card",
          h("header", h("div.grow", this.heading(), this.figures()), !small && this.histogram()),
          (!small || data.shape.length > 2) && this.controls(),
          this.pictures,
          h("footer", small ? listing : h("details", h("summary.muted", "values"), listing), this.status),
        ),
      );
    keepKeys(this.node);
    this.resized.observe(this.node);
  }

  dispose(): void {
    this.resized.disconnect();
  }

  private change(): void {
    this.touched = true;
    this.missing = undefined;
    this.asked = "";
    this.draw();
  }

  private heading(): HTMLElement {
    const { kind, dims, shape, facts, requires_grad, memory } = this.data;
    return h(
      "div.chips",
      h("b", kind),
      dims.map((name, axis) => chip(`${name}=${shape[axis]}`, hue(axis))),
      h("b", shape.slice(dims.length).map(whole).join(" × ")),
      facts.map((fact) => chip(fact)),
      requires_grad && chip("requires grad", hue(1)),
      h("span.muted", memory),
    );
  }

  private figures(): HTMLElement {
    const { figures, counts, at, magnitudes } = this.data;
    const found = (name: string, ...content: Child[]) => {
      const cell = at[name]?.map((i): [number, number] => [i, i + 1]);
      if (!cell) return h("span", content);
      const onclick = () => this.slicing.goTo(cell, 24);
      return h("button.found", { title: `Go to ${this.slicing.describe(cell)}`, onclick }, content);
    };
    return h(
      "div.chips.figures",
      magnitudes && chip("magnitudes", hue(3), "The figures and pictures are of absolute values"),
      figures.map(([name, text]) => found(name, h("span.muted", name), " ", text)),
      (["NaN", "inf"] as const).map((name) => {
        const text = `${whole(counts[name])} ${name}`;
        return found(name, counts[name] ? chip(text, rgb(COLOURS[name])) : h("span.muted", text));
      }),
    );
  }

  private histogram(): Child {
    if (!this.data.histogram) return null;
    const { low, high, counts, estimated, whole: integers } = this.data.histogram;
    const tallest = Math.max(...counts, 1);
    const edge = (bin: number) => low * (1 - bin / counts.length) + high * (bin / counts.length);
    const bar = (n: number, bin: number) => {
      const values =
        integers || low === high ? `of ${brief(low + bin)}` : `from ${brief(edge(bin))} to ${brief(edge(bin + 1))}`;
      const colour = rgb((integers ? low + bin : edge(bin + 0.5)) < 0 ? COLOURS.negative : COLOURS.positive);
      return h(
        "span",
        {
          onpointerenter: () => fill(this.status, `${estimated ? "About " : ""}${whole(n)} values ${values}`),
          onpointerleave: () => fill(this.status, this.hint),
        },
        h("i", { style: `height:${n && 6 + (94 * n) / tallest}%;background:${colour}` }),
      );
    };
    return (
      low < high &&
      h(
        "div.histogram",
        { role: "img", "aria-label": "Histogram" },
        h("div.bars", counts.map(bar)),
        h("div.ends.muted", h("span", brief(low)), h("span", brief(high))),
      )
    );
  }

  private controls(): HTMLElement {
    const { slicing } = this;
    const axes = slicing.shape.flatMap((size, axis) => (size > 1 ? [slicing.control(axis)] : []));
    const button = (label: string, action: () => void) =>
      h("button.button", { onclick: () => (action(), this.change()) }, label);
    const grey = button("As images", () => (this.grey = !this.grey));
    const reset = button("Reset", () => slicing.reset());
    this.updates = axes.map(([, update]) => update);
    this.updates.push(() => {
      reset.hidden = !slicing.moved;
      grey.hidden = slicing.axis("colour") >= 0 || slicing.axis("rows") < 0 || slicing.axis("columns") < 0;
      grey.ariaPressed = String(this.grey);
    });
    return h(
      "div.chips.axes",
      axes.map(([control]) => control),
      grey,
      reset,
    );
  }

  private draw(): void {
    this.width = this.node.offsetWidth;
    if (!this.width) return;
    for (const update of this.updates) update();
    const { slicing } = this;
    const { shape, ranges, roles } = slicing;
    const axes = { rows: slicing.axis("rows"), columns: slicing.axis("columns"), colour: slicing.axis("colour") };
    const drawn = [axes.rows, axes.columns];
    const length = (axis: number) => (axis < 0 ? 1 : ranges[axis][1] - ranges[axis][0]);
    const tiles = length(slicing.axis("tiles"));
    const partial = shape.some((size, axis) => !drawn.includes(axis) && length(axis) < size);
    const across = tiles + Number(partial);
    const box = [Math.max(Math.min((this.width - 110) / across - 10, 720), 84), across > 3 ? 150 : 240].map(Math.floor);
    const most = { rows: box[1], columns: box[0], tiles, colour: 3, slice: 1, all: 1 };
    const wanted = { ranges: ranges.map((range) => [...range]), most: roles.map((role) => most[role]) } as Wanted;
    const image = axes.colour >= 0 || this.grey;
    const grid = this.grid(wanted, drawn, this.touched || image);
    const hidden = shape.map((_, axis) => axis).filter((axis) => !drawn.includes(axis) && axis !== axes.colour);
    const shades = grid && shading(grid, image);
    const figures: Child[] = Array.from({ length: grid ? tiles : 0 }, (_, tile) => {
      const corner = roles.map((role) => (role === "tiles" ? tile : 0));
      const caption = hidden.length > 0 && slicing.describe(grid!.ranges(corner), hidden);
      return h(
        "figure",
        picture(grid!, corner, axes, shades!, box, this.pointing(grid!)),
        h("figcaption.clip", caption),
      );
    });
    if (!grid) {
      figures.push(h("p.absent.muted", this.missing ? `This part was not saved, and ${this.missing}.` : "Reading…"));
    }
    if (shades && !image) figures.push(key(shades.low, shades.high));
    if (partial) {
      const all: Wanted = {
        ranges: shape.map((size) => [0, size]),
        most: roles.map((role, axis) => (drawn.includes(axis) ? Math.min(most[role], 56) : 1)),
      };
      const pooled = this.grid(all, drawn, this.touched && !!grid);
      const corner = shape.map(() => 0);
      const map =
        pooled &&
        picture(pooled, corner, axes, { ...shading(pooled, false), opacity: 0.6 }, box, this.pointing(pooled));
      figures.push(
        map && h("figure", { title: "Every element, on a scale of its own" }, map, h("figcaption", "all, pooled")),
      );
    }
    fill(this.pictures, figures);
    const pooled = grid?.ranges(shape.map(() => 0)).some(([start, stop]) => stop - start > 1);
    this.hint = !pooled ? "" : "Each pixel shows the largest magnitude under it. ";
    if (pooled)
      this.hint += this.missing && this.touched ? `There is no more detail: ${this.missing}.` : "Click to zoom in.";
    fill(this.status, this.hint);
  }

  /** The best that is at hand. If that is not enough, the kernel is asked, and its answer drawn when it comes. */
  private grid(wanted: Wanted, drawn: number[], mayAsk: boolean): Grid | undefined {
    const [best] = [...this.fetched, ...this.saved]
      .filter((block) => block.covers(wanted, drawn))
      .sort((a, b) => a.coarseness(wanted) - b.coarseness(wanted));
    const request = JSON.stringify(wanted);
    if (mayAsk && !(best?.coarseness(wanted) <= 1) && !this.waiting && !this.missing && request !== this.asked) {
      this.asked = request;
      this.waiting = true;
      this.ask({ key: this.data.key, ...wanted }).then(({ block, missing }) => {
        this.waiting = false;
        this.missing = missing;
        if (block) this.fetched = [new Block(block), ...this.fetched.slice(0, KEPT_BLOCKS)];
        this.draw();
      });
    }
    return best && new Grid(best, wanted);
  }

  private pointing(grid: Grid): Parameters<typeof picture>[5] {
    const isPooled = (cell: number[]) => grid.ranges(cell).some(([start, stop]) => stop - start > 1);
    const value = (cell: number[]) => [
      isPooled(cell) && "largest in ",
      h("code", `${this.slicing.describe(grid.ranges(cell))} = `, h("b", grid.text(cell))),
      " ",
    ];
    return {
      hover: (cells) => fill(this.status, cells ? cells.map(value) : this.hint),
      click: ([cell]) => isPooled(cell) && this.slicing.goTo(grid.ranges(cell), 24),
    };
  }
}

function key(low: number, high: number): HTMLElement {
  const swatch = (colour: number[], value: number) =>
    h("div", h("i", { style: `background:${rgb(colour)}` }), brief(value));
  const scale = Math.max(high, -low);
  return h("div.scale.muted", high > 0 && swatch(COLOURS.positive, scale), low < 0 && swatch(COLOURS.negative, -scale));
}
