/** The split of a trace's time between Python, dispatch, compiling, kernels and communication. */

import { duration, h, hue, percent } from "../dom";

export type Split = Record<string, number>;

/** The eight hues, and after them red, for time spent waiting for other ranks or for a device. */
export const TINTS = [...Array.from({ length: 8 }, (_, n) => hue(n)), "var(--error)"];
const ACTIVITY_TINTS: Split = { Python: 0, Dispatch: 3, Compile: 1, Kernels: 2, Communication: 8, Other: 6 };

export const dot = (tint: number): HTMLElement => h("i.dot", { style: `background:${TINTS[tint]}` });
export const key = (label: string, tint: number, ...more: HTMLElement[]): HTMLElement =>
  h("span.key", dot(tint), label, more);
export const total = (split: Split): number => Object.values(split).reduce((sum, ns) => sum + ns, 0);
const parts = (split: Split) => Object.entries(split).filter(([, ns]) => ns > 0);

export function stack(split: Split): HTMLElement {
  const part = ([name, ns]: [string, number]) =>
    h("i", {
      title: `${name}: ${duration(ns)}`,
      style: `flex:${ns / total(split)};background:${TINTS[ACTIVITY_TINTS[name]]}`,
    });
  return h("div.stack", parts(split).map(part));
}

export function legend(split: Split, figures = true): HTMLElement[] {
  return parts(split).map(([name, ns]) =>
    key(
      name,
      ACTIVITY_TINTS[name],
      ...(figures ? [h("b", percent(ns, total(split))), h("span.muted", duration(ns))] : []),
    ),
  );
}
