/** Places the boxes of one flow and routes its edges. The main path is laid out by dagre, and shortcuts run beside it. */

import { Graph, layout } from "@dagrejs/dagre";

import { Edge } from "./folding";

export interface Size {
  width: number;
  height: number;
}

export interface Point {
  x: number;
  y: number;
}

export interface Arrangement extends Size {
  centres: Map<number, Point>;
  wires: { edge: Edge; path: string; shortcut: boolean }[];
}

type Rectangle = Size & Point;
const [RANKS_APART, LANES_APART, CLEARANCE, TURN] = [15, 6, 11, 6];

/** Edges that go back, or whose target can be reached by a longer way. */
function shortcuts(edges: Edge[]): Set<Edge> {
  const goesBack = ([source, target]: Edge) => target >= 0 && target < source;
  const after = new Map<number, number[]>();
  for (const edge of edges) if (!goesBack(edge)) after.set(edge[0], [...(after.get(edge[0]) ?? []), edge[1]]);
  const beyond = (source: number) => {
    const reached = new Set((after.get(source) ?? []).flatMap((next) => after.get(next) ?? []));
    for (const each of reached) for (const next of after.get(each) ?? []) reached.add(next);
    return reached;
  };
  return new Set(edges.filter((edge) => goesBack(edge) || beyond(edge[0]).has(edge[1])));
}

/** Down from one box to another, through the bends that take it past the ranks between them. */
function descent(from: Rectangle, to: Rectangle, bends: Point[], arrow: boolean): string {
  const meet = (box: Rectangle, other: Point, side: number): Point => {
    const reach = Math.max(box.width / 2 - 14, 0) * 0.7;
    return { x: Math.min(box.x + reach, Math.max(box.x - reach, other.x)), y: box.y + (side * box.height) / 2 };
  };
  const end = meet(to, bends.at(-1) ?? from, -1);
  const start = meet(from, bends[0] ?? end, 1);
  const beside = bends.length ? [{ x: bends[0].x, y: start.y + RANKS_APART }, ...bends] : [];
  const points = [start, ...beside, { x: (beside.at(-1) ?? start).x, y: end.y - RANKS_APART }, end];
  const curves = points.slice(1).map(({ x, y }, i) => {
    const middle = (points[i].y + y) / 2;
    return `C${points[i].x} ${middle} ${x} ${middle} ${x} ${y}`;
  });
  return `M${start.x} ${start.y}${curves.join("")}${arrow ? "m-3 -4l3 4l3 -4" : ""}`;
}

/** Out of one box's side, along a lane, and into another's. `side` is 1 on the right and -1 on the left. */
function detour(from: Rectangle, to: Rectangle, lane: number, side: number, arrow: boolean): string {
  const down = to.y > from.y ? 1 : -1;
  const start = from.y + down * Math.max(from.height / 2 - 14, 4 * Number(from.height > 10));
  const end = to.y - down * Math.max(to.height / 2 - 14, 3 * Number(to.height > 10));
  const [across, along] = [side * TURN, down * TURN];
  return (
    `M${from.x + (side * from.width) / 2} ${start}H${lane - across}q${across} 0 ${across} ${along}` +
    `V${end - along}q0 ${along} ${-across} ${along}H${to.x + (side * to.width) / 2}` +
    (arrow ? `m${4 * side} -3l${-4 * side} 3l${4 * side} 3` : "")
  );
}

export function arrange(sizes: Map<number, Size>, edges: Edge[]): Arrangement {
  const aside = shortcuts(edges);
  const graph = new Graph().setGraph({ nodesep: 8, edgesep: 10, ranksep: RANKS_APART });
  for (const [id, { width, height }] of sizes) graph.setNode(String(id), { width, height });
  for (const edge of edges) if (!aside.has(edge)) graph.setEdge(String(edge[0]), String(edge[1]), {});
  if (sizes.size) layout(graph);
  const boxes = new Map([...sizes.keys()].map((id): [number, Rectangle] => [id, graph.node(String(id))]));
  const { width = 0, height = 0 } = graph.graph();

  // Short ones take the inner lanes.
  const span = ([source, target]: Edge) => [source, target].map((id) => boxes.get(id)!.y).sort((a, b) => a - b);
  const length = (edge: Edge) => span(edge)[1] - span(edge)[0];
  const lanes: { edge: Edge; x: number; side: number }[] = [];
  for (const edge of [...aside].sort((a, b) => length(a) - length(b))) {
    const [top, bottom] = span(edge);
    const ends = [boxes.get(edge[0])!, boxes.get(edge[1])!];
    const passed = [...boxes.values()].filter((box) => box.y >= top && box.y <= bottom);
    const crossed = (side: number) =>
      passed.filter((box) => ends.some((end) => end.y === box.y && side * (box.x - end.x) > 0));
    const side = crossed(-1).length < crossed(1).length ? -1 : 1;
    const taken = lanes.filter((lane) => lane.side === side && span(lane.edge)[0] < bottom && span(lane.edge)[1] > top);
    const x = Math.max(
      ...passed.map((box) => side * box.x + box.width / 2 + CLEARANCE),
      ...taken.map((lane) => side * lane.x + LANES_APART),
    );
    lanes.push({ edge, x: side * x, side });
  }
  // The same margin on both sides keeps the main path in line with that of the flow around it.
  const margin = Math.max(0, ...lanes.map(({ x }) => Math.max(-x, x - width)));
  for (const box of boxes.values()) box.x += margin;
  const wires = edges.map((edge) => {
    const [from, to, lane] = [boxes.get(edge[0])!, boxes.get(edge[1])!, lanes.find((each) => each.edge === edge)];
    if (lane) return { edge, shortcut: true, path: detour(from, to, lane.x + margin, lane.side, edge[1] >= 0) };
    const bends: Point[] = graph.edge(String(edge[0]), String(edge[1])).points.slice(2, -2);
    const path = descent(
      from,
      to,
      bends.map(({ x, y }) => ({ x: x + margin, y })),
      edge[1] >= 0,
    );
    return { edge, shortcut: false, path };
  });
  return { width: width + 2 * margin, height, centres: boxes, wires };
}
