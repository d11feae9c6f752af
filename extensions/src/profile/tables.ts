/** The sortable table, and the source listing with each line's cost. */

import { Child, chip, duration, fill, h, hue, percent, python, size } from "../dom";
import { dot } from "./split";

export interface Column<Row> {
  title: string;
  value(row: Row): number | string;
  show(row: Row): Child;
}

/** A click on a row picks it, and a second one lets it go. */
function pickable(element: HTMLElement, pick: (picked: boolean) => void): HTMLElement {
  element.tabIndex = 0;
  element.onclick = () => {
    const picked = !element.classList.contains("picked");
    element.closest(".body")!.querySelector(".picked")?.classList.remove("picked");
    element.classList.toggle("picked", picked);
    pick(picked);
  };
  element.onkeydown = (event) => (event.key === "Enter" && event.target === element ? element.click() : undefined);
  return element;
}

/** The first column holds names and the others figures. It starts sorted by column `by`, largest first. */
export function sortable<Row>(
  rows: Row[],
  columns: Column<Row>[],
  by: number,
  pick?: (row?: Row) => void,
): HTMLElement {
  const body = h("tbody");
  let sign = -1;
  const sort = () => {
    const { value } = columns[by];
    heads.forEach((head, i) =>
      head.setAttribute("aria-sort", i !== by ? "none" : sign < 0 ? "descending" : "ascending"),
    );
    const sorted = [...rows].sort((a, b) => sign * (value(a) < value(b) ? -1 : value(a) > value(b) ? 1 : 0));
    fill(
      body,
      sorted.map((row) => {
        const cells = columns.map((column, i) => h(i ? "td.figure" : "td.name", column.show(row)));
        return pick ? pickable(h("tr", cells), (picked) => pick(picked ? row : undefined)) : h("tr", cells);
      }),
    );
  };
  const heads = columns.map((column, i) => {
    const onclick = () => {
      sign = i === by ? -sign : i ? -1 : 1;
      by = i;
      sort();
    };
    return h(i ? "th.figure" : "th", h("button", { onclick }, column.title));
  });
  sort();
  return h("div.sheet", h("table", h("thead", h("tr", heads)), body));
}

export function named(name: string, tint: number, note?: Child): HTMLElement {
  return h("div", { title: name }, dot(tint), h("code.clip", name), h("span.muted", note));
}

export interface SourceFile {
  label: string;
  lines: {
    line: number;
    text: string;
    place?: number;
    forward?: number;
    backward?: number;
    allocated?: number;
    /** How often the line made the host wait for the GPU, and why. */
    waits?: [number, string];
  }[];
}

const waitChip = (times: number, why: string) =>
  chip(`waits for GPU ×${times}`, hue(1), `A hidden synchronisation: ${why}`);

export function listing(
  files: SourceFile[],
  total: number,
  pick: (place?: number) => void,
  jump: (place: number) => void,
): HTMLElement {
  const time = (line: SourceFile["lines"][0]) => (line.forward ?? 0) + (line.backward ?? 0);
  const lines = files.flatMap((file) => file.lines);
  const longest = Math.max(...lines.map(time), 1);
  const hasMemory = lines.some((line) => line.allocated);
  const part = (ns = 0, tint: number) => h("i", { style: `width:${(100 * ns) / longest}%;background:${hue(tint)}` });
  const rows = files.flatMap((file) => [
    h("tr.file", h("td", { colspan: 4 }, file.label)),
    ...file.lines.map((line, i) => {
      const { place, forward = 0, backward = 0, waits } = line;
      const title = `${percent(time(line), total)}: ${duration(forward)} forward, ${duration(backward)} backward`;
      const row = h(
        `tr.${i && file.lines[i - 1].line + 1 < line.line ? "gap" : ""}`,
        { "data-place": place, title: place === undefined ? null : title },
        h(
          "td.figure.muted",
          place === undefined ? line.line : h("button.link", { onclick: () => jump(place) }, line.line),
        ),
        h("td.name", h("div", h("code.clip", python(line.text)), waits && waitChip(...waits))),
        h("td.figure", time(line) > 0 && [duration(time(line)), h("span.meter", part(forward, 0), part(backward, 4))]),
        hasMemory && h("td.figure", line.allocated ? size(line.allocated) : null),
      );
      row.classList.toggle("hottest", time(line) === longest);
      row.style.setProperty("--heat", `${(16 * time(line)) / longest}%`);
      return place === undefined ? row : pickable(row, (picked) => pick(picked ? place : undefined));
    }),
  ]);
  const heads = [h("th"), h("th", "Line"), h("th.figure", "Time"), hasMemory && h("th.figure", "Allocated")];
  return h("div.sheet.source", h("table", h("thead", h("tr", heads)), h("tbody", rows)));
}
