/** The profile view: the split of the time, the timeline, and the source and tables that highlight parts of it. */

import { duration, fill, h, meter } from "../dom";
import { View } from "../model";
import { Bars, PackedBars, unpack } from "./bars";
import { Mark } from "./painter";
import css from "./profile.css";
import { Split, TINTS, key, legend, stack, total } from "./split";
import { Column, SourceFile, listing, named, sortable } from "./tables";
import { Timeline } from "./timeline";

interface Cost {
  name: string;
  calls: number;
  self: number;
}
type NameCost = Cost & { kind: string; hue: number; total: number };
type KernelCost = Cost & { engine: string; gbs: number; gflops: number };
type LayerCost = Cost & { backward: number };

interface Data {
  total: number;
  split: Split;
  names: NameCost[];
  kernels: KernelCost[];
  /** Outputs of the first release have none. */
  layers?: LayerCost[];
  files: SourceFile[];
  memory: { time: string; total: string; peak: number } | null;
  marks: Mark[];
  bars: PackedBars;
  /** The event that fired the trigger, and its start and length. */
  cause: number | null;
  focus?: [number, number];
}

function tables(data: Data, timeline: Timeline): HTMLElement {
  const longest = Math.max(...data.names.map((row) => row.self), 1);
  const rate = (value: number) => (value ? value.toFixed(value < 1 ? 2 : value < 100 ? 1 : 0) : "");
  const calls: Column<Cost> = {
    title: "Calls",
    value: (row) => row.calls,
    show: (row) => row.calls.toLocaleString("en"),
  };
  const nameColumns: Column<NameCost>[] = [
    {
      title: "Name",
      value: (row) => row.name,
      show: (row) => named(row.name, row.hue, row.kind !== "span" && row.kind),
    },
    calls,
    {
      title: "Self",
      value: (row) => row.self,
      show: (row) => [duration(row.self), meter(row.self / longest, TINTS[row.hue])],
    },
    { title: "Total", value: (row) => row.total, show: (row) => duration(row.total) },
  ];
  const kernelColumns: Column<KernelCost>[] = [
    { title: "Kernel", value: (row) => row.name, show: (row) => named(row.name, 2, row.engine) },
    calls,
    { title: "Time", value: (row) => row.self, show: (row) => duration(row.self) },
    { title: "GB/s", value: (row) => row.gbs, show: (row) => rate(row.gbs) },
    { title: "GFLOP/s", value: (row) => row.gflops, show: (row) => rate(row.gflops) },
  ];
  const pick = (row?: Cost & { kind?: string }) =>
    timeline.highlight(row && (([name, kind]) => name === row.name && kind === (row.kind ?? "kernel")));
  const sheets = new Map([["Calls", () => sortable(data.names, nameColumns, 2, pick)]]);
  if (data.kernels.length) sheets.set("Kernels", () => sortable(data.kernels, kernelColumns, 2, pick));
  const layerColumns: Column<LayerCost>[] = [
    { title: "Layer", value: (row) => row.name, show: (row) => named(row.name, 5) },
    calls,
    { title: "Self", value: (row) => row.self, show: (row) => duration(row.self) },
    { title: "In backward", value: (row) => row.backward, show: (row) => duration(row.backward) },
  ];
  const pickLayer = (row?: Cost) => timeline.highlight(row && ((label) => label[3] === row.name));
  if (data.layers?.length) sheets.set("Layers", () => sortable(data.layers!, layerColumns, 2, pickLayer));
  const pane = h("div.pane");
  const open = (chosen: string) => {
    const button = (title: string) =>
      h("button.button", { "aria-pressed": title === chosen, onclick: () => open(title).focus() }, title);
    fill(
      pane,
      h("header", h("h4.grow", "Self and total time"), sheets.size > 1 && [...sheets.keys()].map(button)),
      sheets.get(chosen)!(),
    );
    return pane.querySelector<HTMLElement>("[aria-pressed=true]")!;
  };
  open("Calls");
  return pane;
}

export const profile: View<Data> = {
  css,
  draw(host, data, context) {
    const bars = new Bars(data.bars);
    const memory = data.memory && {
      time: new Float64Array(unpack(data.memory.time)),
      total: new Float32Array(unpack(data.memory.total)),
      peak: data.memory.peak,
    };
    const timeline = new Timeline(bars, data.marks, memory, context);
    const showLine = (place?: number | null) =>
      timeline.highlight(place == null ? undefined : (label) => label[2] === place);
    const pickLine = (place?: number) => {
      showLine(place);
      context.select({ place });
    };
    const hasBackward = data.files.some((file) => file.lines.some((line) => line.backward));
    const source =
      data.files.length > 0 &&
      h(
        "div.pane",
        h("header", h("h4.grow", "Source"), hasBackward && [key("forward", 0), key("backward", 4)]),
        listing(data.files, data.total, pickLine, context.jump),
      );
    host.classList.add("profile");
    const split = total(data.split) > 0 && h("div.split", stack(data.split), legend(data.split));
    fill(host, split, timeline.node, h("div.panes", source, data.names.length > 0 && tables(data, timeline)));
    timeline.redraw();
    const hottest = host.querySelector(".source .chip")?.closest("tr") ?? host.querySelector<HTMLElement>(".hottest");
    const sheet = hottest?.closest<HTMLElement>(".sheet");
    if (hottest && sheet && hottest.offsetTop > sheet.clientHeight - 60) {
      const rows = [...sheet.querySelectorAll<HTMLElement>("tbody tr")];
      const first = rows.find((row) => row.offsetTop > hottest.offsetTop - sheet.clientHeight / 2)!;
      sheet.scrollTop = first.offsetTop - rows[0].offsetTop;
    }
    if (data.focus) {
      const [start, length] = data.focus;
      timeline.show(start - length / 2, start + length);
      timeline.select(bars.event.indexOf(data.cause!));
    }
    return {
      redraw: () => timeline.redraw(),
      dispose: () => timeline.dispose(),
      reveal({ event, place }) {
        const bar = event == null ? -1 : bars.event.indexOf(event);
        if (bar >= 0) timeline.goTo(bar);
        showLine(bar < 0 ? place : null);
        host.querySelector(".picked")?.classList.remove("picked");
        host.querySelector(`[data-place="${Number(place ?? -1)}"]`)?.classList.add("picked");
      },
    };
  },
};
