/** The batching view: the shapes that the code sees beside the physical ones, with a colour for each batch axis. */

import { Child, chip, count, duration, fill, h, hue, meter, percent, python, size } from "../dom";
import { List } from "../list";
import { Context, View } from "../model";
import css from "./batching.css";

interface Value {
  name?: string;
  shape: number[];
  /** Each size, with its index in `Data.axes` if it is a batch axis. */
  physical: [number, number | null][];
}

interface Row {
  name: string;
  place: number | null;
  backward: boolean;
  rule: string;
  inputs: Value[];
  outputs: Value[];
  contracted: number[];
  events: number[];
  calls: number;
  ns: number;
  loops: number;
  copied: number;
}

interface Data {
  ns: number;
  axes: { label: string; sizes: number[] }[];
  rows: Row[];
}

const SQUEEZES = ["without-sizes", "brief-broadcasts", "initials"];

/** A row, or the line of source that heads some. */
type Item = { row: Row; heading: boolean };

function axis(data: Data, number: number, text: Child, variant = "", title?: string): HTMLElement {
  const attributes = { style: `--tint:${hue(number)}`, "data-axis": number, title };
  // Shortened, `vmap2` keeps its first letter and its number.
  const [, initial, rest, digits] = /^(.?)(.*?)(\d*)$/su.exec(data.axes[number].label)!;
  return h(
    `span.axis.${variant}`,
    attributes,
    h("b", initial, h("span.rest", rest), digits),
    text !== null && h("span.extent", text),
  );
}

const axesOf = (values: Value[]) =>
  new Set(values.flatMap((v) => v.physical.flatMap(([, n]) => (n === null ? [] : n))));

function physical(value: Value, row: Row, data: Data): HTMLElement {
  const own = axesOf([value]);
  const input = row.inputs.includes(value);
  const broadcast = input ? [...axesOf(row.inputs)].filter((number) => !own.has(number)) : [];
  return h(
    "span.shape",
    broadcast.map((number) => axis(data, number, null, "broadcast", "Absent here, so broadcast")),
    value.physical.map(([extent, number]) => {
      if (number === null) return h("span.axis", extent);
      return input && row.contracted.includes(number)
        ? axis(data, number, extent, "contracted", "Summed away")
        : axis(data, number, extent);
    }),
    !value.physical.length && !broadcast.length && h("span.axis", "·"),
  );
}

function flow(row: Row, data: Data): HTMLElement {
  const shapes = (values: Value[]) => values.map((value) => physical(value, row, data));
  return h("span.cell.physical", shapes(row.inputs), h("span.muted", "→"), shapes(row.outputs));
}

const seen = (value: Value) => `[${value.shape.join(",")}]`;

function how(row: Row, data: Data): Child {
  return [
    row.loops
      ? chip(count(row.loops, "loop"), "var(--error)", row.rule)
      : h("span.muted.clip", { title: row.rule }, row.rule.replaceAll("_", " ")),
    row.contracted.map((number) => h("span.summed", chip(`Σ ${data.axes[number].label}`, hue(number), "Summed away"))),
    row.copied > 0 && chip(`copy ${size(row.copied)}`, "var(--warning)", "Copied for batching"),
  ];
}

function render({ row, heading }: Item, data: Data, context: Context): HTMLElement {
  if (heading) {
    return h(
      "div.heading",
      row.loops > 0 && chip("fallback", "var(--error)"),
      row.backward && chip("backward of", hue(1)),
      context.link(row.place),
      h("code.clip.grow", python(context.places[row.place ?? -1]?.text ?? "")),
    );
  }
  return h(
    row.loops ? "div.columns.fallback" : "div.columns",
    h("code.clip", h("b", row.name.replace(/^prim\./, "")), row.calls > 1 && h("span.muted", ` ×${row.calls}`)),
    h("code.seen.muted.clip", `${row.inputs.map(seen).join(" ")} → ${row.outputs.map(seen).join(" ")}`),
    flow(row, data),
    h("span.cell", how(row, data)),
    h(
      "span.cell",
      { title: duration(row.ns) },
      meter(row.ns / data.ns, row.loops ? "var(--error)" : undefined),
      h("span.figure.muted", percent(row.ns, data.ns)),
    ),
  );
}

function detail(row: Row, data: Data, context: Context): Child {
  const line = (value: Value, name?: string) =>
    h("tr", h("td.muted", name), h("td.mono", seen(value)), h("td", physical(value, row, data)));
  return [
    h("h3", row.name, context.link(row.place)),
    h("div.chips", how(row, data), h("span.muted", `· ${duration(row.ns)} in ${count(row.calls, "call")}`)),
    h(
      "table",
      row.inputs.map((value) => line(value, value.name)),
      row.outputs.map((value) => line(value, "→")),
    ),
  ];
}

const widest = (rows: Row[], width: (row: Row) => number) => rows.reduce((most, row) => Math.max(most, width(row)), 0);
const valuesOf = (row: Row) => [...row.inputs, ...row.outputs];

/** The few rows whose physical shapes may be the widest. */
function busiest(rows: Row[], data: Data): Row[] {
  const label = (number: number | null) => (number === null ? 2 : data.axes[number].label.length + 2);
  const width = (row: Row) =>
    [...axesOf(row.inputs)].reduce((sum, number) => sum + label(number) * row.inputs.length, 0) +
    valuesOf(row).reduce((sum, value) => sum + 3 * value.physical.length, 0) +
    [...axesOf(row.outputs)].reduce((sum, number) => sum + label(number), 0);
  return rows
    .map((row) => ({ row, width: width(row) }))
    .sort((a, b) => b.width - a.width)
    .slice(0, 8)
    .map(({ row }) => row);
}

export const batching: View<Data> = {
  css,
  draw(host, data, context) {
    const group = (row?: Row) => row && `${row.place} ${row.backward} ${row.loops > 0}`;
    const items = data.rows.flatMap((row, i) =>
      (group(row) === group(data.rows[i - 1]) ? [false] : [true, false]).map((heading) => ({ row, heading })),
    );
    const panel = h("div.detail", { hidden: true });
    const inspect = ({ row, heading }: Item) => {
      panel.hidden = heading;
      fill(panel, detail(row, data, context));
    };
    const list = new List<Item>({
      role: "listbox",
      label: "Batched operators",
      rowHeight: 26,
      render: (item) => render(item, data, context),
      onSelect(item) {
        inspect(item);
        context.select({ event: item.heading ? null : item.row.events[0], place: item.row.place });
      },
      onKey(key, { row }) {
        if (key === "Enter" && row.place !== null) context.jump(row.place);
        return key === "Enter";
      },
    });
    // Following an axis dims the others.
    const focus = h("style");
    let pinned: number | null = null;
    const follow = (number: number | null) => {
      fill(focus, number !== null && `.batching .list .axis:not([data-axis="${number}"]) { opacity: 0.25 }`);
      legend.forEach((button, i) => (button.ariaPressed = String(i === pinned)));
    };
    const legend = data.axes.map(({ sizes }, number) =>
      h(
        "button.shape",
        {
          title: "Follow this axis",
          "aria-pressed": false,
          onclick: () => follow((pinned = pinned === number ? null : number)),
          onmouseenter: () => follow(number),
          onmouseleave: () => follow(pinned),
        },
        axis(data, number, sizes.join(", ")),
      ),
    );
    const key = (variant: string) =>
      h(
        "span.muted",
        h("span.shape", h(`span.axis.${variant}`, { style: "--tint:var(--muted)", "data-axis": "" }, h("b", "n"))),
        ` ${variant}`,
      );
    const ruler = h(
      "div.ruler",
      { "aria-hidden": true },
      busiest(data.rows, data).map((row) => flow(row, data)),
    );
    const titles = ["Operator", "Your code sees", "Physical", "Rule", "Time"].map((title) => h("h4", title));
    host.append(
      h(
        "div.batching",
        focus,
        h(
          "div.toolbar",
          legend,
          h("span.keys", key("broadcast"), data.rows.some((row) => row.contracted.length) && key("contracted")),
        ),
        h("div.columns.titles", titles),
        ruler,
        list.node,
        panel,
      ),
    );
    // Columns are as wide as their contents. If the shapes still do not fit, more and more is left to the legend.
    const names = Math.min(
      170,
      20 + 7.3 * widest(data.rows, (row) => Math.max(7, row.name.replace(/^prim\./, "").length + 1)),
    );
    const shapes = Math.min(
      240,
      6.7 * widest(data.rows, (row) => Math.max(18, valuesOf(row).map(seen).join(" ").length + 2)),
    );
    const redraw = () => {
      // When narrow, the physical shapes keep their room: what the code sees is in the panel below.
      const narrow = host.classList.toggle("narrow", host.clientWidth < names + shapes + 560);
      const columns = narrow
        ? `min(${names}px, 18%) minmax(0, 1fr) min(130px, 26%) 32px`
        : `${names}px ${shapes}px minmax(0, 1fr) min(170px, 18%) 76px`;
      host.style.setProperty("--columns", columns);
      host.classList.remove(...SQUEEZES);
      for (const squeeze of SQUEEZES) host.classList.toggle(squeeze, ruler.offsetWidth > titles[2].offsetWidth - 16);
      list.paint(false);
    };
    list.show(items);
    redraw();
    return {
      redraw,
      reveal({ event, place }) {
        const item =
          items.find(({ row, heading }) => !heading && row.events.includes(event ?? -1)) ??
          items.find(({ row }) => row.place === place);
        list.select(item, true);
        if (item) inspect(item);
      },
    };
  },
};
