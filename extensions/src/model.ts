/** The payload that Python sends, and what a view is given to draw its part of it. */

export const MIME_TYPE = "application/vnd.tensor-workbench.trace+json";
export const PAYLOAD_VERSION = 1;

/** A line of source. Views refer to one by its index in `Payload.places`. */
export interface Place {
  file: string;
  label: string;
  line: number;
  function: string;
  text: string;
}

/** The notebook cell that a place's file stands for, with its source as it was numbered when it ran. */
export interface Cell {
  notebook: string;
  id: string;
  source?: string;
}

export interface Report {
  id: string;
  title: string;
  finding: string;
  tone: "info" | "good" | "warning" | "error";
  notes: string[];
  data: unknown;
}

export interface Payload {
  version: number;
  title: string;
  preferred: string;
  notes: string[];
  places: Place[];
  /** By `Place.file`. */
  cells?: Record<string, Cell>;
  views: Report[];
  /** The text form, which an exported page carries for `tensor-workbench view`. */
  text?: string;
}

/** What a search may find a place by: its code, and its name as links and as sentences write it. */
export const placeText = (place?: Place): string =>
  place ? `${place.text} ${place.label}:${place.line} ${place.label} line ${place.line}` : "";

/** What all tabs have selected: an index into the trace's events, a place, a layer's name, or several. */
export interface Selection {
  event?: number | null;
  place?: number | null;
  layer?: string;
}

export interface Context {
  places: Place[];
  /** The view has a whole page or panel, and should fill its height. */
  full: boolean;
  select(selection: Selection): void;
  /** Select a place's line in its cell or file. */
  jump(place: number): void;
  /** A button that names a place and jumps to it. */
  link(place: number | null | undefined): HTMLElement;
  /** A CSS colour such as `var(--accent)`, resolved for a canvas. */
  color(css: string): string;
}

export interface Drawing {
  /** Called when the tab comes into view after another tab has changed the selection. */
  reveal?(selection: Selection): void;
  /** Called when the theme or the size changes. */
  redraw?(): void;
  dispose?(): void;
}

export interface View<Data = never> {
  css: string;
  /** Called once, when `host` is first on screen. */
  draw(host: HTMLElement, data: Data, context: Context): Drawing;
}
