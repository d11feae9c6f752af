/** Following a line through the edits that were made to its cell. */

/** `table[i][j]` is the length of the longest common subsequence of `a[:i]` and `b[:j]`. */
function common(a: string[], b: string[]): Uint16Array[] {
  const table = [new Uint16Array(b.length + 1)];
  a.forEach((text, i) => {
    const row = (table[i + 1] = new Uint16Array(b.length + 1));
    b.forEach((other, j) => (row[j + 1] = text === other ? table[i][j] + 1 : Math.max(row[j], table[i][j + 1])));
  });
  return table;
}

/** Where line `at` of `before` is in `after`. It throws unless every shortest diff puts it in the same place. */
export function followLine(before: string, after: string, at: number): number {
  const [a, b] = [before, after].map((source) =>
    source
      .trimEnd()
      .split("\n")
      .map((line) => line.trim()),
  );
  const same = b.flatMap((text, j) => (text === a[at] ? [j] : []));
  if (!same.length) throw new Error("that line has been edited or removed since");
  if (same.length === 1 && a.indexOf(a[at]) === a.lastIndexOf(a[at])) return same[0];
  const above = common(a, b);
  const below = common([...a].reverse(), [...b].reverse())[a.length - at - 1];
  const best = above[a.length][b.length];
  const kept = same.filter((j) => above[at][j] + 1 + below[b.length - j - 1] === best);
  const removed = above[at].some((length, j) => length + below[b.length - j] === best);
  if (kept.length !== 1 || removed) throw new Error("its cell was edited, and it is not clear which line it is now");
  return kept[0];
}

/** Where a line is when only its text is known: where it was, or else the one place that has that text. */
export function findText(source: string, text: string, at: number): number {
  const holds = (line = "") => line.trim().slice(0, 300) === text || (/(^|=)\s*%/.test(line) && line.includes(text));
  const lines = source.split("\n");
  if (at < lines.length && (!text || holds(lines[at]))) return at;
  const same = lines.flatMap((line, i) => (text && holds(line) ? [i] : []));
  if (same.length === 1) return same[0];
  throw new Error(
    same.length ? "it has moved, and several lines read alike" : "that line has been edited or removed since",
  );
}
