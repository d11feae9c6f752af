/** Which part of a tensor is in sight, and the controls that choose it. */

import { h, hue } from "../dom";
import { Range } from "./blocks";

/** How an axis is drawn. `all` pools it, so that its value of the largest magnitude shows. */
export type Role = "rows" | "columns" | "tiles" | "colour" | "slice" | "all";

const TILES = 6;
const SINGLE: Role[] = ["rows", "columns", "tiles", "colour"];

export class Slicing {
  roles: Role[] = [];
  ranges: Range[] = [];

  constructor(
    readonly shape: number[],
    readonly names: string[],
    private initial: Role[],
    private changed: () => void,
  ) {
    this.reset();
  }

  reset(): void {
    this.roles = [];
    this.initial.forEach((role, axis) => this.assign(axis, role));
  }

  get moved(): boolean {
    const fresh = new Slicing(this.shape, this.names, this.initial, this.changed);
    return String([fresh.roles, fresh.ranges]) !== String([this.roles, this.ranges]);
  }

  axis(role: Role): number {
    return this.roles.indexOf(role);
  }

  private assign(axis: number, role: Role, from = 0): void {
    const size = this.shape[axis];
    const length = Math.min({ slice: 1, tiles: TILES }[role as string] ?? size, size);
    const start = Math.max(0, Math.min(from, size - length));
    this.roles[axis] = role;
    this.ranges[axis] = [start, start + length];
  }

  /** Bring a cell into sight, with `around` elements of the drawn axes about it. */
  goTo(cell: Range[], around: number): void {
    cell.forEach(([start, stop], axis) => {
      const role = this.roles[axis];
      if (role !== "rows" && role !== "columns") {
        const [from, to] = this.ranges[axis];
        if (stop - start === 1 && (start < from || start >= to)) this.assign(axis, role, start);
        return;
      }
      const length = Math.min(Math.max(stop - start, around), this.shape[axis]);
      const first = Math.max(0, Math.min(Math.floor((start + stop - length) / 2), this.shape[axis] - length));
      this.ranges[axis] = [first, first + length];
    });
    this.changed();
  }

  /** `[3, 0:8]`, with the names of the axes that have them. */
  describe(ranges: Range[], axes = ranges.map((_, axis) => axis)): string {
    const part = (axis: number) => `${this.names[axis] ? `${this.names[axis]}=` : ""}${this.slice(ranges[axis], axis)}`;
    return `[${axes.map(part).join(", ")}]`;
  }

  private slice([start, stop]: Range, axis: number): string {
    return stop - start === 1 ? String(start) : stop - start === this.shape[axis] ? ":" : `${start}:${stop}`;
  }

  /** The controls of one axis, and what brings them up to date. They stay in place, so that a drag can go on. */
  control(axis: number): [HTMLElement, () => void] {
    const size = this.shape[axis];
    const name = this.names[axis] ?? `dim ${axis}`;
    const roles: Role[] = ["rows", "columns", "tiles", "slice", "all", ...(size === 3 ? ["colour" as const] : [])];
    const choose = () => {
      const role = select.value as Role;
      if (SINGLE.includes(role) && this.axis(role) >= 0) this.assign(this.axis(role), this.freed(axis, role));
      this.assign(axis, role);
      this.changed();
    };
    const slide = () => {
      this.assign(axis, this.roles[axis], slider.valueAsNumber);
      this.changed();
    };
    const type = () => {
      const [, start, colon, stop] = /^\s*(-?\d*)\s*(:?)\s*(-?\d*)\s*$/.exec(text.value) ?? [];
      const index = (given: string, absent: number) =>
        given ? Math.max(0, Math.min(size, Number(given) + (given.startsWith("-") ? size : 0))) : absent;
      const from = Math.min(index(start, 0), size - 1);
      const to = colon || !start ? index(stop, size) : from + 1;
      if (start !== undefined && ["slice", "tiles"].includes(this.roles[axis]))
        this.assign(axis, this.roles[axis], from);
      else if (start !== undefined && from < to) this.ranges[axis] = [from, to];
      this.changed();
    };
    const options = roles.map((role) => h("option", role));
    const select = h("select", { "aria-label": `Show ${name} as`, onchange: choose }, options) as HTMLSelectElement;
    const text = h("input.mono", { "aria-label": `Part of ${name}`, onchange: type }) as HTMLInputElement;
    const slider = h("input", { type: "range", "aria-label": `Index of ${name}`, oninput: slide }) as HTMLInputElement;
    const update = () => {
      const [start, stop] = this.ranges[axis];
      select.value = this.roles[axis];
      text.value = this.slice(this.ranges[axis], axis);
      text.style.width = `${text.value.length + 2.5}ch`;
      slider.hidden = !["slice", "tiles"].includes(this.roles[axis]) || stop - start === size;
      slider.max = String(size - (stop - start));
      slider.value = String(start);
    };
    const tint = this.names[axis] ? hue(axis) : "var(--muted)";
    return [h("span.axis", { style: `--tint:${tint}` }, h("b", name), select, text, slider), update];
  }

  /** The role for the axis that gives up `role` to `axis`: they swap, unless the other has no three colours. */
  private freed(axis: number, role: Role): Role {
    return this.roles[axis] === "colour" && this.shape[this.axis(role)] !== 3 ? "slice" : this.roles[axis];
  }
}
