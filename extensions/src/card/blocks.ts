/** Parts of a tensor as Python sends them, and the grids of cells that are drawn from them. */

import { unpack } from "../profile/bars";

export type Range = [start: number, stop: number];

/** Where a step is over 1, a cell holds a NaN if it covers one, and otherwise its value of the largest magnitude. */
export interface PackedBlock {
  ranges: Range[];
  steps: number[];
  type: keyof typeof ARRAYS;
  values: string;
}

/** Ranges of the tensor, in at most `most` cells along each axis. */
export interface Wanted {
  ranges: Range[];
  most: number[];
}

const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};

const cells = ([start, stop]: Range, step: number) => Math.ceil((stop - start) / step);
const strides = (shape: number[]) => shape.map((_, axis) => shape.slice(axis + 1).reduce((a, b) => a * b, 1));
const strength = (value: number) => (Number.isNaN(value) ? Infinity : Math.min(Math.abs(value), Number.MAX_VALUE));

export class Block {
  readonly ranges: Range[];
  readonly steps: number[];
  readonly values: ArrayLike<number | bigint>;

  constructor({ ranges, steps, type, values }: PackedBlock) {
    this.ranges = ranges;
    this.steps = steps;
    this.values = new ARRAYS[type](unpack(values));
  }

  /** Whether it holds the ranges, and mixes nothing else into them along the axes that are not `drawn`. */
  covers({ ranges, most }: Wanted, drawn: number[]): boolean {
    return ranges.every(([start, stop], axis) => {
      const [from, to] = this.ranges[axis];
      const exact = this.steps[axis] === 1 || (most[axis] === 1 && from === start && to === stop);
      return from <= start && stop <= to && (exact || drawn.includes(axis));
    });
  }

  /** How many times coarser it is than is wanted. */
  coarseness({ ranges, most }: Wanted): number {
    return Math.max(...ranges.map((range, axis) => this.steps[axis] / cells(range, most[axis])), 1);
  }
}

/** What is wanted of a block, pooled further where the block has more cells than that. */
export class Grid {
  readonly shape: number[];
  private first: number[];
  private last: number[];
  private group: number[];
  private strides: number[];
  private winners: Int32Array;

  constructor(
    private block: Block,
    { ranges, most }: Wanted,
  ) {
    const { steps, values } = block;
    this.first = ranges.map(([start], axis) => Math.floor((start - block.ranges[axis][0]) / steps[axis]));
    this.last = ranges.map(([, stop], axis) => cells([block.ranges[axis][0], stop], steps[axis]));
    this.group = most.map((n, axis) => cells([this.first[axis], this.last[axis]], n));
    this.shape = this.group.map((group, axis) => cells([this.first[axis], this.last[axis]], group));
    this.strides = strides(this.shape);
    this.winners = new Int32Array(this.shape[0] * this.strides[0]).fill(-1);
    const from = strides(block.ranges.map((range, axis) => cells(range, steps[axis])));
    const visit = (axis: number, source: number, target: number): void => {
      if (axis === ranges.length) {
        const held = this.winners[target];
        if (held < 0 || strength(Number(values[source])) > strength(Number(values[held])))
          this.winners[target] = source;
        return;
      }
      for (let i = this.first[axis]; i < this.last[axis]; i++) {
        const cell = Math.floor((i - this.first[axis]) / this.group[axis]);
        visit(axis + 1, source + i * from[axis], target + cell * this.strides[axis]);
      }
    };
    visit(0, 0, 0);
  }

  private at(cell: number[]): number | bigint {
    return this.block.values[this.winners[cell.reduce((sum, i, axis) => sum + i * this.strides[axis], 0)]];
  }

  value(cell: number[]): number {
    return Number(this.at(cell));
  }

  finite(): number[] {
    return Array.from(this.winners, (i) => Number(this.block.values[i])).filter(Number.isFinite);
  }

  /** The shortest text that stands for the value exactly. */
  text(cell: number[]): string {
    const value = this.at(cell);
    if (typeof value === "bigint" || !(this.block.values instanceof Float32Array) || !Number.isFinite(value)) {
      return String(value).replace("Infinity", "inf");
    }
    let digits = 1;
    while (Math.fround(Number(value.toPrecision(digits))) !== value && digits < 9) digits++;
    return String(Number(value.toPrecision(digits)));
  }

  /** The elements that a cell covers. */
  ranges(cell: number[]): Range[] {
    return cell.map((i, axis) => {
      const [from, to] = this.block.ranges[axis];
      const edge = (n: number) => Math.min(this.first[axis] + n * this.group[axis], this.last[axis]);
      return [from + edge(i) * this.block.steps[axis], Math.min(from + edge(i + 1) * this.block.steps[axis], to)];
    });
  }
}
