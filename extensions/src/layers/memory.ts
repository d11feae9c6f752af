/** The memory view: live tensors over time by their use, and who holds them at the moment that is picked. */

import { fill, h, percent, prose, python, size } from "../dom";
import { Context, View } from "../model";
import { Column, LayerTable, lineage, linked, meant } from "./hierarchy";
import { MemoryChart, Moment, Step, USE_COLORS, stepsChart } from "./memory-chart";
import css from "./memory.css";

interface Data {
  uses: string[];
  /** A moment has its time, the running layer, the phase, and pairs of a holder and its change in bytes. */
  stretches: { step: number; moments: [number, number, number, number[]][] }[];
  steps: Step[];
  /** A name, the parent, and what checkpointing would free. */
  layers: [string, number | null, number][];
  /** A use, a layer, a place and an operator. */
  holders: [number, number, number | null, number][];
  operators: string[];
  growth: { sentence: string; place: number | null }[];
  advice: string;
}

const LINES_LISTED = 60;
const sum = (values: number[]) => values.reduce((a, b) => a + b, 0);

function moments({ stretches, holders, uses }: Data): Moment[] {
  return stretches.flatMap(({ step, moments }, stretch) => {
    const bytes = uses.map(() => 0);
    return moments.map(([ns, layer, phase, changes], index) => {
      for (let i = 0; i < changes.length; i += 2) bytes[holders[changes[i]][0]] += changes[i + 1];
      return { stretch, index, step, ns, layer, phase, bytes: [...bytes], total: sum(bytes) };
    });
  });
}

function heldAt({ stretches }: Data, { stretch, index }: Moment): Map<number, number> {
  const held = new Map<number, number>();
  for (const [, , , changes] of stretches[stretch].moments.slice(0, index + 1))
    for (let i = 0; i < changes.length; i += 2) held.set(changes[i], (held.get(changes[i]) ?? 0) + changes[i + 1]);
  return held;
}

function bar(bytes: number[], whole: number): HTMLElement {
  const parts = bytes.map((part, use) => {
    const piece = h("i");
    Object.assign(piece.style, { width: `${(100 * part) / whole}%`, background: USE_COLORS[use] });
    return piece;
  });
  return h("span.meter", { "aria-hidden": true }, parts);
}

interface Line {
  place: number | null;
  bytes: number[];
  operators: Set<string>;
}

function lineRows(lines: Line[], context: Context): HTMLElement[] {
  lines.sort((a, b) => sum(b.bytes) - sum(a.bytes));
  return lines.slice(0, LINES_LISTED).map(({ place, bytes, operators }) => {
    const text = context.places[place ?? -1]?.text;
    return h(
      "li",
      { title: [...operators].filter(Boolean).join(", "), onclick: () => context.select({ place }) },
      context.link(place),
      place === null ? h("span.muted.clip.grow", "made before the recording") : h("code.clip.grow", python(text)),
      bar(bytes, sum(lines[0].bytes)),
      h("span.figure", size(sum(bytes))),
    );
  });
}

export const memory: View<Data> = {
  css,
  draw(host, data, context) {
    const none = () => data.uses.map(() => 0);
    const layers = linked(
      data.layers.map(([name, , kept]) => ({ name, kept, bytes: none() })),
      data.layers.map((row) => row[1]),
    );
    type Layer = (typeof layers)[number];
    const all = moments(data);
    const peak = all.reduce((best, moment) => (moment.total > best.total ? moment : best));
    let [picked, within] = [peak, layers[0]];
    const [legend, when, lines, scope] = [h("div.legend"), h("span.when.clip"), h("ol.lines"), h("span.clip.grow")];

    const describe = (moment: Moment) => {
      const running = layers[moment.layer].name;
      const phase = ["forward", "backward", "the optimizer's step"][moment.phase];
      const during = running ? [`${phase} of `, h("code", running)] : moment.phase ? phase : "outside the layers";
      fill(
        when,
        h("b", size(moment.total)),
        moment === peak && " at the peak",
        " · ",
        data.steps.length > 1 && `step ${moment.step}, `,
        during,
      );
      const entries = data.uses.map((use, i) => {
        const swatch = h("i");
        swatch.style.background = USE_COLORS[i];
        const part = moment.bytes[i];
        return h("span", swatch, use, h("b", size(part)), h("span.muted", percent(part, moment.total)));
      });
      fill(
        legend,
        entries.filter((_, use) => all.some((each) => each.bytes[use])),
      );
    };
    const refresh = () => {
      const byLine = new Map<number | null, Line>();
      for (const layer of layers) layer.bytes = none();
      for (const [holder, bytes] of heldAt(data, picked)) {
        const [use, layer, place, operator] = data.holders[holder];
        const around = lineage(layers[layer]);
        for (const each of around) each.bytes[use] += bytes;
        if (!bytes || !around.includes(within)) continue;
        const line = byLine.get(place) ?? { place, bytes: none(), operators: new Set() };
        line.bytes[use] += bytes;
        line.operators.add(data.operators[operator]);
        byLine.set(place, line);
      }
      table.refresh();
      fill(lines, lineRows([...byLine.values()], context));
      const clear = h("button.link", { onclick: () => narrow(layers[0]) }, "show all");
      fill(scope, "Where they were made", within.parent && [", for ", h("code", within.name), " ", clear]);
      describe(picked);
    };
    const narrow = (layer: Layer) => {
      within = layer;
      refresh();
    };
    const pick = (moment: Moment) => {
      chart.mark((picked = moment));
      refresh();
    };

    const held: Column<Layer> = {
      label: "Alive",
      style: "figure",
      rank: (layer) => sum(layer.bytes),
      cell: (layer) => size(sum(layer.bytes)),
    };
    const checkpoint: Column<Layer> = {
      label: "Checkpoint",
      title: "What checkpointing the block would free from its forward until its backward",
      style: "figure.broad",
      rank: (layer) => layer.kept,
      cell: (layer) => layer.kept > 0 && layer.parent?.parent && h("span.muted", `−${size(layer.kept)}`),
    };
    const table = new LayerTable<Layer>({
      root: layers[0],
      columns: [
        { label: "", style: "bars", cell: (layer) => bar(layer.bytes, picked.total) },
        held,
        ...(layers.some((layer) => layer.kept) ? [checkpoint] : []),
      ],
      beside: () => null,
      onSelect(layer) {
        narrow(layer);
        context.select({ layer: layer.name });
      },
    });
    table.node.hidden = layers.length < 2;
    const chart = new MemoryChart(all, peak, pick, (moment) => describe(moment ?? picked));
    const steps = h("div.area");
    const redraw = () => {
      chart.draw();
      chart.mark(picked);
      if (data.steps.length > 2) fill(steps, stepsChart(data.steps, steps.clientWidth));
    };
    host.append(
      h(
        "div.model.memory",
        data.growth
          .slice(1)
          .map(({ sentence, place }) => h("p.callout.warning", prose(sentence), " ", context.link(place))),
        data.advice && h("p.callout.info", prose(data.advice)),
        h("div.toolbar", when, h("span.grow"), h("button.button", { onclick: () => pick(peak) }, "Peak")),
        chart.node,
        legend,
        data.steps.length > 2 &&
          h("figure.chart.over-steps", h("figcaption", h("h4", "Each step's peak, and what it leaves behind")), steps),
        h("div.panes", table.node, h("div.by-line", h("div.top", scope), lines)),
      ),
    );
    redraw();
    refresh();
    table.sortBy(held);
    return {
      redraw,
      reveal(selection) {
        const layer = meant(layers, selection);
        if (!layer) return;
        table.show(layer);
        narrow(layer);
      },
    };
  },
};
