/** The device view: when each GPU was busy, its kernels and copies, and the host's call behind each idle gap. */

import { Child, count, duration, fill, h, meter, percent, prose, size } from "../dom";
import { Context, View } from "../model";
import css from "./device.css";
import { TINTS, key } from "./split";
import { Column, named, sortable } from "./tables";

type Role = "kernel" | "copy" | "collective";

interface Device {
  label: string;
  name: string;
  busy: number;
  /** For each role, the percentage of each stretch of the trace that went to it. */
  tracks: Partial<Record<Role, { busy: number; percent: number[] }>>;
}

interface Pointer {
  event: number | null;
  place: number | null;
}

interface Work extends Pointer {
  name: string;
  full: string;
  role: Role;
  calls: number;
  ns: number;
  bytes: number;
  operators: [name: string, ns: number][];
}

interface Gap extends Pointer {
  start: number;
  ns: number;
  why: string;
  before: string | null;
}

interface Data {
  extent: number;
  devices: Device[];
  kernels: Work[];
  copies: Work[];
  gaps: Gap[];
}

const ROLES: Record<Role, [title: string, tint: number]> = {
  kernel: ["Kernels", 2],
  copy: ["Copies", 1],
  collective: ["Communication", 3],
};

/** Any work at all gets a few pixels, so that a short burst shows in a long trace. */
function track(percentages: number[], tint: number): Element {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const path = svg.appendChild(document.createElementNS(svg.namespaceURI, "path"));
  svg.setAttribute("viewBox", `0 0 ${percentages.length} 100`);
  svg.setAttribute("preserveAspectRatio", "none");
  const steps = percentages.map((value) => `V${value > 0 ? 88 - 0.88 * value : 100}h1`);
  path.setAttribute("d", `M0 100${steps.join("")}V100z`);
  path.setAttribute("style", `fill:${TINTS[tint]}`);
  return svg;
}

function strip(device: Device, extent: number, gaps: Child): HTMLElement {
  const tracks = Object.entries(device.tracks).map(([role, { busy, percent }]) => {
    const [title, tint] = ROLES[role as Role];
    return { legend: key(title, tint, h("span.muted", duration(busy))), picture: track(percent, tint) };
  });
  return h(
    "div.strip",
    h(
      "header",
      h("span.clip.grow", h("b", device.label), " ", h("span.muted", device.name)),
      tracks.map(({ legend }) => legend),
      h("span.key", "Busy", h("b", percent(device.busy, extent))),
    ),
    h(
      "div.lanes",
      { role: "img", "aria-label": `When ${device.label} was busy` },
      gaps,
      tracks.map(({ picture }) => picture),
    ),
  );
}

function workPane(title: "Kernel" | "Copy", rows: Work[], context: Context): Child {
  const longest = Math.max(...rows.map((row) => row.ns), 1);
  const detail = h("div.detail", { hidden: true });
  const launcher = (row: Work) => row.operators[0]?.[0] ?? "";
  const columns: Column<Work>[] = [
    { title, value: (row) => row.name, show: (row) => named(row.name, ROLES[row.role][1]) },
    {
      title: "Launched by",
      value: launcher,
      show: (row) =>
        h(
          "div.launcher",
          h("code.clip", launcher(row).split(" in ")[0]),
          row.operators.length > 1 && h("span.muted", `+${row.operators.length - 1}`),
          context.link(row.place),
        ),
    },
    { title: "Calls", value: (row) => row.calls, show: (row) => row.calls.toLocaleString("en") },
    {
      title: "Time",
      value: (row) => row.ns,
      show: (row) => [duration(row.ns), meter(row.ns / longest, TINTS[ROLES[row.role][1]])],
    },
  ];
  if (title === "Copy") {
    columns.push({ title: "Size", value: (row) => row.bytes, show: (row) => row.bytes > 0 && size(row.bytes) });
  }
  const pick = (row?: Work) => {
    detail.hidden = !row;
    if (!row) return;
    context.select(row);
    const rate = row.bytes > 0 && row.ns > 0 && `, ${(row.bytes / row.ns).toPrecision(3)} GB/s`;
    fill(
      detail,
      h("code", row.full),
      h("p.muted", `${count(row.calls, "call")}, ${duration(row.ns / row.calls)} each`, rate),
      row.operators.map(([name, ns]) => h("p", `${duration(ns)} from `, h("code", name))),
    );
  };
  const header = h("header", h("h4", title === "Copy" ? "Copies" : "Kernels"));
  return rows.length > 0 && h("div.pane.wide.work", header, sortable(rows, columns, 3, pick), detail);
}

export const device: View<Data> = {
  css,
  draw(host, data, context) {
    const shaded = h("i.gap", { hidden: true });
    const pickGap = (gap?: Gap) => {
      shaded.hidden = !gap;
      if (!gap) return;
      shaded.style.left = `${(100 * gap.start) / data.extent}%`;
      shaded.style.width = `${(100 * gap.ns) / data.extent}%`;
      context.select(gap);
    };
    const why = (gap: Gap) => [
      h(
        "span.grow",
        { title: gap.before && `Ended by ${gap.before}` },
        prose(gap.why[0].toUpperCase() + gap.why.slice(1)),
      ),
      context.link(gap.place),
    ];
    const gapColumns: Column<Gap>[] = [
      { title: "Meanwhile", value: (gap) => gap.why, show: (gap) => h("div", why(gap)) },
      { title: "At", value: (gap) => gap.start, show: (gap) => duration(gap.start) },
      {
        title: "Idle for",
        value: (gap) => gap.ns,
        show: (gap) => [duration(gap.ns), meter(gap.ns / data.gaps[0].ns, "var(--error)")],
      },
    ];
    host.classList.add("profile", "device");
    fill(
      host,
      data.devices.map((each, i) => strip(each, data.extent, i === 0 && shaded)),
      h(
        "div.ticks.muted",
        [0, 1, 2, 3, 4].map((quarter) => h("span", quarter ? duration((quarter * data.extent) / 4) : "0")),
      ),
      h(
        "div.panes",
        workPane("Kernel", data.kernels, context),
        workPane("Copy", data.copies, context),
        data.gaps.length > 0 &&
          h("div.pane.wide", h("header", h("h4", "Longest idle gaps")), sortable(data.gaps, gapColumns, 2, pickGap)),
      ),
    );
    return {};
  },
};
