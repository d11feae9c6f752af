/** A list that holds elements only for the rows in sight, with one selected row and the usual keys. */

import { fill, h } from "./dom";

export interface ListOptions<Item> {
  role: "tree" | "listbox";
  label: string;
  rowHeight: number;
  render(item: Item): HTMLElement;
  onSelect(item: Item): void;
  /** Keys that the list has no use for. Return true to claim one. */
  onKey?(key: string, item: Item): boolean;
}

const OVERSCAN = 8;

export class List<Item> {
  readonly node: HTMLElement;
  items: Item[] = [];
  selected?: Item;
  private rows = h("div.rows");
  private window = "";

  constructor(private options: ListOptions<Item>) {
    const { role, label } = options;
    const onkeydown = (event: KeyboardEvent) => this.key(event);
    this.node = h(
      "div.list",
      { role, "aria-label": label, tabindex: 0, onscroll: () => this.paint(false), onkeydown },
      this.rows,
    );
  }

  show(items: Item[]): void {
    this.items = items;
    this.rows.style.height = `${items.length * this.options.rowHeight}px`;
    this.paint();
  }

  /** Select an item and scroll to it. A quiet selection is not reported. */
  select(item: Item | undefined, quietly = false): void {
    if (item === undefined) return;
    this.selected = item;
    if (!quietly) this.options.onSelect(item);
    const { rowHeight } = this.options;
    const top = this.items.indexOf(item) * rowHeight;
    this.node.scrollTop = Math.min(top, Math.max(this.node.scrollTop, top + rowHeight - this.node.clientHeight));
    this.paint();
  }

  paint(force = true): void {
    const { rowHeight, role, render } = this.options;
    const first = Math.max(0, Math.floor(this.node.scrollTop / rowHeight) - OVERSCAN);
    const last = first + Math.ceil(Math.max(this.node.clientHeight, 528) / rowHeight) + 2 * OVERSCAN;
    if (!force && this.window === `${first}:${last}`) return;
    this.window = `${first}:${last}`;
    this.node.removeAttribute("aria-activedescendant");
    const rows = this.items.slice(first, last).map((item, i) => {
      const row = render(item);
      row.classList.add("row");
      row.id = `row-${first + i}`;
      row.role = role === "tree" ? "treeitem" : "option";
      row.ariaSelected = String(item === this.selected);
      Object.assign(row.style, { top: `${(first + i) * rowHeight}px`, height: `${rowHeight}px` });
      row.querySelectorAll("button").forEach((button) => (button.tabIndex = -1));
      row.addEventListener("click", () => this.select(item));
      if (item === this.selected) this.node.setAttribute("aria-activedescendant", row.id);
      return row;
    });
    fill(this.rows, rows);
  }

  private key(event: KeyboardEvent): void {
    if (event.ctrlKey || event.metaKey || event.altKey || event.shiftKey) return;
    const at = this.items.indexOf(this.selected!);
    const page = Math.floor(this.node.clientHeight / this.options.rowHeight);
    const moves = {
      ArrowDown: at + 1,
      ArrowUp: at - 1,
      PageDown: at + page,
      PageUp: at - page,
      Home: 0,
      End: Infinity,
    };
    const to = moves[event.key as keyof typeof moves];
    if (to !== undefined) this.select(this.items[Math.max(0, Math.min(this.items.length - 1, to))]);
    else if (at < 0 || !this.options.onKey?.(event.key, this.selected!)) return;
    event.preventDefault();
  }
}
