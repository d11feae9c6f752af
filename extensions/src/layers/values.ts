/** The values view: outputs, gradients and updates over depth, and one layer's over the steps. */

import { Child, chip, fill, h, percent, prose } from "../dom";
import { View } from "../model";
import { Column, LayerTable, linked, meant } from "./hierarchy";
import { LogChart, figure, histogram } from "./plot";
import css from "./values.css";

/** Mean, root mean square, least, most, share of zeros, count of non-finite; then a histogram's range and bins. */
type Stats = [number, number, number, number, number, number, number?, number?, string?];
type Series = (Stats | null)[];

interface Parameter {
  name: string;
  shape: number[];
  frozen: boolean;
  weight: Series;
  gradient: Series;
  update: (number | null)[];
}

interface Row {
  name: string;
  parent: number | null;
  type: number;
  place: number | null;
  /** What is wrong, and whether it is alarming. */
  tags?: [string, boolean][];
  order?: number | null;
  dtype?: string;
  output?: Series;
  gradient?: Series;
  /** An activation function, its units, how many are dead, and the share that is saturated. */
  units?: [string, number, number, number][];
  parameters?: Parameter[];
}

interface Data {
  layers: Row[];
  types: string[];
  steps: number[];
  shown: number;
  problems: { layer: string; tag: string; sentence: string; advice: string; alarming: boolean; place: number | null }[];
}

type Values = Omit<Row, "parent">;
const EARLIER_LINES = 8;
const tag = ([name, alarming]: [string, boolean]) => chip(name, alarming ? "var(--error)" : "var(--muted)");

/** The largest of a layer's weights speaks for them. */
function chief({ parameters = [] }: Values): Parameter | undefined {
  const elements = ({ shape }: Parameter) => shape.reduce((a, b) => a * b, 1);
  return [...parameters].sort((a, b) => elements(b) - elements(a))[0];
}

const MEASURES = [
  { title: "Output", style: "output", of: (layer: Values, step: number) => layer.output?.[step]?.[1] },
  { title: "Gradient", style: "gradient", of: (layer: Values, step: number) => layer.gradient?.[step]?.[1] },
  { title: "Update ÷ weight", style: "update", of: (layer: Values, step: number) => chief(layer)?.update[step] },
];

function card(title: Child, style: string, stats: Stats | null | undefined): Child {
  if (!stats) return null;
  const [mean, rms, low, high, zeros, bad, start, stop, bins] = stats;
  const deviation = Math.sqrt(Math.max(rms ** 2 - mean ** 2, 0));
  return h(
    "div.card",
    h(
      "div.line",
      h("span.clip.grow", title),
      bad > 0 && chip(`${bad.toLocaleString("en")} not finite`, "var(--error)"),
    ),
    bins && [histogram(bins, style), h("div.line.ends", h("span.grow", figure(start)), figure(stop))],
    h("div.clip", { title: "Mean and standard deviation" }, `${figure(mean)} ± ${figure(deviation)}`),
    h("div.muted.clip", `${figure(low)} to ${figure(high)}`, zeros > 0.005 && `, ${percent(zeros, 1)} zeros`),
  );
}

function cards(layer: Values, step: number): Child {
  return [
    card("output", "output", layer.output?.[step]),
    card("its gradient", "gradient", layer.gradient?.[step]),
    layer.parameters?.map(({ name, shape, frozen, weight, gradient, update }) => [
      card([name, h("span.muted", ` ${shape.join("×")}${frozen ? ", frozen" : ""}`)], "weight", weight[step]),
      card(
        ["its gradient", h("span.muted", update[step] ? `, update ${figure(update[step])}` : "")],
        "gradient",
        gradient[step],
      ),
    ]),
  ];
}

export const values: View<Data> = {
  css,
  draw(host, data, context) {
    const layers = linked(
      data.layers,
      data.layers.map((row) => row.parent),
    );
    type Layer = (typeof layers)[number];
    const ran = (layer: Layer) => typeof layer.order === "number";
    const depth = layers
      .filter((layer) => layer.parameters?.length || (ran(layer) && !layer.children.some(ran)))
      .sort((a, b) => (a.order ?? Infinity) - (b.order ?? Infinity) || 0);
    let step = data.shown;
    let selected = meant(layers, { layer: data.problems[0]?.layer }) ?? depth[0] ?? layers[1];
    const overDepth = MEASURES.map(({ title, style }) => new LogChart(title, style));
    const overSteps = MEASURES.map(({ title, style }) => new LogChart(`${title} by step`, style, 84));
    const [about, grid, stepLabel] = [h("div"), h("div.cards"), h("span.figure")];

    const plot = (charts: LogChart[], each: (chart: LogChart, of: (typeof MEASURES)[number]["of"]) => void) => {
      // Twice, since a chart with nothing to show leaves its room to the others.
      for (let pass = 0; pass < 2; pass++) charts.forEach((chart, i) => each(chart, MEASURES[i].of));
    };
    const redraw = () => {
      const stride = Math.ceil(data.steps.length / EARLIER_LINES);
      const others = data.steps.flatMap((_, i) => (i % stride === 0 && i !== step ? [i] : []));
      plot(overDepth, (chart, of) =>
        chart.draw({
          labels: depth.map((layer) => layer.name),
          lines: [...others, step].map((i) => ({
            values: depth.map((layer) => of(layer, i)),
            style: i === step ? "" : "faint",
          })),
          flagged: depth.flatMap((layer, i) => (layer.tags?.some(([, alarming]) => alarming) ? [i] : [])),
          selected: depth.indexOf(selected),
          onPick: (i) => onSelect(depth[i]),
        }),
      );
      plot(overSteps, (chart, of) =>
        chart.draw({
          labels: data.steps.map((number) => `step ${number}`),
          lines: [{ values: data.steps.length > 1 ? data.steps.map((_, i) => of(selected, i)) : [], style: "" }],
          selected: step,
          onPick: goTo,
        }),
      );
    };
    const show = (layer: Layer) => {
      selected = layer;
      table.show(layer);
      const units = layer.units?.map(([name, units, dead, saturated]) =>
        chip(
          ["tanh", "sigmoid"].includes(name)
            ? `${percent(saturated, 1)} saturated`
            : `${dead} of ${units} units never fired`,
          undefined,
          name,
        ),
      );
      const type = h("span.muted", data.types[layer.type]);
      fill(
        about,
        h("h3", layer.name, type, context.link(layer.place)),
        h("div.chips", layer.tags?.map(tag), layer.dtype && chip(layer.dtype), units),
      );
      fill(grid, cards(layer, step));
      redraw();
    };
    const onSelect = (layer: Layer) => {
      show(layer);
      context.select({ layer: layer.name, place: layer.place });
    };
    const goTo = (index: number) => {
      slider.value = String((step = index));
      fill(stepLabel, `step ${data.steps[step]}`);
      show(selected);
    };

    const shapes = (pick: (layer: Layer) => Series | undefined, style: string): Column<Layer> => ({
      label: "",
      style: "spark.spare",
      cell: (layer) => pick(layer)?.[step]?.[8] && histogram(pick(layer)![step]![8]!, style),
    });
    const [output, gradient, update] = MEASURES.map(({ title, of }, i): Column<Layer>[] => {
      const rank = (layer: Layer) => of(layer, step) ?? -1;
      const column = {
        label: title.split(" ")[0],
        style: "figure",
        rank,
        cell: (layer: Layer) => figure(of(layer, step)),
      };
      const bins = [shapes((layer) => layer.output, "output"), shapes((layer) => layer.gradient, "gradient")][i];
      const known = layers.some((layer) => data.steps.some((_, at) => typeof of(layer, at) === "number"));
      return known ? [{ ...column, title: bins ? "Root mean square" : title }, ...(bins ? [bins] : [])] : [];
    });
    const table = new LayerTable<Layer>({
      root: layers[0],
      columns: [...output, ...gradient, ...update],
      beside: (layer) =>
        layer.tags?.map(tag) ?? (data.types[layer.type] !== layer.name && h("span.muted", data.types[layer.type])),
      onSelect,
    });
    const oninput = () => goTo(slider.valueAsNumber);
    const slider = h("input", {
      type: "range",
      max: data.steps.length - 1,
      "aria-label": "Step",
      oninput,
    }) as HTMLInputElement;
    const problems = data.problems.map(({ layer, sentence, advice, alarming, place }, i) => {
      const onclick = () => onSelect(meant(layers, { layer }) ?? selected);
      const text = i ? `${sentence} ${advice}` : advice;
      return (
        text && h(`p.callout.${alarming ? "warning" : "info"}`, { onclick }, prose(text), " ", context.link(place))
      );
    });
    const caption = h(
      "span.muted.grow",
      "Root mean square, from the first layer to the last",
      data.steps.length > 1 && ". Faint lines are other steps.",
    );
    host.append(
      h(
        "div.model.values",
        problems,
        h("div.toolbar", caption, data.steps.length > 1 && [stepLabel, slider]),
        h(
          "div.charts",
          overDepth.map((chart) => chart.node),
        ),
        h(
          "div.panes",
          table.node,
          h(
            "div.detail",
            about,
            grid,
            overSteps.map((chart) => chart.node),
          ),
        ),
      ),
    );
    goTo(step);
    return {
      redraw,
      reveal(selection) {
        const layer = meant(layers.slice(1), selection);
        if (layer) show(layer);
      },
    };
  },
};
