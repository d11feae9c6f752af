/** The timeline's behaviour: zooming, panning, pointing, selecting and searching. */

import { count, duration, fill, h, size } from "../dom";
import { Context, placeText } from "../model";
import { Bars, Label, Lane, ROW_HEIGHT, firstAbove } from "./bars";
import { AXIS_HEIGHT, Mark, Memory, Painter, Scene, span } from "./painter";

const NARROWEST_NS = 20;
const TALLEST = 440;

const canvas = (name: string) => h(`canvas.${name}`) as HTMLCanvasElement;

export class Timeline {
  readonly node: HTMLElement;
  private minimap = canvas("minimap");
  private flame = canvas("flame");
  private track = canvas("memory");
  private scroller: HTMLElement;
  private tip = h("div.tip", { hidden: true });
  private status = h("div.status", { "aria-live": "polite" });
  private range = h("span.range.muted.figure");
  private found = h("span.found.muted");
  private search = h("input", { type: "search", placeholder: "Search spans and lines", "aria-label": "Search spans" });
  private painter: Painter;
  private scene: Scene;
  private matches: number[] = [];
  private frame = 0;

  constructor(
    private bars: Bars,
    marks: Mark[],
    private memory: Memory | null,
    private context: Context,
  ) {
    this.painter = new Painter(bars, marks);
    this.scene = { left: 0, right: bars.extent, scroll: 0, selected: -1 };
    bars.fit((context.full ? 0.52 * innerHeight : TALLEST) - AXIS_HEIGHT);
    this.scroller = h(
      "div.scroller",
      { tabindex: 0, role: "application", "aria-label": "Timeline" },
      h("div", this.flame),
    );
    this.resize();
    const button = (label: string, title: string, onclick: () => void) =>
      h("button.button", { title, "aria-label": title, onclick }, label);
    this.node = h(
      "div.timeline",
      h(
        "div.toolbar",
        this.search,
        this.found,
        h("span.grow"),
        this.range,
        button("−", "Zoom out", () => this.zoom(2)),
        button("+", "Zoom in", () => this.zoom(0.5)),
        button("Fit", "Show everything", () => this.show(0, bars.extent)),
      ),
      h("div.tracks", this.minimap, this.scroller, memory && this.track, this.tip),
      this.status,
    );
    this.select(-1);
    this.listen();
  }

  redraw(): void {
    this.painter.restyle(this.context);
    this.paint();
  }

  dispose(): void {
    cancelAnimationFrame(this.frame);
  }

  show(left: number, right: number): void {
    const { extent } = this.bars;
    const width = Math.min(Math.max(right - left, NARROWEST_NS, extent * 1e-12), extent);
    this.scene.left = Math.min(Math.max(left, 0), extent - width);
    this.scene.right = this.scene.left + width;
    this.schedule();
  }

  select(bar: number): void {
    this.scene.selected = bar;
    const hint = "Drag to pan, Ctrl+scroll or W and S to zoom, double-click a span to fit it.";
    const place = bar < 0 ? null : this.bars.labels[this.bars.label[bar]][2];
    fill(this.status, bar < 0 ? h("span.muted.clip", hint) : [this.describe(bar), this.context.link(place)]);
    this.schedule();
  }

  /** Select a bar and bring it into view. */
  goTo(bar: number): void {
    const [start, length] = [this.bars.start[bar], this.bars.length[bar]];
    const { left, right } = this.scene;
    if (start < left || start + length > right || length < (right - left) / 100)
      this.show(start - length * 2, start + length * 3);
    const row = this.bars.rowOf(bar);
    if (!this.bars.rows.includes(row)) this.toggle(this.bars.laneOf(bar));
    const { y } = row;
    const lowest = y + ROW_HEIGHT + AXIS_HEIGHT - this.scroller.clientHeight;
    this.scroller.scrollTop = Math.min(Math.max(this.scroller.scrollTop, lowest), y);
    this.select(bar);
  }

  /** Dim all but the bars that pass `test`, or none without one. */
  highlight(test?: (label: Label) => boolean): void {
    this.scene.wanted = test && this.bars.labels.map(test);
    this.matches = this.scene.wanted ? this.bars.matching(this.scene.wanted) : [];
    fill(
      this.found,
      test && `${count(this.matches.length, "bar")}${this.matches.length ? ", Enter steps from the longest" : ""}`,
    );
    this.schedule();
  }

  private resize(): void {
    const height = `${this.bars.height + AXIS_HEIGHT}px`;
    this.flame.parentElement!.style.height = height;
    this.flame.style.height = `min(${height}, ${this.context.full ? "52vh" : `${TALLEST}px`})`;
    this.scroller.style.height = this.flame.style.height;
  }

  private toggle(lane: Lane): void {
    this.bars.toggle(lane);
    this.resize();
    this.schedule();
  }

  private describe(bar: number): HTMLElement[] {
    const [name, kind, , detail] = this.bars.labels[this.bars.label[bar]];
    const merged = -this.bars.event[bar];
    return [
      h("b.figure", duration(this.bars.length[bar])),
      h("code.clip", merged > 0 ? `${count(merged, "merged span")}, the longest ${name}` : name),
      h("span.muted.clip", [kind === "span" ? "" : kind, detail].filter(Boolean).join(" · ")),
    ];
  }

  private choose(bar: number): void {
    if (bar < 0) return;
    const event = this.bars.event[bar];
    this.context.select({ event: event < 0 ? null : event, place: this.bars.labels[this.bars.label[bar]][2] });
  }

  private schedule(): void {
    this.frame ||= requestAnimationFrame(() => this.paint());
  }

  private paint(): void {
    this.frame = 0;
    if (!this.flame.clientWidth) return;
    this.scene.scroll = this.scroller.scrollTop;
    this.range.textContent = span(this.scene.left, this.scene.right);
    this.painter.flame(this.flame, this.scene);
    this.painter.minimap(this.minimap, this.scene);
    if (this.memory) this.painter.memory(this.track, this.scene, this.memory);
  }

  private zoom(factor: number, about = (this.scene.left + this.scene.right) / 2): void {
    const { left, right } = this.scene;
    factor = Math.max(factor, NARROWEST_NS / (right - left));
    this.show(about - (about - left) * factor, about + (right - about) * factor);
  }

  private pan(pixels: number): void {
    const by = pixels * this.pixel;
    this.show(this.scene.left + by, this.scene.right + by);
  }

  private get pixel(): number {
    return (this.scene.right - this.scene.left) / this.flame.clientWidth;
  }

  private timeAt(event: MouseEvent): number {
    return this.scene.left + event.offsetX * this.pixel;
  }

  private barAt(event: MouseEvent): number {
    if (event.offsetY < AXIS_HEIGHT) return -1;
    return this.bars.at(this.timeAt(event), event.offsetY - AXIS_HEIGHT + this.scene.scroll, 2 * this.pixel);
  }

  private point(event: MouseEvent, content: HTMLElement[] | null): void {
    this.tip.hidden = !content;
    if (!content) return;
    const box = this.tip.parentElement!.getBoundingClientRect();
    fill(this.tip, content);
    this.tip.style.left = `${Math.max(Math.min(event.clientX - box.left + 12, box.width - this.tip.offsetWidth), 0)}px`;
    this.tip.style.top = `${event.clientY - box.top + 16}px`;
  }

  private listen(): void {
    const { flame, minimap, scroller, bars, memory } = this;
    let last = { x: 0, y: 0, travelled: 0 };
    flame.onpointerdown = (event) => {
      flame.setPointerCapture(event.pointerId);
      last = { x: event.clientX, y: event.clientY, travelled: 0 };
    };
    flame.onpointermove = (event) => {
      const dragging = flame.hasPointerCapture(event.pointerId);
      const bar = dragging ? -1 : this.barAt(event);
      this.point(event, bar < 0 ? null : this.describe(bar));
      if (!dragging) return;
      const [dx, dy] = [last.x - event.clientX, last.y - event.clientY];
      last = { x: event.clientX, y: event.clientY, travelled: last.travelled + Math.hypot(dx, dy) };
      scroller.scrollTop += dy;
      this.pan(dx);
    };
    flame.onclick = (event) => {
      if (last.travelled > 3) return;
      const lane = event.offsetY >= AXIS_HEIGHT && bars.laneTitledAt(event.offsetY - AXIS_HEIGHT + this.scene.scroll);
      if (lane) return this.toggle(lane);
      this.select(this.barAt(event));
      this.choose(this.scene.selected);
    };
    flame.ondblclick = (event) => this.fit(this.barAt(event));
    flame.onwheel = (event) => {
      // A plain scroll belongs to the notebook.
      const zooming = event.ctrlKey || event.metaKey;
      if (!zooming && !event.shiftKey && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
      event.preventDefault();
      if (zooming) this.zoom(1.01 ** Math.max(Math.min(event.deltaY, 40), -40), this.timeAt(event));
      else this.pan(event.deltaX || event.deltaY);
    };
    this.track.onpointermove = (event) =>
      this.point(event, [h("b", size(memory!.total[firstAbove(memory!.time, this.timeAt(event)) - 1] ?? 0))]);
    flame.onpointerleave = this.track.onpointerleave = (event) => this.point(event, null);
    minimap.onpointerdown = minimap.onpointermove = (event) => {
      if (event.type === "pointerdown") minimap.setPointerCapture(event.pointerId);
      if (!minimap.hasPointerCapture(event.pointerId)) return;
      const { left, right } = this.scene;
      const half = right - left < bars.extent ? (right - left) / 2 : bars.extent / 10;
      const centre = (event.offsetX * bars.extent) / minimap.clientWidth;
      this.show(centre - half, centre + half);
    };
    scroller.onscroll = () => this.schedule();
    scroller.onkeydown = (event) => this.press(event);
    this.search.oninput = () => {
      const query = (this.search as HTMLInputElement).value.trim().toLowerCase();
      const text = (name: string, place?: number | null) => `${name} ${placeText(this.context.places[place ?? -1])}`;
      this.highlight(query ? ([name, , place]) => text(name, place).toLowerCase().includes(query) : undefined);
    };
    this.search.onkeydown = (event) => (event.key === "Enter" && !event.shiftKey ? this.nextMatch() : undefined);
  }

  private fit(bar: number): void {
    const [start, length] = bar < 0 ? [0, this.bars.extent] : [this.bars.start[bar], this.bars.length[bar]];
    this.show(start - length * 0.03, start + length * 1.03);
  }

  private nextMatch(): void {
    if (!this.matches.length) return;
    this.goTo(this.matches[(this.matches.indexOf(this.scene.selected) + 1) % this.matches.length]);
    this.choose(this.scene.selected);
  }

  private press(event: KeyboardEvent): void {
    const actions: [string[], () => void][] = [
      [["w", "+", "="], () => this.zoom(1 / 1.5)],
      [["s", "-"], () => this.zoom(1.5)],
      [["a", "ArrowLeft"], () => this.pan(-80)],
      [["d", "ArrowRight"], () => this.pan(80)],
      [["f"], () => this.fit(this.scene.selected)],
      [["0"], () => this.fit(-1)],
      [["Enter"], () => this.nextMatch()],
    ];
    const action = actions.find(([keys]) => keys.includes(event.key))?.[1];
    if (!action || event.ctrlKey || event.metaKey || (event.shiftKey && event.key === "Enter")) return;
    event.preventDefault();
    action();
  }
}
