/** One tile of a grid on a canvas, as a heat map or as an image. */

import { h } from "../dom";
import { Grid } from "./blocks";

export const COLOURS = { positive: [232, 106, 12], negative: [47, 116, 240], NaN: [235, 30, 160], inf: [15, 175, 110] };

/** The axes that are drawn. Any may be -1, for none. */
export interface Axes {
  rows: number;
  columns: number;
  colour: number;
}

export interface Shading {
  image: boolean;
  low: number;
  high: number;
  /** Under 1 for a picture that is strong everywhere, so that a NaN stands out. */
  opacity?: number;
}

export function shading(grid: Grid, image: boolean): Shading {
  const finite = grid.finite();
  const low = finite.reduce((a, b) => Math.min(a, b), 0);
  return { image, low, high: finite.reduce((a, b) => Math.max(a, b), 0) };
}

/** A heat map shows strength by opacity, so that it suits light and dark themes. */
function pixel(values: number[], { image, low, high, opacity = 1 }: Shading): number[] {
  if (values.some(Number.isNaN)) return [...COLOURS.NaN, 255];
  if (!values.every(Number.isFinite)) return [...COLOURS.inf, 255];
  if (image) return [...[0, 1, 2].map((i) => (255 * ((values[i] ?? values[0]) - low)) / (high - low || 1)), 255];
  const alpha = 255 * opacity * (Math.abs(values[0]) / (Math.max(high, -low) || 1)) ** 0.7;
  return [...(values[0] < 0 ? COLOURS.negative : COLOURS.positive), alpha];
}

export interface Pointing {
  /** Each is given the cells under the pointer: one, or one for each colour. */
  hover(cells: number[][] | null): void;
  click(cells: number[][]): void;
}

export function picture(
  grid: Grid,
  corner: number[],
  axes: Axes,
  shades: Shading,
  [mostWidth, mostHeight]: number[],
  pointing: Pointing,
): HTMLElement {
  const [height, width, depth] = [axes.rows, axes.columns, axes.colour].map((axis) => grid.shape[axis] ?? 1);
  const cellsAt = (row: number, column: number) =>
    Array.from({ length: depth }, (_, colour) =>
      corner.map((i, axis) =>
        axis === axes.rows ? row : axis === axes.columns ? column : axis === axes.colour ? colour : i,
      ),
    );
  const image = new ImageData(width, height);
  for (let row = 0; row < height; row++) {
    for (let column = 0; column < width; column++) {
      const values = cellsAt(row, column).map((cell) => grid.value(cell));
      image.data.set(pixel(values, shades), 4 * (row * width + column));
    }
  }
  const under = ({ offsetX, offsetY }: MouseEvent) => {
    const part = (offset: number, size: number, n: number) =>
      Math.max(0, Math.min(n - 1, Math.floor((offset / size) * n)));
    return cellsAt(part(offsetY, canvas.clientHeight, height), part(offsetX, canvas.clientWidth, width));
  };
  const canvas = h("canvas", {
    width,
    height,
    role: "img",
    "aria-label": shades.image ? "Image" : "Heat map",
    onpointermove: (event: MouseEvent) => pointing.hover(under(event)),
    onpointerleave: () => pointing.hover(null),
    onclick: (event: MouseEvent) => pointing.click(under(event)),
  }) as HTMLCanvasElement;
  canvas.getContext("2d")!.putImageData(image, 0, 0);
  // Elements are square where that leaves the picture large enough to point at.
  const span = (axis: number, n: number) => {
    if (axis < 0) return 1;
    const [first, last] = [0, n - 1].map((i) => grid.ranges(corner.map((at, each) => (each === axis ? i : at)))[axis]);
    return last[1] - first[0];
  };
  const [down, across] = [span(axes.rows, height), span(axes.columns, width)];
  const zoom = Math.min(20, mostWidth / across, mostHeight / down);
  const size = (elements: number, n: number, most: number) =>
    Math.round(Math.max(elements * zoom, shades.image ? 0 : Math.min(n, most / 2), 20));
  canvas.style.width = `${size(across, width, mostWidth)}px`;
  canvas.style.height = `${size(down, height, mostHeight)}px`;
  return canvas;
}
