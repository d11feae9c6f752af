/** The rows of the dispatch view, and which of them are in sight. */

import { Value } from "../events";
import { Place, placeText, Selection } from "../model";
import { Step } from "./route";

export interface Values {
  inputs: Value[];
  outputs: Value[];
}

/** `values`, `last`, `route` and `source` are indices into `Data.shared`. */
interface Row {
  kind: string;
  name: string;
  ns: number;
  parent: number | null;
  place: number | null;
  events?: number[];
  calls?: number;
  hidden?: number;
  values?: number;
  last?: number;
  route?: number;
  source?: number;
  error?: string;
  forward?: number;
  repeats?: number;
  inferred?: boolean;
  engine?: string;
  bytes?: number;
  flops?: number;
  operators?: string[];
  cache?: string;
  path?: string;
  function?: string;
  size?: number;
  rule?: string;
  loops?: number;
  outcome?: string;
  lane?: string;
}

export interface Data {
  ns: number;
  rows: Row[];
  shared: unknown[];
  top: { name: string; calls: number; ns: number }[];
  engines: [string, number][];
}

export interface TreeNode extends Omit<Row, "parent" | "values" | "last" | "route" | "source"> {
  parent?: TreeNode;
  children: TreeNode[];
  depth: number;
  open: boolean;
  matches?: boolean;
  /** While searching: it matches, or holds a node that does. */
  leads?: boolean;
  values?: Values;
  last?: Values;
  route: Step[];
  source?: string;
}

const ROWS_ON_SCREEN = 22;
const SHORT_DTYPES: Record<string, string> = { float: "f", bfloat: "bf", int: "i", uint: "u", complex: "c" };

export function describe(value: Value): string {
  if (!value.shape) return String(value.value);
  const dtype = (value.dtype ?? "").replace(/^([a-z]+)(?=\d)/, (kind) => SHORT_DTYPES[kind] ?? kind);
  return `${dtype}[${value.shape.join(",")}]`;
}

/** An operator's tensors in brief. Numbers are named only where there is little else. */
export function signature({ inputs, outputs }: Values): string {
  const shown = inputs.filter((value) => value.shape || (inputs.length <= 2 && /^-?\d/.test(value.value ?? "")));
  return [shown, outputs]
    .map((values) => values.map(describe).join(", "))
    .join(outputs.length ? " → " : "")
    .trim();
}

export class Tree {
  readonly nodes: TreeNode[] = [];
  readonly roots: TreeNode[] = [];
  private byEvent = new Map<number, TreeNode>();
  private searching = false;

  constructor({ rows, shared }: Data) {
    const get = <T>(index?: number) => shared[index ?? -1] as T | undefined;
    for (const row of rows) {
      const parent = this.nodes[row.parent ?? -1] as TreeNode | undefined;
      const node: TreeNode = {
        ...row,
        parent,
        children: [],
        depth: parent ? parent.depth + 1 : 0,
        open: row.kind === "loop",
        values: get(row.values),
        last: get(row.last),
        route: get(row.route) ?? [],
        source: get(row.source),
      };
      this.nodes.push(node);
      for (const event of row.events ?? []) this.byEvent.set(event, node);
      (parent?.children ?? this.roots).push(node);
    }
    // Unfold towards the operators, the costliest first, for as long as the whole still fits on screen.
    let shown = this.visible().length;
    const inSight = (node?: TreeNode): boolean => !node || (node.open && inSight(node.parent));
    for (const node of this.nodes.slice(0, 200).sort((a, b) => b.ns - a.ns)) {
      if (node.open || ["op", "backward", "gradient"].includes(node.kind) || !inSight(node.parent)) continue;
      if (shown > 1 && shown + node.children.length > ROWS_ON_SCREEN) continue;
      node.open = true;
      shown = this.visible().length;
    }
  }

  visible(): TreeNode[] {
    const found: TreeNode[] = [];
    const visit = (nodes: TreeNode[], filtered: boolean): void => {
      for (const node of nodes) {
        if (filtered && !node.leads) continue;
        found.push(node);
        if (node.open) visit(node.children, filtered && !node.matches);
      }
    };
    visit(this.roots, this.searching);
    return found;
  }

  openTo(node: TreeNode): void {
    for (let above = node.parent; above; above = above.parent) above.open = true;
  }

  /** Keep the nodes that have every word of the query, and return them. */
  search(query: string, places: Place[]): TreeNode[] {
    const words = query.toLowerCase().split(/\s+/).filter(Boolean);
    this.searching = words.length > 0;
    for (const node of this.nodes) {
      const text = this.searching ? searchText(node, places) : "";
      node.leads = node.matches = this.searching && words.every((word) => text.includes(word));
      if (this.searching) node.open = false;
      if (node.matches) for (let above = node.parent; above; above = above.parent) above.open = above.leads = true;
    }
    return this.nodes.filter((node) => node.matches);
  }

  find({ event, place }: Selection): TreeNode | undefined {
    const onLine = () => (place == null ? undefined : this.nodes.find((node) => node.place === place));
    return this.byEvent.get(event ?? -1) ?? onLine();
  }
}

/** A line is found in the outermost node that ran on it. */
function searchText(node: TreeNode, places: Place[]): string {
  const line = node.place === node.parent?.place ? "" : placeText(places[node.place ?? -1]);
  const values = node.values ? [...node.values.inputs, ...node.values.outputs] : [];
  const parts = [line, node.name, node.path, node.engine, node.error, ...node.route.map((step) => step.key)];
  return [...parts, ...values.flatMap((value) => [describe(value), value.dtype])].join(" ").toLowerCase();
}
