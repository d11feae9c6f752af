/** The timeline's bars: columns of numbers, sorted by row and then by time, and the searches over them. */

export type Label = [name: string, kind: string, place: number | null, detail: string, hue: number];

export interface PackedBars {
  extent: number;
  lanes: { name: string; rows: number[] }[];
  labels: Label[];
  start: string;
  length: string;
  label: string;
  event: string;
}

/** The bars `from` up to `to`, drawn at height `y` unless their lane is folded above them. */
export interface Row {
  from: number;
  to: number;
  y: number;
}

/** A thread, a stream or a rank. It shows its first `depth` rows. */
export interface Lane {
  name: string;
  y: number;
  rows: Row[];
  depth: number;
}

export const ROW_HEIGHT = 18;
const LANE_TITLE = 20;

export function unpack(base64: string): ArrayBuffer {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes.buffer;
}

/** The first index from `from` up to `to` whose value is above `limit`. */
export function firstAbove(values: Float64Array, limit: number, from = 0, to = values.length): number {
  while (from < to) {
    const middle = (from + to) >>> 1;
    if (values[middle] > limit) to = middle;
    else from = middle + 1;
  }
  return from;
}

export class Bars {
  readonly extent: number;
  readonly labels: Label[];
  readonly start: Float64Array;
  readonly length: Float32Array;
  readonly label: Uint32Array;
  /** The index of each bar's event, or minus the number of spans merged into it. */
  readonly event: Int32Array;
  readonly lanes: Lane[];
  readonly titled: boolean;
  /** The rows in sight. */
  rows: Row[] = [];
  height = 0;
  private fittingDepth = Infinity;

  constructor(packed: PackedBars) {
    this.extent = packed.extent;
    this.labels = packed.labels;
    this.start = new Float64Array(unpack(packed.start));
    this.length = new Float32Array(unpack(packed.length));
    this.label = new Uint32Array(unpack(packed.label));
    this.event = new Int32Array(unpack(packed.event));
    let from = 0;
    this.lanes = packed.lanes.map(({ name, rows }) => ({
      name,
      y: 0,
      rows: rows.map((size) => ({ from, to: (from += size), y: 0 })),
      depth: rows.length,
    }));
    this.titled = this.lanes.length > 1 || this.lanes[0]?.name !== "main";
    this.arrange();
  }

  /** Fold the deepest lanes until all fit in `height`, so that they can be compared. */
  fit(height: number): void {
    if (this.lanes.length < 2) return;
    for (let depth = Math.max(...this.lanes.map((lane) => lane.depth)); depth > 3 && this.height > height;) {
      this.fittingDepth = --depth;
      for (const lane of this.lanes) lane.depth = Math.min(lane.depth, depth);
      this.arrange();
    }
  }

  /** Unfold a lane, or fold a whole one. */
  toggle(lane: Lane): void {
    const { length } = lane.rows;
    lane.depth = lane.depth < length ? length : length > this.fittingDepth ? this.fittingDepth : 1;
    this.arrange();
  }

  private arrange(): void {
    this.height = 0;
    this.rows = this.lanes.flatMap((lane) => {
      lane.y = this.height;
      const top = lane.y + (this.titled ? LANE_TITLE : 0);
      lane.rows.forEach((row, i) => (row.y = top + i * ROW_HEIGHT));
      this.height = top + lane.depth * ROW_HEIGHT + 4;
      return lane.rows.slice(0, lane.depth);
    });
  }

  laneTitledAt(y: number): Lane | undefined {
    return this.lanes.find((lane) => this.titled && y >= lane.y && y < lane.y + LANE_TITLE);
  }

  laneOf(bar: number): Lane {
    return this.lanes.find((lane) => bar < lane.rows.at(-1)!.to)!;
  }

  /** Call `draw` for a row's visible bars. Bars within a pixel already drawn are skipped, so the cost is the width's. */
  visit(row: Row, left: number, right: number, width: number, draw: (bar: number, x: number, w: number) => void): void {
    const scale = width / (right - left);
    let bar = Math.max(firstAbove(this.start, left, row.from, row.to) - 1, row.from);
    while (bar < row.to && this.start[bar] <= right) {
      const x = Math.max((this.start[bar] - left) * scale, 0);
      const end = Math.min((this.start[bar] + this.length[bar] - left) * scale, width);
      if (end >= 0) draw(bar, x, end - x);
      if (end - x >= 1 || end < 0) bar++;
      // Of the bars that start in this pixel, only the last can reach beyond it.
      else bar = Math.max(firstAbove(this.start, left + (Math.floor(x) + 1) / scale, bar, row.to) - 1, bar + 1);
    }
  }

  /** The bar at a time and height, give or take `slack` nanoseconds, or -1. */
  at(time: number, y: number, slack: number): number {
    const row = this.rows.find((row) => y >= row.y && y < row.y + ROW_HEIGHT);
    if (!row) return -1;
    const next = firstAbove(this.start, time, row.from, row.to);
    if (next > row.from && this.start[next - 1] + this.length[next - 1] >= time - slack) return next - 1;
    return next < row.to && this.start[next] <= time + slack ? next : -1;
  }

  rowOf(bar: number): Row {
    return this.laneOf(bar).rows.find((row) => bar < row.to)!;
  }

  /** The bars whose label is among `wanted`, longest first. */
  matching(wanted: boolean[]): number[] {
    const found: number[] = [];
    this.label.forEach((label, bar) => wanted[label] && found.push(bar));
    return found.sort((a, b) => this.length[b] - this.length[a]);
  }
}
