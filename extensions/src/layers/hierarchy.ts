/** A model's layers as a tree, and a table of them that folds, sorts and searches. */

import { Child, fill, h } from "../dom";
import { List } from "../list";
import { Selection } from "../model";

export interface Branch<Self> {
  name: string;
  parent?: Self;
  children: Self[];
}

/** Link rows that name their parent by its index. The first is the code around all layers. */
export function linked<Row extends { name: string }>(rows: Row[], parents: (number | null)[]) {
  type Linked = Omit<Row, "parent"> & { name: string; parent?: Linked; children: Linked[] };
  const layers = rows.map((row): Linked => ({ ...row, parent: undefined, children: [] }));
  layers.forEach((layer, i) => {
    if (parents[i] !== null && parents[i] < i) (layer.parent = layers[parents[i]]).children.push(layer);
  });
  return layers;
}

/** A layer and those around it, inside out. */
export function lineage<Layer extends Branch<Layer>>(layer: Layer | undefined): Layer[] {
  const found = [];
  for (; layer; layer = layer.parent) found.push(layer);
  return found;
}

/** A layer's path from its parent's. */
export function shortName<Layer extends Branch<Layer>>({ name, parent }: Layer): string {
  if (!parent) return "outside the layers";
  return name.startsWith(`${parent.name}.`) ? name.slice(parent.name.length + 1) : name;
}

/** The layer that another tab's selection means: by its name, or else the first that was called from its line. */
export function meant<Layer extends { name: string; place?: number | null }>(
  layers: Layer[],
  { layer, place }: Selection,
) {
  return layers.find((each) => (layer ? each.name === layer : typeof place === "number" && each.place === place));
}

export interface Column<Layer> {
  label: string;
  title?: string;
  /** Classes for its cells. Those marked `spare` give way in a narrow table. */
  style: string;
  cell(layer: Layer): Child;
  /** What it sorts by, largest first. */
  rank?(layer: Layer): number;
}

interface Options<Layer> {
  root: Layer;
  columns: Column<Layer>[];
  /** What follows a layer's name. */
  beside(layer: Layer): Child;
  onSelect(layer: Layer): void;
}

const FIRST_ROWS = 26;

export class LayerTable<Layer extends Branch<Layer>> {
  readonly node: HTMLElement;
  private list: List<Layer>;
  private header = h("div.heading");
  private open = new Set<Layer>();
  private sorting?: Column<Layer>;
  private query = "";

  constructor(private options: Options<Layer>) {
    this.list = new List<Layer>({
      role: "tree",
      label: "Layers",
      rowHeight: 24,
      render: (layer) => this.row(layer),
      onSelect: options.onSelect,
      onKey: (key, layer) => this.key(key, layer),
    });
    // Whole levels open, for as long as the table stays short.
    let rows = 0;
    for (let level = [options.root]; level.length; level = level.flatMap((layer) => layer.children)) {
      rows += level.reduce((sum, layer) => sum + layer.children.length, 0);
      if (rows > FIRST_ROWS && this.open.size > 1) break;
      for (const layer of level) this.open.add(layer);
    }
    const oninput = (event: Event) => {
      this.query = (event.target as HTMLInputElement).value.toLowerCase();
      this.refresh();
    };
    const search = h("input", { type: "search", placeholder: "Layer", "aria-label": "Search layers", oninput });
    this.node = h("div.layer-table", h("div.top", search, this.header), this.list.node);
    this.refresh();
  }

  /** Bring a layer into sight, without reporting it. */
  show(layer: Layer): void {
    for (const above of lineage(layer.parent)) this.open.add(above);
    this.refresh();
    if (!this.list.items.includes(layer)) return;
    const { node } = this.list;
    const before = node.scrollTop;
    this.list.select(layer, true);
    node.scrollTop +=
      Math.sign(node.scrollTop - before) * Math.min(Math.abs(node.scrollTop - before), node.clientHeight / 2);
  }

  sortBy(column: Column<Layer> | undefined): void {
    this.sorting = column;
    this.refresh();
  }

  refresh(): void {
    const rank = this.sorting?.rank;
    const sorted = (layers: Layer[]) => (rank ? [...layers].sort((a, b) => rank(b) - rank(a)) : layers);
    const below = (parent: Layer): Layer[] =>
      sorted(parent.children).flatMap((layer) => [layer, ...(this.query || this.open.has(layer) ? below(layer) : [])]);
    const rows = below(this.options.root);
    this.list.show(this.query ? sorted(rows.filter((layer) => layer.name.toLowerCase().includes(this.query))) : rows);
    const headings = this.options.columns.map((column) => {
      const { label, title, style } = column;
      const sorts = column === this.sorting;
      const onclick = () => {
        this.sortBy(sorts ? undefined : column);
        this.list.node.scrollTop = 0;
        this.list.node.focus({ preventScroll: true });
      };
      return column.rank
        ? h(`button.${style}`, { title, "aria-pressed": sorts, onclick }, sorts && "↓", label)
        : h(`span.${style}`, { title }, label);
    });
    fill(this.header, headings);
  }

  private toggle(layer: Layer): void {
    if (!this.open.delete(layer)) this.open.add(layer);
    this.refresh();
  }

  private key(key: string, layer: Layer): boolean {
    const isOpen = layer.children.length > 0 && this.open.has(layer);
    if (key === "Enter" || key === (isOpen ? "ArrowLeft" : "ArrowRight")) this.toggle(layer);
    else if (key === "ArrowLeft" && layer.parent?.parent) this.list.select(layer.parent);
    else return false;
    return true;
  }

  private row(layer: Layer): HTMLElement {
    const folds = layer.children.length > 0 && !this.query;
    const level = this.query ? 1 : lineage(layer).length - 1;
    const onclick = (event: Event) => {
      event.stopPropagation();
      this.toggle(layer);
    };
    const name = h(
      "span.name.clip",
      { title: layer.name },
      folds ? h("button.fold", { "aria-label": `Fold ${layer.name}`, onclick }) : h("i.fold"),
      h("code", this.query ? layer.name : shortName(layer)),
      this.options.beside(layer),
    );
    name.style.paddingLeft = `${(level - 1) * 11}px`;
    const cells = this.options.columns.map((column) => h(`span.${column.style}`, column.cell(layer)));
    return h("div", { "aria-level": level, "aria-expanded": folds ? this.open.has(layer) : null }, name, cells);
  }
}
