/** The guards view: a strip of calls, and for the selected one what changed, why it reran and what it fused. */

import { Child, chip, count, duration, fill, h, prose, python, section } from "../dom";
import * as events from "../events";
import { Context, View } from "../model";
import css from "./guards.css";

/** One call, or a run of like ones. Its lists are indices into `Data.shared`. */
interface Call {
  number: number;
  calls: number;
  ns: number;
  event: number;
  name: string;
  place: number | null;
  outcome: string;
  library?: string | null;
  notice: string | null;
  misses: number;
  reruns: number;
  flushes: number;
  kernels: number;
}

// A location has become a place, and a kernel's source an index into `shared`.
type Reason = Omit<events.Reason, "location"> & { location: number | null };
type Kernel = Omit<events.FusedKernel, "source"> & { source: number };

interface Data {
  totals: { outcome: string; calls: number; ns: number }[];
  causes: [string, number][];
  calls: Call[];
  shared: unknown[];
}

const COLORS: Record<string, string> = { replay: "var(--good)", rerun: "var(--accent)", compile: "var(--warning)" };
const each = (call: Call) => Math.max(1, call.ns / call.calls);
const numbers = ({ number, calls }: Call) =>
  calls > 1 ? `Calls ${number} to ${number + calls - 1}` : `Call ${number}`;
const fix = (text?: string | null) =>
  text && h("div.fix", h("b", "Fix "), prose(text[0].toUpperCase() + text.slice(1)));

function operatorChips({ operators = [] }: Kernel): Child {
  const counts = new Map<string, number>();
  for (const name of operators) counts.set(name, (counts.get(name) ?? 0) + 1);
  return [...counts].map(([name, n]) => [chip([name.replace(/^prim\./, ""), n > 1 && ` ×${n}`]), " "]);
}

function detail(call: Call, { shared }: Data, context: Context): Child {
  const misses = (shared[call.misses] as events.Miss[]).map((miss) =>
    h(
      "li",
      h(
        "div.chips",
        h("code.source", miss.source),
        h("code.old", String(miss.old)),
        "→",
        h("code.new", String(miss.new)),
      ),
      fix(miss.fix),
    ),
  );
  const [reruns, flushes] = [shared[call.reruns], shared[call.flushes]] as Reason[][];
  const told = ({ reason, location }: Reason) => reruns.some((it) => it.reason === reason && it.location === location);
  const reasons = (items: Reason[]) =>
    items.map((item) =>
      h(
        "li",
        h(
          "div.chips",
          item.source && h("code.source", item.source),
          h("span", prose(item.reason ?? "")),
          context.link(item.location),
          h("code.muted", context.places[item.location ?? -1]?.text),
        ),
        fix(item.fix),
      ),
    );
  const kernels = (shared[call.kernels] as Kernel[]).map((kernel) => {
    const source = shared[kernel.source] as string;
    const title = [h("code.source", kernel.name), " ", operatorChips(kernel)];
    return h("li", source ? h("details", h("summary", title), h("pre", { tabindex: 0 }, python(source))) : title);
  });
  const list = (title: string, items: HTMLElement[]) => items.length > 0 && section(title, h("ul", items));
  const place = context.places[call.place ?? -1];
  const isTorch = call.library === "torch";
  const whyRerun = flushes.some(told) ? "Where it was flushed, and so stays on rerun" : "Why it stays on rerun";
  return [
    h(
      "h3",
      `${numbers(call)} of ${call.name}`,
      chip(call.outcome, COLORS[call.outcome]),
      h("span.muted.cost", duration(each(call)), call.calls > 1 && " each"),
    ),
    place && h("div.chips.caller", context.link(call.place), h("code", python(place.text))),
    call.notice && h("p.callout.info", prose(call.notice)),
    list(isTorch ? "Why it runs uncompiled" : whyRerun, reasons(reruns)),
    list("What changed since the nearest cached entry", misses),
    list(isTorch ? "Graph breaks" : "Where it was flushed", reasons(flushes.filter((item) => !told(item)))),
    kernels.length > 0 &&
      h(
        "section",
        h(
          "details",
          { open: misses.length || kernels.length > 6 ? null : "" },
          h("summary", h("h4", `${count(kernels.length, "kernel")}, and what each fuses`)),
          h("ul.kernels", kernels),
        ),
      ),
    call.outcome === "replay" &&
      !flushes.length &&
      h("section.muted", "Every guard held, so the kernels ran without the function's Python."),
  ];
}

export const guards: View<Data> = {
  css,
  draw(host, data, context) {
    const { calls, shared } = data;
    const has = (call: Call, list: "misses" | "reruns" | "flushes") => (shared[call[list]] as unknown[]).length > 0;
    // A compile takes thousands of times as long as a replay, so heights are logarithmic.
    const decades = calls.map((call) => Math.log10(each(call)));
    const low = Math.floor(decades.reduce((a, b) => Math.min(a, b)) - 0.3);
    const high = Math.ceil(decades.reduce((a, b) => Math.max(a, b)));
    const level = (decade: number) => `${(100 * (decade - low)) / (high - low)}%`;
    const panel = h("div.detail");
    let selected = 0;
    const select = (index: number, quietly = false) => {
      if (!calls[index]) return;
      bars[selected].ariaSelected = "false";
      const bar = bars[(selected = index)];
      bar.ariaSelected = "true";
      strip.setAttribute("aria-activedescendant", bar.id);
      strip.scrollLeft = Math.min(
        bar.offsetLeft,
        Math.max(strip.scrollLeft, bar.offsetLeft + bar.offsetWidth - strip.clientWidth),
      );
      fill(panel, detail(calls[index], data, context));
      if (!quietly) context.select({ event: calls[index].event, place: calls[index].place });
    };
    const missedOn = (call: Call, source: string) =>
      (shared[call.misses] as events.Miss[]).some((miss) => miss.source === source);
    const numberEvery = [1, 5, 10, 50].find((n) => calls.length <= 24 * n) ?? 100;
    const bars = calls.map((call, i) => {
      const title = `${numbers(call)} of ${call.name}: ${call.outcome}, ${duration(each(call))}`;
      const style = `--tint:${COLORS[call.outcome] ?? "var(--muted)"};--height:${level(decades[i])};--span:${1 + Math.log2(call.calls)}`;
      const attributes = {
        role: "option",
        id: `call-${i}`,
        title,
        "aria-label": title,
        style,
        onclick: () => select(i),
      };
      return h(
        has(call, "misses") ? "div.bar.missed" : "div.bar",
        attributes,
        h("div.time", h("i", call.calls > 7 && `×${call.calls}`)),
        h("span.ordinal", (i + 1) % numberEvery === 0 && call.number),
        data.causes.map(([source]) => h(missedOn(call, source) ? "span.lane.changed" : "span.lane")),
      );
    });
    const onkeydown = (event: KeyboardEvent) => {
      const to = { ArrowLeft: selected - 1, ArrowRight: selected + 1, Home: 0, End: calls.length - 1 }[event.key];
      if (to !== undefined) select(to);
      else if (event.key === "Enter" && !event.shiftKey && calls[selected].place !== null)
        context.jump(calls[selected].place!);
      else return;
      event.preventDefault();
    };
    const strip = h(
      "div.strip",
      { role: "listbox", "aria-label": "Calls", "aria-orientation": "horizontal", tabindex: 0, onkeydown },
      bars,
    );
    strip.style.setProperty("--decade", level(low + 1));
    const every = high - low > 5 ? 2 : 1;
    const ticks = Array.from({ length: Math.floor((high - low) / every) + 1 }, (_, i) => low + i * every).map(
      (decade) => h("span", { style: `bottom:${level(decade)}` }, duration(10 ** decade).replace(/\.0+/, "")),
    );
    const lastMissOf = (source: string) => calls.findLastIndex((call) => missedOn(call, source));
    const causes = data.causes.map(([source, n]) =>
      h(
        "button.cause",
        { title: `${source} changed ${count(n, "time")}`, onclick: () => select(lastMissOf(source)) },
        h("code.clip", source),
        h("span.muted", `×${n}`),
      ),
    );
    host.append(
      h(
        "div.guards",
        h(
          "div.toolbar",
          data.totals.map(({ outcome, calls, ns }) =>
            chip(`${count(calls, outcome)} · ${duration(ns)}`, COLORS[outcome]),
          ),
        ),
        h("div.chart", h("div.legend", h("div.ticks", ticks), h("span.ordinal", "call"), causes), strip),
        panel,
      ),
    );
    const telling = [
      data.causes.length ? lastMissOf(data.causes[0][0]) : -1,
      calls.findLastIndex((call) => has(call, "reruns") || has(call, "flushes")),
      calls.findLastIndex((call) => call.outcome === "compile"),
      calls.length - 1,
    ];
    select(
      telling.find((index) => index >= 0)!,
      true,
    );
    return {
      // Events come parents first, so one inside a call follows that call's.
      reveal: ({ event }) =>
        select(
          calls.findLastIndex((call) => call.event <= (event ?? -1)),
          true,
        ),
    };
  },
};
