/** The dispatch view: a tree of lines, modules, operators and kernels, with the selected one in detail. */

import { Child, chip, count, duration, fill, h, hue, meter, percent, prose, python, section, size } from "../dom";
import { Value } from "../events";
import { List } from "../list";
import { Context, View } from "../model";
import css from "./dispatch.css";
import { keyChip, keyColor, ran, site, Step } from "./route";
import { Data, signature, Tree, TreeNode, Values } from "./tree";

const ENGINE_HUES: Record<string, number> = { numba: 2, cuda: 2, blas: 5, numpy: 6, python: 4 };
const engineColor = (engine = ""): string => (engine in ENGINE_HUES ? hue(ENGINE_HUES[engine]) : "var(--muted)");
const KIND_HUES: Record<string, number> = { module: 3, backward: 1, transform: 4, batch: 4, call: 5, compile: 6 };

function label(node: TreeNode, tree: Tree, context: Context): Child {
  const name = h("span.name.mono", node.name);
  switch (node.kind) {
    case "line":
      return [context.link(node.place), h("code.clip.grow", python(node.name))];
    case "gradient":
      return [chip("backward of", hue(1)), context.link(node.place), h("code.clip.grow", python(node.name))];
    case "loop":
      return [chip(`↻ ${count(node.repeats!, "time")}`, hue(7)), h("span.muted.clip.grow", "folded; times are totals")];
    case "op":
      return [
        name,
        h("code.shapes.muted.clip.grow", signature(node.values!), node.last && " …"),
        h("span.keys", node.route.filter(ran).map(keyChip)),
      ];
    case "kernel":
      return [chip(node.engine ?? "kernel", engineColor(node.engine)), h("code.clip.grow", node.name)];
    case "backward": {
      const forward = tree.find({ event: node.forward });
      return [
        name,
        h("code.shapes.muted.clip.grow", forward?.values && `of ${forward.name} ${signature(forward.values)}`),
      ];
    }
    default: {
      const detail = node.path ?? node.function ?? node.rule ?? node.outcome ?? (node.cache === "disk" && "from disk");
      return [chip(node.kind, hue(KIND_HUES[node.kind] ?? 7)), name, h("code.muted.clip.grow", detail)];
    }
  }
}

function values({ inputs, outputs }: Values): HTMLElement {
  const row = (value: Value, name?: string) =>
    h(
      "tr",
      h("td.muted", name),
      h(
        "td",
        h("code", value.shape ? `${value.dtype ?? ""}[${value.shape.join(", ")}]` : value.value),
        value.device && value.device !== "cpu" && [" ", chip(value.device, hue(2))],
        value.requires_grad && [" ", chip("grad", hue(1), "requires_grad")],
      ),
    );
  return h(
    "table.values",
    inputs.map((v) => row(v, v.name)),
    outputs.map((v) => row(v, "→")),
  );
}

function step(entry: Step, context: Context): HTMLElement {
  const item = h(
    ran(entry) ? "li" : "li.passed",
    h("div.chips", keyChip(entry), h("span.muted.grow", entry.action), ran(entry) && site(entry, context)),
    entry.why && h("div", prose(entry.why)),
    entry.reason && ran(entry) && h("div.muted", prose(entry.reason)),
  );
  item.style.setProperty("--tint", keyColor(entry));
  return item;
}

/** An operator's steps, and on through the one operator that it comes down to, if there is just one. */
function route(node: TreeNode, context: Context): Child {
  const [only, ...others] = descendants(node, (child) => child.kind === "op");
  const onward = only && !others.length && [h("li.passed", "calls ", h("code", only.name)), route(only, context)];
  return [node.route.map((entry) => step(entry, context)), onward];
}

function kernel(node: TreeNode): Child {
  const ns = node.ns / (node.calls ?? 1);
  const facts = [
    duration(ns),
    node.bytes && size(node.bytes),
    node.flops && ns && `${(node.flops / ns).toFixed(1)} GFLOP/s`,
  ].filter(Boolean);
  return [
    h("div.chips", chip(node.engine ?? "kernel", engineColor(node.engine)), h("code", node.name)),
    h("p.muted", facts.join(" · "), node.operators && ` · fuses ${node.operators.join(", ")}`),
    node.source && h("pre", { tabindex: 0 }, python(node.source)),
  ];
}

function descendants(node: TreeNode, wanted: (node: TreeNode) => boolean): TreeNode[] {
  return node.children.flatMap((child) => (wanted(child) ? [child] : descendants(child, wanted)));
}

function detail(node: TreeNode, data: Data, tree: Tree, context: Context, goTo: (node: TreeNode) => void): Child {
  const shortcut = (to: TreeNode) => h("button.button.mono", { onclick: () => goTo(to) }, to.name);
  const place = context.places[node.place ?? -1];
  const forward = node.forward !== undefined && tree.find({ event: node.forward });
  const backward = tree.nodes.find((other) => other.forward !== undefined && node.events?.includes(other.forward));
  const parts = descendants(node, (child) => child.kind === "op");
  const kernels = node.kind === "kernel" ? [node] : descendants(node, (child) => child.kind === "kernel");
  const title = { line: "Line", gradient: "Backward of a line", loop: "Loop" }[node.kind] ?? node.name;
  const cost = `${duration(node.ns)}${node.calls ? ` in ${count(node.calls, "call")}` : ""} · ${percent(node.ns, data.ns)}`;
  return [
    h("h3", h("span.grow", title), context.link(node.place)),
    h("div.muted", cost, node.lane && ` · ${node.lane}`),
    node.error && h("p.callout.error", prose(node.error)),
    place && node.kind !== "op" && node.kind !== "kernel" && h("pre.wrap", python(place.text)),
    node.values && section(node.last ? "Values, first time" : "Values", values(node.values)),
    node.last && section("Values, a later time", values(node.last)),
    node.route.length > 0 && section(node.inferred ? "Route (inferred)" : "Route", h("ol.route", route(node, context))),
    forward && section("Forward operator", shortcut(forward)),
    parts.length > Number(node.kind === "op") &&
      section(
        node.kind === "op" ? "Decomposes into" : "Operators",
        h("div.chips", parts.slice(0, 24).map(shortcut), parts.length > 24 && "…"),
      ),
    kernels.length === 1 && section("Kernel", kernel(kernels[0])),
    backward && section("Its backward", shortcut(backward)),
    node.hidden && h("p.muted", `${count(node.hidden, "row")} inside it did not fit in this output.`),
  ];
}

function overview(data: Data, search: (query: string) => void): Child {
  const rows = data.top.map(({ name, calls, ns }) =>
    h(
      "tr",
      h("td", h("button.mono.clip", { title: `Find ${name}`, onclick: () => search(name) }, name)),
      h("td.figure.muted", `×${calls}`),
      h("td", meter(ns / data.top[0].ns)),
      h("td.figure", duration(ns)),
    ),
  );
  return [
    section("Costliest operators", rows.length > 0 && h("table.top", rows)),
    section(
      "Kernels",
      data.engines.length > 0 &&
        h(
          "div.chips",
          data.engines.map(([engine, n]) => chip(`${n} ${engine}`, engineColor(engine))),
        ),
    ),
    h(
      "section.muted",
      "Select a row for its route and kernel. Arrows move and unfold; Enter goes to the line; / searches.",
    ),
  ];
}

export const dispatch: View<Data> = {
  css,
  draw(host, data, context) {
    const tree = new Tree(data);
    const panel = h("aside.detail");
    const found = h("span.muted.grow", { role: "status" });
    const update = () => list.show(tree.visible());
    const inspect = (node: TreeNode) => {
      fill(panel, detail(node, data, tree, context, goTo));
      panel.scrollTop = 0;
    };
    const setOpen = (node: TreeNode, open: boolean) => {
      node.open = open;
      update();
    };
    const goTo = (node: TreeNode, quietly = false) => {
      if (input.value && !list.items.includes(node)) search("");
      tree.openTo(node);
      update();
      list.select(node, quietly);
      if (quietly) inspect(node);
      else list.node.focus({ preventScroll: true });
    };
    const search = (query: string) => {
      input.value = query;
      const matches = tree.search(query, context.places);
      fill(found, query.trim() && `${matches.length.toLocaleString("en")} found`);
      list.node.scrollTop = 0;
      update();
    };
    const openAll = (open: boolean) => {
      for (const node of tree.nodes) node.open = open;
      update();
    };

    const list: List<TreeNode> = new List<TreeNode>({
      role: "tree",
      label: "Operators by line",
      rowHeight: 24,
      render(node) {
        const expanded = node.children.length ? node.open : null;
        // A click on the row unfolds it; only its arrow, or a second click, folds it again.
        const onclick = (event: Event) => {
          const toggles = node === list.selected || (event.target as Element).matches(".twisty");
          setOpen(node, toggles ? !node.open : true);
        };
        return h(
          `div.is-${node.kind}${node.error ? ".failed" : ""}${node.matches ? ".match" : ""}`,
          { "aria-level": node.depth + 1, "aria-expanded": expanded, style: `--depth:${node.depth}`, onclick },
          h("span.twisty"),
          label(node, tree, context),
          node.hidden && chip(`+${node.hidden}`, undefined, "Rows that did not fit in this output"),
          node.error
            ? chip("failed", "var(--error)")
            : meter(node.ns / data.ns, ["backward", "gradient"].includes(node.kind) ? hue(1) : undefined),
          h("span.figure.muted", duration(node.ns)),
        );
      },
      onSelect(node) {
        inspect(node);
        context.select({ event: node.events?.[0], place: node.place });
      },
      onKey(key, node) {
        if (key === "ArrowRight" && node.open) list.select(list.items[list.items.indexOf(node) + 1]);
        else if (key === "ArrowLeft" && !(node.open && node.children.length)) list.select(node.parent);
        else if (key === "ArrowRight" || key === "ArrowLeft" || key === " ") setOpen(node, !node.open);
        else if (key === "Enter" && node.place !== null) context.jump(node.place);
        else return false;
        return true;
      },
    });

    const input = h("input", {
      type: "search",
      placeholder: "Search operators, lines, shapes, keys",
      "aria-label": "Search the trace",
      oninput: () => search(input.value),
      onkeydown: (event: KeyboardEvent) => {
        const first = list.items.find((node) => node.matches);
        if (event.key === "Enter" && first) goTo(first);
      },
    }) as HTMLInputElement;

    list.node.addEventListener("keydown", (event) => {
      if (event.key !== "/") return;
      event.preventDefault();
      input.focus();
    });
    host.append(
      h(
        "div.toolbar.dispatch-tools",
        input,
        found,
        h("button.button", { onclick: () => openAll(true) }, "Expand all"),
        h("button.button", { onclick: () => openAll(false) }, "Collapse all"),
      ),
      h("div.dispatch", list.node, panel),
    );
    fill(panel, overview(data, search));
    update();
    const failure =
      tree.nodes.findLast((node) => node.error && node.kind === "op") ?? tree.nodes.findLast((node) => node.error);
    if (failure) goTo(failure, true);
    return {
      redraw: () => list.paint(false),
      reveal(selection) {
        const node = tree.find(selection);
        if (node) goTo(node, true);
      },
    };
  },
};
