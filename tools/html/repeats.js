// Finds repeated layers in a list of parts, from their operators and their wiring. Names and sizes
// play no role.
//
//   embed  norm' qkv mask attend fc  norm qkv attend fc  norm qkv attend fc  norm head
//         |------------------------|-------------------|-------------------|
//
// A stretch that equals itself at some offset gives a pattern. The run then grows both ways, by
// copies that need only be alike: fusion joins the first and last layers to their neighbours, and
// the first one computes what all of them share.

/** The shares of the pattern, of the copy and of their edges that must match. */
const [LEAST_OF_PATTERN, LEAST_OF_COPY, LEAST_OF_WIRING] = [0.7, 0.55, 0.6];
/** A copy takes in a part that matches nothing only to reach a good match beyond it. */
const COST_OF_A_PART = 0.3;
const LEAST_PARTS_SAVED = 4;

/** From 0 to 1. */
function likeness(a, b) {
  if (a.token === b.token) return 1;
  if (a.kind !== b.kind) return 0;
  if (a.code && a.code === b.code) return 0.75;
  const shared = [...a.traits].filter((trait) => b.traits.has(trait)).length;
  const share = shared / (a.traits.size + b.traits.size - shared);
  return share >= 0.5 ? 0.9 * share : 0;
}

/** `table[i][j]` is the most likeness that pairs in order can have, within `a[:i]` and `b[:j]`. */
function likenessTable(a, b) {
  const table = [new Float64Array(b.length + 1)];
  for (const part of a) {
    const [above, row] = [table.at(-1), new Float64Array(b.length + 1)];
    b.forEach(
      (other, j) => (row[j + 1] = Math.max(row[j], above[j + 1], above[j] + likeness(part, other))),
    );
    table.push(row);
  }
  return table;
}

const haveSameTokens = (a, b) =>
  a.length === b.length && a.every((part, i) => part.token === b[i].token);

/** The best pairs `[i, j]`, in order. Where a part has no partner, the other index is -1. */
function pairUp(a, b) {
  if (haveSameTokens(a, b)) return a.map((_, i) => [i, i]);
  const table = likenessTable(a, b);
  const pairs = [];
  for (let [i, j] = [a.length, b.length]; i > 0 || j > 0; ) {
    const gain = i > 0 && j > 0 ? likeness(a[i - 1], b[j - 1]) : 0;
    if (gain > 0 && table[i][j] === table[i - 1][j - 1] + gain) pairs.push([--i, --j]);
    else if (j > 0 && table[i][j] === table[i][j - 1]) pairs.push([-1, --j]);
    else pairs.push([--i, -1]);
  }
  return pairs.reverse();
}

/** Lays lists over one another. Each column holds the parts that correspond, in their order. */
function align(lists) {
  const usual = largestGroup(lists, (list) => list.map((part) => part.token).join("\n"))[0];
  let columns = usual.map((part) => [part]);
  for (const list of lists.filter((each) => each !== usual)) {
    columns = pairUp(
      columns.map((column) => column[0]),
      list,
    ).map(([i, j]) => (j < 0 ? columns[i] : [...(columns[i] ?? []), list[j]]));
  }
  return columns.map((column) => column.sort((a, b) => a.steps[0].index - b.steps[0].index));
}

/**
 * The share of the edges between corresponding parts that both lists have. Other parts pass edges
 * on.
 */
function wiringLikeness(a, b) {
  const pairs = pairUp(a, b).filter(([i, j]) => i >= 0 && j >= 0);
  const edgesOf = (list, side) => {
    const positions = new Map(pairs.map((pair, position) => [list[pair[side]], position]));
    const [passedOn, edges] = [new Map(), []];
    for (const part of list) {
      const sources = unique(part.sources.flatMap((from) => passedOn.get(from) ?? []));
      passedOn.set(part, positions.has(part) ? [positions.get(part)] : sources);
      if (positions.has(part))
        edges.push(...sources.map((from) => `${from} ${positions.get(part)}`));
    }
    return edges;
  };
  const edges = [...edgesOf(a, 0), ...edgesOf(b, 1)];
  return edges.length === 0 ? 1 : 2 - (2 * unique(edges).length) / edges.length;
}

/** The copies of `pattern` with which `parts` starts, and how much of it each matches. */
function leadingCopies(pattern, parts) {
  const copies = [];
  for (let at = 0; at < parts.length; at += copies.at(-1).parts.length) {
    let copy = { parts: parts.slice(at, at + pattern.length), matched: pattern.length };
    if (!haveSameTokens(pattern, copy.parts)) {
      const ahead = parts.slice(at, at + 2 * pattern.length);
      const sums = likenessTable(pattern, ahead).at(-1);
      const gains = sums.map((sum, length) => sum - COST_OF_A_PART * length);
      const length = gains.indexOf(maxOf(gains, (gain) => gain));
      copy = { parts: ahead.slice(0, length), matched: sums[length] };
    }
    const isAlike =
      copy.matched >=
      Math.max(LEAST_OF_PATTERN * pattern.length, LEAST_OF_COPY * copy.parts.length);
    if (!isAlike || wiringLikeness(pattern, copy.parts) < LEAST_OF_WIRING) break;
    copies.push(copy);
  }
  return copies;
}

/** The stretches in which each part equals the one that is `period` later, longest first. */
function periodicStretches(parts) {
  const kinds = unique(parts.map((part) => part.token));
  const tokens = parts.map((part) => kinds.indexOf(part.token));
  const stretches = [];
  for (let period = 1; period < tokens.length * 0.67; ++period) {
    for (let start = 0, end = 0; end + period <= tokens.length; ++end) {
      if (tokens[end] === tokens[end + period]) continue;
      if (end - start >= Math.max(period / 2, 2))
        stretches.push({ start, period, length: end - start });
      start = end + 1;
    }
  }
  return stretches.sort((a, b) => b.length - a.length || a.period - b.period);
}

/** Cuts the stretch where few tensors are passed on, and so that many layers are whole. */
function runAround(parts, { start, period, length }) {
  const passedInto = (at) => {
    const earlier = new Set(parts.slice(Math.max(at - period, 0), at));
    return unique(parts.slice(at, at + period).flatMap((part) => part.sources)).filter((from) =>
      earlier.has(from),
    );
  };
  const middle = start + Math.max(Math.floor((length - period) / 2), 0);
  const cuts = Array.from({ length: Math.min(period, length + 1) }, (_, i) => middle + i)
    .map((at) => ({
      at,
      width: passedInto(at + period <= start + length ? at + period : at).length,
    }))
    .sort((a, b) => a.width - b.width);
  const runs = cuts.slice(0, 16).map(({ at, width }) => {
    const pattern = parts.slice(at, at + period);
    const before = leadingCopies([...pattern].reverse(), parts.slice(0, at).reverse()).reverse();
    for (const copy of before) copy.parts.reverse();
    const copies = [...before, ...leadingCopies(pattern, parts.slice(at))];
    const first = parts.indexOf(copies[0].parts[0]);
    const score = sumOf(copies, (copy) => copy.matched / period) - 0.75 * width;
    return { first, score, copies: copies.map((copy) => copy.parts) };
  });
  return runs.sort((a, b) => b.score - a.score || a.first - b.first)[0];
}

/** The run whose folding hides the most parts, if any hides enough. */
function bestRun(parts) {
  let best = null;
  for (const [stretch] of groupsOf(periodicStretches(parts), (each) => each.period).slice(0, 24)) {
    const { start, period, length } = stretch;
    if (best?.period <= period && best.first < start + period && best.end > start + length)
      continue;
    const { first, copies } = runAround(parts, stretch);
    const size = copies.flat().length;
    const saved = size - align(copies).length;
    if (saved >= LEAST_PARTS_SAVED && saved > (best?.saved ?? 0))
      best = { first, end: first + size, period, copies, saved };
  }
  return best;
}

/** The same parts, with `makeFold(copies)` in place of each run. */
function foldRepeats(parts, makeFold) {
  const run = bestRun(parts);
  if (!run) return parts;
  const [before, after] = [parts.slice(0, run.first), parts.slice(run.end)];
  return [...foldRepeats(before, makeFold), makeFold(run.copies), ...foldRepeats(after, makeFold)];
}
