/** The flow of data inside one layer, with its repeats folded and its long runs grouped. */

export const [INPUT, OUTPUT] = [-1, -2];
/** A source, a target and the shape that goes between them. */
export type Edge = [number, number, string];

export type Part<Layer> =
  | { layer: Layer; calls: number }
  | { operators: string[]; calls: number; place: number | null }
  | { repeats: Flow<Layer>[]; parallel: boolean }
  | { range: Flow<Layer> };

export interface Flow<Layer> {
  parts: Part<Layer>[];
  edges: Edge[];
}

interface Comparable {
  /** Equal for layers of the same build and output. */
  like: number;
  children: unknown[];
}

const LONGEST_PERIOD = 8;
const MOST_PARTS = 40;

export function layersIn<Layer>(part: Part<Layer>): Layer[] {
  if ("layer" in part) return [part.layer];
  const flows = "repeats" in part ? part.repeats : "range" in part ? [part.range] : [];
  return flows.flatMap((flow) => flow.parts.flatMap(layersIn));
}

function distinct(edges: Edge[]): Edge[] {
  const unique = new Map(edges.map((edge) => [`${edge[0]} ${edge[1]}`, edge]));
  return [...unique.values()].filter(([source, target]) => source !== target);
}

/** Some consecutive parts, for which all the others are input and output. */
function slice<Layer>({ parts, edges }: Flow<Layer>, start: number, stop: number): Flow<Layer> {
  const has = (i: number) => i >= start && i < stop;
  const inner = edges
    .filter(([source, target]) => has(source) || has(target))
    .map(([from, to, shape]): Edge => [has(from) ? from - start : INPUT, has(to) ? to - start : OUTPUT, shape]);
  return { parts: parts.slice(start, stop), edges: distinct(inner) };
}

/** Put one part in the place of each run that `next` chooses. */
function grouped<Layer>(flow: Flow<Layer>, next: (start: number) => [Part<Layer>, number]): Flow<Layer> {
  const [parts, places]: [Part<Layer>[], number[]] = [[], []];
  while (places.length < flow.parts.length) {
    const [part, length] = next(places.length);
    for (let i = 0; i < length; i++) places.push(parts.length);
    parts.push(part);
  }
  return {
    parts,
    edges: distinct(flow.edges.map(([from, to, shape]) => [places[from] ?? from, places[to] ?? to, shape])),
  };
}

function foldRepeats<Layer extends Comparable>(flow: Flow<Layer>): Flow<Layer> {
  const { parts, edges } = flow;
  const keys = parts.map((part) =>
    "layer" in part ? part.layer.like : "operators" in part ? part.operators.join() : "",
  );
  const sources = parts.map((): number[] => []);
  for (const [source, target] of edges) sources[target]?.push(source);
  return grouped(flow, (start) => {
    for (let period = 1; period <= LONGEST_PERIOD; period++) {
      const unit = parts.slice(start, start + period).flatMap(layersIn);
      const same = (at: number) => keys.slice(start, start + period).every((key, i) => key === keys[at + i]);
      const follows = (at: number) =>
        sources
          .slice(at, at + period)
          .flat()
          .some((i) => i < at && i >= at - period);
      const parallel = !follows(start + period);
      let stop = start + period;
      while (same(stop) && follows(stop) !== parallel) stop += period;
      const times = (stop - start) / period;
      // Queries, keys and values read better side by side.
      if (unit.length && times >= (parallel ? 4 : unit.some((layer) => layer.children.length) ? 2 : 3)) {
        const repeats = Array.from({ length: times }, (_, i) =>
          slice(flow, start + i * period, start + (i + 1) * period),
        );
        return [{ repeats, parallel }, stop - start];
      }
    }
    return [parts[start], 1];
  });
}

export function folded<Layer extends Comparable>(flow: Flow<Layer>): Flow<Layer> {
  const short = foldRepeats(flow);
  if (short.parts.length <= MOST_PARTS) return short;
  const length = Math.ceil(Math.sqrt(short.parts.length));
  return grouped(short, (start) => {
    const range = slice(short, start, Math.min(start + length, short.parts.length));
    return [{ range }, range.parts.length];
  });
}
