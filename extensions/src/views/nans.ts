/** The NaN view: the operator that made one from finite values, and the lines that it passed through. */

import { chip, h, prose, python, section } from "../dom";
import { Nan } from "../events";
import { Context, View } from "../model";
import css from "./nans.css";

interface Step {
  name: string;
  place: number | null;
}

interface Birth extends Step, Required<Pick<Nan, "phase" | "value" | "inputs" | "explanation">> {
  event: number;
  layer?: string | null;
  index: number[] | null;
  path: Step[];
}

function source(place: number | null, context: Context): HTMLElement {
  return h("div.source", context.link(place), h("code.clip", python(context.places[place ?? -1]?.text ?? "")));
}

function path(steps: Step[], context: Context): HTMLElement[] {
  const lines: Step[][] = [];
  for (const step of steps) {
    if (lines.at(-1)?.[0].place === step.place) lines.at(-1)!.push(step);
    else lines.push([step]);
  }
  return lines.map((line) =>
    h(
      "li",
      source(line[0].place, context),
      h(
        "div.chips",
        line.map((step, i) => [i > 0 && h("span.muted", "›"), chip(step.name, "var(--error)")]),
      ),
    ),
  );
}

function story(birth: Birth, context: Context): HTMLElement {
  const box = (kind: string, name: string, value: string) =>
    h(`div.box.${kind}`, h("span.muted", name), h("code", value));
  return h(
    "div.birth",
    { onclick: () => context.select({ event: birth.event, place: birth.place }) },
    source(birth.place, context),
    h(
      "div.equation",
      birth.inputs.map(({ name, value }) => box("input", name, value)),
      birth.inputs.length > 0 && h("span.muted", "→"),
      box("operator", birth.layer ? `${birth.phase}, layer ${birth.layer}` : birth.phase, birth.name),
      h("span.muted", "→"),
      box("result", birth.index?.length ? `first at [${birth.index.join(", ")}]` : "result", birth.value),
    ),
    birth.explanation && h("p.callout.info", prose(birth.explanation)),
    birth.path.length > 0 && section("Where it went", h("ol", path(birth.path, context))),
  );
}

export const nans: View<{ births: Birth[] }> = {
  css,
  draw(host, { births: [first, ...later] }, context) {
    const folded = later.map((birth) =>
      h(
        "details",
        h("summary", `${birth.value} in `, h("code", birth.name), ` (${birth.phase})`),
        story(birth, context),
      ),
    );
    host.append(h("div.nans", story(first, context), section("Born later", folded)));
    context.select({ event: first.event, place: first.place });
    return {};
  },
};
