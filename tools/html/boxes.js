// Draws the items in view: a box for each closed one, and a frame with a heading for each open one.

const HEAT_COLOURS = [
  [255, 251, 235],
  [254, 225, 150],
  [253, 175, 110],
  [248, 125, 115],
];

/** `share` is of the slowest box. The root spreads out the many boxes that take little. */
function heatColour(share) {
  const at = Math.sqrt(share) * (HEAT_COLOURS.length - 1);
  const [low, high] = [HEAT_COLOURS[Math.floor(at)], HEAT_COLOURS[Math.ceil(at)]];
  return `rgb(${low.map((channel, i) => Math.round(channel + (high[i] - channel) * (at % 1)))})`;
}

const hasRun = (item) => item.steps.some((step) => step.calls > 0);
const hasKernels = (item) => item.steps.some((step) => step.kernels.length > 0);

function rangeText(numbers) {
  const [least, most] = [Math.min(...numbers), Math.max(...numbers)];
  return least === most ? `${most}` : `${least}–${most}`;
}

function shareText(seconds, total) {
  const percent = total > 0 ? (100 * seconds) / total : 0;
  return `${timeText(seconds)} · ${percent.toFixed(percent < 10 ? 1 : 0)}%`;
}

/**
 * What a part or a step is called: `title` says what it does, and `name` where it is in the model.
 */
function namesOf(part) {
  const { kind, step } = part;
  const name = part.origins.length > 0 ? parseOrigin(part.origins[0]).name : "";
  if (kind === "fold" || kind === "repeat") return { title: part.label, name: "" };
  if (step && kind !== "work")
    return { title: step.name, name: step.origins.length > 0 ? name : "" };
  const isLargeBlock = part.steps.some((each) => each.kind === "block") && part.origins.length > 12;
  const operators = unique(
    isLargeBlock ? [parseOrigin(part.origins[0]).operator] : part.operators,
  ).join(" + ");
  if (operators) return { title: operators, name };
  return { title: name || part.steps[0].detail || part.steps[0].name, name: "" };
}

function labelOf({ parts }) {
  const names = largestGroup(parts.map(namesOf), (each) => each.title.replace(/\d+/g, "0"));
  const [title, name] = ["title", "name"].map((key) =>
    commonText(names.map((each) => shortened(each[key]))),
  );
  return { title: names.length < parts.length ? `${title} …` : title, name };
}

function withoutFramePath(name, frame) {
  if (!frame) return name;
  const path = frame.isFolded || frame.kind === "repeat" ? labelOf(frame).title : null;
  return path && name.startsWith(path)
    ? name.slice(path.length + 1)
    : withoutFramePath(name, frame.parent);
}

function typeOf({ parts }) {
  const types = parts.map((part) => shortened(part.steps.at(-1).type));
  return (
    commonText(types) +
    (unique(types.map((type) => type.replace(/\d+/g, "0"))).length > 1 ? " …" : "")
  );
}

const scheduleOf = ({ parts }) => commonText(parts.map(({ step }) => step.detail || step.name));

function remarkBadge(steps) {
  const remarks = unique(steps.flatMap((step) => step.remarks));
  if (remarks.length === 0) return null;
  const warns = remarks.some((remark) => remark.isWarning);
  const badge = element(`span.badge.${warns ? "warning" : "remark"}`, `! ${remarks.length}`);
  badge.title = remarks.map((remark) => `${remark.outcome}: ${remark.reason}`).join("\n");
  return badge;
}

/** `totalSeconds` is null without a profile. */
function boxOf(item, totalSeconds) {
  const { kind, parts, children } = item;
  const { title, name } = labelOf(item);
  const isClosed = !children && parts[0].children.length > 0;
  const isPartial = parts.length < item.among;
  const isTimed = totalSeconds !== null && hasKernels(item);
  const opens = isClosed || item.isFolded;
  const count =
    kind === "fold"
      ? rangeText(parts.map((part) => part.children.length))
      : item.steps[0].isPort && parts.length > 1 && parts.length;
  const time =
    isTimed &&
    element("span.time", hasRun(item) ? shareText(item.seconds, totalSeconds) : "not run");
  // A frame already says which node its kernels are of.
  const isInItsNode =
    ["node", "block"].includes(item.parent.kind) &&
    item.steps[0].origins.length > 0 &&
    item.parent.parts.some((part) => part.steps[0].origins.join() === item.steps[0].origins.join());
  const place = element(
    "span.name",
    !isInItsNode && withoutFramePath(name, item.parent).replace(/^.{2,}(.{38})$/su, "…$1"),
  );
  const heading = element(
    "span.line",
    (opens || children) && element("span.badge", opens ? "+" : "−"),
    count && element("span.badge.count", `×${count}`),
    element("b", kind === "work" && isInItsNode ? scheduleOf(item) : title),
    children && place,
    isPartial && element("span.badge", `in ${parts.length} of ${item.among}`),
    remarkBadge(children ? parts.flatMap((part) => part.step ?? []) : item.steps),
    children && time,
  );
  const box = element(`button.box.${kind}`, heading);
  if (!children) {
    const kernels = rangeText(parts.map((part) => workOf(part.steps).length));
    const note = isClosed
      ? `${kernels} kernel${kernels === "1" ? "" : "s"}`
      : kind === "work" && !isInItsNode && scheduleOf(item);
    box.append(
      element("span.line", place, time || element("span.note", note)),
      element("span.line", element("code", typeOf(item))),
    );
    if (time && !place.textContent) heading.append(time);
  }
  const marks = {
    heading: children,
    closed: isClosed,
    partial: isPartial,
    idle: isTimed && !hasRun(item),
  };
  box.classList.add(...Object.keys(marks).filter((mark) => marks[mark]));
  if (opens || children) box.setAttribute("aria-expanded", !opens);
  box.title = `${title}\n${name}`.trim();
  return box;
}

/** Gives each item its `box`, and the view its `segments` and the time of its `slowest` box. */
function drawView(view, edges, totalSeconds) {
  const leaves = view.items.filter((item) => !item.children);
  view.slowest = maxOf(leaves, (item) => item.seconds);
  for (const item of view.items) item.box = boxOf(item, totalSeconds);
  const graph = byId("graph");
  graph.replaceChildren();
  for (const item of view.items) graph.append(item.box);
  for (const item of view.items)
    [item.width, item.height] = [item.box.offsetWidth + 1, item.box.offsetHeight];
  for (const repeats of groupsOf(
    leaves.filter((item) => item.kind === "repeat"),
    (item) => item.parent,
  )) {
    const width = maxOf(repeats, (item) => item.width);
    for (const item of repeats) item.width = width;
  }
  for (const item of leaves) {
    item.box.style.width = `${item.width}px`;
    if (hasRun(item)) item.box.style.background = heatColour(item.seconds / (view.slowest || 1));
  }
  view.segments = layOut(view.top, edges);

  const arrows = addShape(graph, "svg", { width: 1, height: 1 });
  graph.prepend(arrows);
  for (const segment of view.segments) {
    segment.shape = addShape(arrows, "path", { class: "edge", d: segment.path });
    const types = unique(segment.edges.flatMap((edge) => edge.types)).slice(0, 8);
    addShape(segment.shape, "title", {}, [labelOf(segment.owner).title, ...types].join("\n"));
  }
  for (const item of view.items) {
    const place = { left: `${item.left}px`, top: `${item.top}px` };
    Object.assign(item.box.style, place);
    if (!item.children) continue;
    const frame = element(`div.frame.${item.kind}${item.isFolded ? ".folded" : ""}`);
    Object.assign(frame.style, place, { width: `${item.width}px`, height: `${item.height}px` });
    arrows.before(frame);
  }
}
