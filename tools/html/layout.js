// Lays out the items in view from top to bottom, in rows. Each open item is laid out by itself, and
// is then one node of its parent. All edges from one source share a lane, as do all that go to one
// output. So a mask that thirty layers read is one line with thirty branches, and so are
// their caches.

const FRAME_PADDING = 14;
const ROW_GAP = 18;

/**
 * Cuts each edge into one link for every frame that it passes. A missing end is the frame's border.
 */
function linkFrames(edges) {
  const links = new Map();
  const pathTo = (item) => (item.parent ? [...pathTo(item.parent), item] : [item]);
  for (const edge of edges) {
    const [up, down] = [pathTo(edge.from), pathTo(edge.to)];
    const split = up.findIndex((item, depth) => item !== down[depth]);
    const add = (frame, from, to) => ensure(links, frame, () => []).push({ edge, from, to });
    add(up[split - 1], up[split], down[split]);
    for (const item of up.slice(split + 1)) add(item.parent, item, null);
    for (const item of down.slice(split + 1)) add(item.parent, null, item);
  }
  return links;
}

/**
 * Each item goes just above its first reader, so that inputs and side chains lie where they are
 * used.
 */
function assignRows(items, links) {
  const readers = new Map(items.map((item) => [item, []]));
  for (const { from, to } of links) if (from && to) readers.get(from).push(to);
  for (const item of items) item.row = 1;
  for (const item of items)
    for (const to of readers.get(item)) to.row = Math.max(to.row, item.row + 1);
  for (const item of [...items].reverse()) {
    if (readers.get(item).length > 0)
      item.row = -maxOf(readers.get(item), (to) => -to.row, -Infinity) - 1;
  }
  return maxOf(items, (item) => item.row) + 2;
}

/** Rows of items and of points on lanes. The first and last row are the frame's borders. */
function rowsOf(frame, links) {
  const rows = Array.from({ length: assignRows(frame.children, links) }, () => []);
  const place = (node) => {
    rows[node.row].push(Object.assign(node, { x: 0, above: [], below: [] }));
    return node;
  };
  frame.children.forEach(place);
  const lanes = new Map();
  for (const { edge, from, to } of links) {
    const owner = edge.to.kind === "output" ? edge.to : edge.from;
    const lane = ensure(lanes, owner, () => []);
    const pointAt = (row) => (lane[row] ??= place({ row, width: 0, height: 0, lane: owner }));
    const last = to?.row ?? rows.length - 1;
    for (let upper = from ?? pointAt(0); upper.row < last; ) {
      const lower = upper.row + 1 === to?.row ? to : pointAt(upper.row + 1);
      let segment = lower.above.find((each) => each.owner === owner && each.upper === upper);
      if (!segment) {
        const [upperX, lowerX] = [upper.exits?.get(owner) ?? 0, lower.entries?.get(owner) ?? 0];
        segment = { owner, upper, lower, upperX, lowerX, edges: [] };
        upper.below.push(segment);
        lower.above.push(segment);
      }
      segment.edges.push(edge);
      upper = lower;
    }
  }
  return rows;
}

/**
 * Puts nodes as near to their wishes as their order allows, by pooling those that would overlap.
 */
function spaceOut(row) {
  const pools = [];
  let offset = 0;
  row.forEach((node, i) => {
    if (i > 0)
      offset += (row[i - 1].width + node.width) / 2 + (row[i - 1].lane && node.lane ? 9 : 20);
    node.x = offset;
    let pool = { nodes: [node], weight: node.pull, start: node.wish - offset };
    while (pools.at(-1)?.start > pool.start) {
      const left = pools.pop();
      const weight = left.weight + pool.weight;
      const start = (left.start * left.weight + pool.start * pool.weight) / weight;
      pool = { nodes: [...left.nodes, ...pool.nodes], weight, start };
    }
    pools.push(pool);
  });
  for (const pool of pools) for (const node of pool.nodes) node.x += pool.start;
}

/**
 * Moves each node towards its neighbours. Chains of boxes and lanes pull hardest, to stay straight.
 */
function placeAcross(rows) {
  const strength = ({ upper, lower }) => {
    if (Boolean(upper.lane) !== Boolean(lower.lane)) return 0.005;
    return upper.lane
      ? 2
      : 4 * Math.min(upper.above.length + 0.1, 1) * Math.min(lower.below.length + 0.1, 1);
  };
  const SWEEPS = 24;
  for (let sweep = 0; sweep < SWEEPS; ++sweep) {
    const [goesDown, reorders] = [sweep % 2 === 0, sweep < SWEEPS / 3];
    for (const row of goesDown ? rows : [...rows].reverse()) {
      for (const node of row) {
        const fromAbove = node.above.map((each) => [
          each.upper.x + each.upperX - each.lowerX,
          strength(each),
        ]);
        const fromBelow = node.below.map((each) => [
          each.lower.x + each.lowerX - each.upperX,
          strength(each),
        ]);
        const behind = goesDown ? fromAbove : fromBelow;
        const pulls = [
          [node.x, 0.0001],
          ...(sweep < SWEEPS / 2 && behind.length > 0 ? behind : [...fromAbove, ...fromBelow]),
        ];
        node.pull = sumOf(pulls, ([, weight]) => weight);
        node.wish = sumOf(pulls, ([x, weight]) => x * weight) / node.pull;
      }
      if (reorders) row.sort((a, b) => a.wish - b.wish);
      spaceOut(row);
    }
  }
}

/** Edges meet a box side by side, each as near to its other end as it can. */
function spreadEnds(box) {
  const reach = Math.max(box.width / 2 - 16, 0);
  for (const [segments, own, other] of [
    [box.above, "lower", "upper"],
    [box.below, "upper", "lower"],
  ]) {
    const ends = segments.map((segment) => {
      const wish = segment[other].x + segment[`${other}X`] - box.x;
      return {
        segment,
        far: wish,
        wish: Math.max(-reach, Math.min(wish, reach)),
        pull: 1,
        width: 0,
        lane: true,
      };
    });
    spaceOut(ends.sort((a, b) => a.far - b.far));
    const squeeze = Math.min(1, (reach + 8) / maxOf(ends, (end) => Math.abs(end.x), 1));
    for (const end of ends) end.segment[`${own}X`] = end.x * squeeze;
  }
}

/**
 * Sets the frame's size, and its children's centres `x` and tops `y` from the middle of its top.
 */
function layOutFrame(frame, linksByFrame) {
  for (const child of frame.children) if (child.children) layOutFrame(child, linksByFrame);
  const rows = (frame.rows = rowsOf(frame, linksByFrame.get(frame) ?? []));
  placeAcross(rows);
  const nodes = rows.flat();
  const left = -maxOf(nodes, (node) => node.width / 2 - node.x, nodes.length > 0 ? -Infinity : 0);
  const right = maxOf(nodes, (node) => node.x + node.width / 2, left);
  for (const node of nodes) node.x -= (left + right) / 2;
  for (const child of frame.children) if (!child.children) spreadEnds(child);

  let y = frame.height ?? 0;
  for (const row of rows) {
    const height = maxOf(row, (node) => node.height);
    for (const node of row) {
      const startsHere = node.above.length === 0 && !node.lane;
      Object.assign(node, {
        y: startsHere ? y + height - node.height : y,
        rowTop: y,
        rowBottom: y + height,
      });
    }
    const slant = maxOf(
      row.flatMap((node) => node.below),
      (each) => Math.abs(each.upper.x + each.upperX - each.lower.x - each.lowerX),
    );
    frame.height = y + height;
    y += height + ROW_GAP + Math.min(slant / 14, 26);
  }
  for (const entry of rows[0]) entry.y = entry.rowTop = 0;
  frame.width = Math.max(right - left + 2 * FRAME_PADDING, frame.width ?? 0);
  [frame.entries, frame.exits] = [rows[0], rows.at(-1)].map(
    (row) => new Map(row.map((point) => [point.lane, point.x])),
  );
}

/**
 * Boxes come with their `width` and `height`, and frames with those of their headings. Gives every
 * item its `left` and `top`, and returns the segments of the edges, each with an SVG `path`.
 */
function layOut(top, edges) {
  layOutFrame(top, linkFrames(edges));
  const segments = [];
  (function settle(item, x, y) {
    Object.assign(item, { left: x - item.width / 2, top: y });
    for (const child of item.children ?? []) settle(child, x + child.x, y + child.y);
    for (const segment of item.rows?.flat().flatMap((node) => node.below) ?? []) {
      const { upper, lower } = segment;
      const [x1, x2] = [x + upper.x + segment.upperX, x + lower.x + segment.lowerX];
      const [y1, y2, end] = [y + upper.rowBottom, y + lower.rowTop, y + lower.y];
      const arrow = lower.lane || lower.children ? "" : "m-3.5,-5l3.5,5l3.5,-5";
      const bend = `C${x1},${(y1 + y2) / 2} ${x2},${(y1 + y2) / 2 - 4} ${x2},${y2 - 4}`;
      segments.push({
        ...segment,
        path: `M${x1},${y + upper.y + upper.height}V${y1}${bend}V${end}${arrow}`,
      });
    }
  })(top, top.width / 2, 0);
  return segments;
}
