/** The diff view: lines and operators, by how much their cost changed. Its styles are the profile's. */

import { Child, duration, fill, h, python, size } from "../dom";
import { View } from "../model";
import { Split, legend, stack, total } from "./split";
import { Column, sortable } from "./tables";

type Change = { name: string; kind: string; place: number | null } & Record<
  `${"before" | "after"}_${"ns" | "calls" | "bytes"}`,
  number
>;

const delta = (row: Change) => row.after_ns - row.before_ns;

function pane(title: string, rows: Change[], name: (row: Change) => Child, extra: Column<Change>): Child {
  const largest = Math.max(...rows.map((row) => Math.abs(delta(row))), 1);
  const change = (row: Change) => {
    const width = (50 * Math.abs(delta(row))) / largest;
    const style = `width:${width}%;margin-left:${delta(row) < 0 ? 50 - width : 50}%;background:var(--tone)`;
    const text = `${delta(row) < 0 ? "−" : "+"}${duration(Math.abs(delta(row)))}`;
    return h(`span.change.${delta(row) > 0 ? "error" : "good"}`, text, h("span.meter", h("i", { style })));
  };
  const time = (ns: number) => (ns ? duration(ns) : "–");
  const columns: Column<Change>[] = [
    { title: "Name", value: (row) => row.name, show: (row) => h("div", { title: row.name }, name(row)) },
    { title: "Before", value: (row) => row.before_ns, show: (row) => time(row.before_ns) },
    { title: "After", value: (row) => row.after_ns, show: (row) => time(row.after_ns) },
    { title: "Change", value: (row) => Math.abs(delta(row)), show: change },
    extra,
  ];
  return rows.length > 0 && h("div.pane.wide", h("header", h("h4", title)), sortable(rows, columns, 3));
}

function pair(title: string, field: "calls" | "bytes", show: (n: number) => string): Column<Change> {
  const both = (row: Change) => [row[`before_${field}`], row[`after_${field}`]];
  return {
    title,
    value: (row) => both(row)[1] - both(row)[0],
    show: (row) => both(row).some(Boolean) && h("span.muted", [...new Set(both(row).map(show))].join(" → ")),
  };
}

/** Both traces' splits, on one scale. */
function wholes(splits: Record<string, Split>): Child {
  const sides = Object.entries(splits);
  const longest = Math.max(...sides.map(([, split]) => total(split)));
  if (!(longest > 0)) return null;
  const used = Object.fromEntries(sides.flatMap(([, split]) => Object.entries(split).filter(([, ns]) => ns)));
  return h(
    "div.wholes",
    sides.map(([side, split]) => [
      h("span.muted", side),
      h("b.figure", duration(total(split))),
      h("div", { style: `width:${(100 * total(split)) / longest}%` }, stack(split)),
    ]),
    h("div.chips", legend(used, false)),
  );
}

export const diff: View<{ splits?: Record<string, Split>; lines: Change[]; names: Change[] }> = {
  css: "",
  draw(host, { splits = {}, lines, names }, context) {
    const line = (row: Change) => [h("code.clip", python(row.name)), context.link(row.place)];
    const name = (row: Change) => [h("code.clip", row.name), h("span.muted", row.kind)];
    host.classList.add("profile");
    fill(
      host,
      wholes(splits),
      h(
        "div.panes",
        pane("Lines", lines, line, pair("Allocated", "bytes", size)),
        pane(
          "Operators and functions",
          names,
          name,
          pair("Calls", "calls", (n) => n.toLocaleString("en")),
        ),
      ),
    );
    return {};
  },
};
