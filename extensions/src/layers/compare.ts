/** The compare view: the distance between two runs at each layer, forward and backward. */

import { chip, h } from "../dom";
import { Difference } from "../events";
import { List } from "../list";
import { View } from "../model";
import { meant } from "./hierarchy";
import { LogChart, figure } from "./plot";

const COLUMNS = {
  inputs: "Inputs",
  weights: "Weights",
  outputs: "Outputs",
  gradient: "Gradient",
  weight_gradients: "Of weights",
};

interface Call extends Difference {
  name: string;
  place: number | null;
}

interface Data {
  calls: Call[];
  sides: { title: string; library: string; traits?: string[] }[];
}

export const compare: View<Data> = {
  css: "",
  draw(host, { calls, sides }, context) {
    const culprit = calls.findIndex((call) => call.culprit);
    const label = ({ name, call }: Call) => (call ? `${name} (call ${call + 1})` : name);
    const [forward, backward] = [new LogChart("Forward", "output", 168), new LogChart("Backward", "gradient", 168)];
    const keys = (Object.keys(COLUMNS) as (keyof typeof COLUMNS)[]).filter((key) =>
      calls.some((call) => call[key] !== null),
    );
    const style = (key: string) => `span.figure.broad${key.startsWith("weight") ? ".spare" : ""}`;
    const redraw = () => {
      const common = {
        labels: calls.map(label),
        flagged: [culprit],
        selected: calls.indexOf(list.selected!),
        onPick: (i: number) => list.select(calls[i]),
      };
      const line = (key: keyof typeof COLUMNS, style = "") => ({ values: calls.map((call) => call[key]), style });
      backward.draw({ ...common, lines: [line("weight_gradients", "faint"), line("gradient")] });
      forward.draw({
        ...common,
        lines: [line("outputs")],
        ceiling: calls.map((call, i) => (culprit < 0 || i <= culprit ? call.allowed || null : null)),
      });
    };
    const list: List<Call> = new List<Call>({
      role: "listbox",
      label: "Calls",
      rowHeight: 24,
      render: (call) =>
        h(
          "div",
          h(
            "span.name.clip",
            h("code", label(call)),
            call.culprit && chip("first", "var(--error)"),
            h("span.muted", call.type),
          ),
          h("span.spare", context.link(call.place)),
          keys.map((key) => h(`${style(key)}${call[key] ? "" : ".muted"}`, figure(call[key]))),
        ),
      onSelect(call) {
        context.select({ layer: call.name, place: call.place });
        redraw();
      },
    });
    const [before, after] = sides.map(({ title, library, traits = [] }) =>
      chip([title, library, ...traits].filter(Boolean).join(", ")),
    );
    const heading = h(
      "div.heading",
      keys.map((key) => h(style(key), COLUMNS[key])),
    );
    host.append(
      h(
        "div.model.compare",
        h(
          "div.toolbar",
          before,
          "→",
          after,
          h("span.muted", "Distance over size. Rounding could explain what is shaded. The faint line is of weights."),
        ),
        h("div.charts", forward.node, backward.node),
        h(
          "div.panes",
          h("div.layer-table", h("div.top", h("span.grow.muted", "Calls, as they returned"), heading), list.node),
        ),
      ),
    );
    list.show(calls);
    list.select(calls[Math.min(culprit + 3, calls.length - 1)], true);
    list.select(calls[Math.max(culprit, 0)], true);
    redraw();
    return {
      redraw,
      reveal(selection) {
        list.select(meant(calls, selection), true);
        redraw();
      },
    };
  },
};
