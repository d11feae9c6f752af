/** The layers view: a diagram of the model as it ran, beside a table of what each layer cost. */

import { chip, duration, fill, h, percent, python, size } from "../dom";
import { View } from "../model";
import { Diagram } from "./diagram";
import { Edge, Flow, folded } from "./folding";
import { Column, LayerTable, lineage, meant } from "./hierarchy";
import css from "./layers.css";
import { amount } from "./plot";

/** A name, the parent's index, and then numbers: see `decoded`. */
type Row = [string, number | null, ...number[]];

interface Data {
  layers: Row[];
  texts: string[];
  /** A vertex counts its layer from the one that holds it. */
  flows: { vertices: { layer?: number; operators: string[]; calls: number; place: number | null }[]; edges: Edge[] }[];
  timed: boolean;
  steps: number;
  costliest: string;
}

/** Figures include the layers below, and are for one step. */
interface Layer extends Record<
  "parameters" | "trainable" | "weights" | "forward" | "backward" | "flops" | "saved",
  number
> {
  name: string;
  parent?: Layer;
  children: Layer[];
  type: string;
  settings: string;
  shape: string;
  remark: string;
  place: number | null;
  calls: number;
  like: number;
  flow?: Flow<Layer>;
}

const flops = (value: number) => amount(value, "G");
const MEASURES = {
  Time: { of: (layer: Layer) => layer.forward + layer.backward, format: duration, color: "var(--hue-1)" },
  Memory: { of: (layer: Layer) => layer.weights + layer.saved, format: size, color: "var(--hue-5)" },
  Arithmetic: { of: (layer: Layer) => layer.flops, format: (n: number) => `${flops(n)}FLOP`, color: "var(--hue-3)" },
};

function decoded({ layers: rows, texts, flows }: Data): Layer[] {
  const layers: Layer[] = [];
  for (const [name, above, type, settings, shape, remark, place, calls, like, , ...figures] of rows) {
    const [parameters, trainable, weights, forward, backward, flops, saved] = figures;
    const words = { type: texts[type], settings: texts[settings], shape: texts[shape], remark: texts[remark] };
    const costs = { parameters, trainable, weights, forward, backward, flops, saved };
    const layer = { name, parent: layers[above ?? -1], children: [], place, calls, like, ...words, ...costs };
    layer.parent?.children.push(layer);
    layers.push(layer);
  }
  rows.forEach((row, i) => {
    const { vertices, edges } = flows[row[9]] ?? {};
    const parts = vertices?.map((v) => (v.layer === undefined ? v : { layer: layers[i + v.layer], calls: v.calls }));
    if (parts) layers[i].flow = folded({ parts: parts as Flow<Layer>["parts"], edges });
  });
  return layers;
}

function columns(root: Layer, timed: boolean): Column<Layer>[] {
  const column = (label: string, title: string, rank: (layer: Layer) => number, format: (n: number) => string) => {
    const whole = root.children.reduce((sum, layer) => sum + rank(layer), 0);
    const cell = (layer: Layer) => {
      const node = h("span.share", rank(layer) ? format(rank(layer)) : "");
      node.style.setProperty("--share", String(rank(layer) / whole));
      return node;
    };
    return whole ? [{ label, title, rank, cell, style: "figure" }] : [];
  };
  return [
    { label: "Output", style: "shape.clip.spare", cell: (layer) => layer.shape },
    ...column("Params", "Parameters. Tied weights count once.", (layer) => layer.parameters, amount),
    ...column("FLOPs", "Of products, convolutions and attention, forward", (layer) => layer.flops, flops),
    ...column("Forward", "Time forward", (layer) => (timed ? layer.forward : 0), duration),
    ...column("Back", "Time backward", (layer) => (timed ? layer.backward : 0), duration),
    ...column("Saved", "Bytes saved for backward", (layer) => layer.saved, size),
  ];
}

export const layers: View<Data> = {
  css,
  draw(host, data, context) {
    const all = decoded(data);
    const [root] = all;
    const usable = Object.entries(MEASURES).filter(([name, { of }]) => of(root) && (data.timed || name !== "Time"));
    let measure = !data.timed && root.flops ? MEASURES.Arithmetic : (usable[0]?.[1] ?? MEASURES.Time);
    let selected = meant(all, { layer: data.costliest }) ?? all[1];
    const [detail, choices] = [h("div.chosen-layer"), h("div.choices", { role: "group", "aria-label": "Colour by" })];

    const show = (layer: Layer, scroll = true) => {
      selected = layer;
      diagram.show(layer, scroll);
      table.show(layer);
      const whole = root.children.reduce((sum, each) => sum + measure.of(each), 0);
      const outermost = lineage(layer).length === 2;
      fill(
        detail,
        h("code.path", layer.name),
        h("code.muted.clip", { title: layer.settings }, `${layer.type}(${layer.settings})`),
        layer.shape && chip(`→ ${layer.shape}`),
        !outermost && chip(`${percent(measure.of(layer), whole)} of the model`, measure.color),
        layer.calls > data.steps && chip(`${layer.calls.toLocaleString("en")} calls`),
        layer.trainable > 0 && layer.trainable < layer.parameters && chip(`${amount(layer.trainable)} trainable`),
        layer.remark && chip(layer.remark, "var(--accent)"),
        h(
          "span.source.clip",
          context.link(layer.place),
          h("code.clip", python(context.places[layer.place ?? -1]?.text ?? "")),
        ),
      );
    };
    const onSelect = (layer: Layer) => {
      show(layer);
      context.select({ layer: layer.name, place: layer.place });
    };
    const diagram = new Diagram<Layer>({
      root,
      measure: (layer) => measure.of(layer),
      format: (value) => measure.format(value),
      onSelect,
      onPlace: context.jump,
    });
    const table = new LayerTable<Layer>({
      root,
      columns: columns(root, data.timed),
      beside: (layer) => layer.type !== layer.name && h("span.muted", layer.type),
      onSelect,
    });
    const colorBy = (chosen: typeof measure) => {
      measure = chosen;
      view.style.setProperty("--tint", chosen.color);
      usable.forEach(([, each], i) => choices.children[i].setAttribute("aria-pressed", String(each === chosen)));
      show(selected, false);
    };
    const zoom = (label: string, title: string, factor?: number) =>
      h("button.button", { "aria-label": title, onclick: () => diagram.zoom(factor) }, label);
    fill(
      choices,
      usable.map(([name, each]) => h("button.button", { onclick: () => colorBy(each) }, name)),
    );
    const tools = h(
      "div.top",
      choices,
      h("span.grow"),
      zoom("−", "Zoom out", 0.8),
      zoom("+", "Zoom in", 1.25),
      zoom("Fit", "Fit"),
    );
    const view = h("div.model.layers", h("div.panes", h("div.picture", tools, diagram.node), table.node), detail);
    host.append(view);
    colorBy(measure);
    let width = 0;
    return {
      redraw() {
        diagram.fit();
        if (width !== (width = host.clientWidth)) show(selected); // The panes may have changed their shapes.
      },
      reveal(selection) {
        const layer = meant(all.slice(1), selection);
        if (layer) show(layer);
      },
    };
  },
};
