/** Dispatch keys and table entries, as the dispatch view and the table view both show them. */

import { chip, h, hue, prose } from "../dom";
import * as events from "../events";
import { Context, View } from "../model";

/** A site that was a location has become a place. */
export type Step = Omit<events.Step, "site"> & { site?: number | string | null };

/** By how a key's name begins. The rest are the CPU's colour. */
const KEY_HUES = Object.entries({
  Autograd: 1,
  CUDA: 2,
  Dims: 3,
  Transform: 4,
  FuncTorch: 4,
  Record: 5,
  Autocast: 5,
  Python: 6,
  Meta: 7,
  StaleView: 7,
  ADInplace: 7,
});
const keyHue = (key: string) => KEY_HUES.find(([start]) => key.startsWith(start))?.[1] ?? 0;

export const ran = (step: Step): boolean => !["fallthrough", "excluded", "missing"].includes(step.action);
export const keyColor = (step: Step): string => (ran(step) ? hue(keyHue(step.key)) : "var(--muted)");
export const keyChip = (step: Step): HTMLElement => chip(step.key, keyColor(step), step.why);

export function site(step: Step, context: Context): HTMLElement {
  return typeof step.site === "string" ? h("span.muted", step.site) : context.link(step.site);
}

export const table: View<{ tables: { signature: string; entries: Step[] }[] }> = {
  css: ".dispatch-table { padding: 0 14px 8px; overflow: auto } .dispatch-table .passed { color: var(--muted) }",
  draw(host, { tables }, context) {
    const row = (entry: Step) =>
      h(
        ran(entry) ? "tr" : "tr.passed",
        h("td", keyChip(entry)),
        h("td", entry.action),
        h("td.mono", entry.kernel),
        h("td", prose(entry.reason ?? "")),
        h("td", site(entry, context)),
      );
    const parts = tables.map(({ signature, entries }) => [
      h(
        "tr",
        h("th", { colspan: 5, style: "padding-right:0" }, h("pre.wrap", { style: "color:var(--fg)" }, signature)),
      ),
      h(
        "tr",
        ["Key, by priority", "Entry", "Kernel", "Why", "Registered at"].map((text) => h("th", text)),
      ),
      entries.map(row),
    ]);
    host.append(h("div.dispatch-table", h("table", parts)));
    return {};
  },
};
