// The panels beside the graph, and its legend. Each function returns elements, and `goTo(part)`
// reveals a part in the graph.

function link(action, ...children) {
  return Object.assign(element("button.link", ...children), { onclick: action });
}

const noteOf = (text) => element("p.note", text);

function listOf(heading, rows) {
  if (rows.length === 0) return null;
  return element(
    "div",
    element("h3", heading),
    element("ul", ...rows.map((row) => element("li", ...row))),
  );
}

function remarkText({ pass, outcome, reason, isWarning }, subject) {
  const text = `${subject} ${outcome}: ${reason}`;
  return [
    isWarning && element("span.badge.warning", "warning"),
    " ",
    element("b", `${pass}: `),
    text,
  ];
}

function remarksPanel({ remarks }, hasAllRemarks, goTo) {
  const entries = [...remarks]
    .sort((a, b) => b.isWarning - a.isWarning)
    .map((remark) => {
      const rows = remark.subjects.map(({ origins, steps }) => {
        const text = shortened(origins.join(", "));
        return element("li", steps.length > 0 ? link(() => goTo(steps[0].part), text) : text);
      });
      const summary = element(
        "summary",
        ...remarkText(remark, rows.length > 1 ? `each of ${rows.length} nodes` : "this"),
      );
      return Object.assign(element("details", summary, element("ul", ...rows)), {
        open: rows.length === 1,
      });
    });
  if (hasAllRemarks) return entries.length > 0 ? entries : [noteOf("No pass has declined a node.")];
  return [
    noteOf(
      "An executable keeps only the remarks on offloading. For all of them, give supple inspect " +
        "the model (.onnx or .sir), with the flags that it was compiled with.",
    ),
    ...entries,
  ];
}

function timesPanel(view, { profiledAt }, total, goTo) {
  const sizes = Object.entries(profiledAt)
    .map(([name, size]) => `${name}=${size}`)
    .join(" ");
  const boxes = view.items
    .filter((item) => !item.children && hasRun(item))
    .sort((a, b) => b.seconds - a.seconds);
  const rows = boxes.slice(0, 50).map((item) => {
    const { title, name } = labelOf(item);
    const row = link(
      () => goTo(item),
      element(
        "span.line",
        element("b", title),
        element("span.time", shareText(item.seconds, total)),
      ),
      element("span.line", element("span.name", name)),
    );
    const end = `${(100 * item.seconds) / view.slowest}%`;
    row.style.background = `linear-gradient(90deg, ${item.box.style.background} ${end}, #fff ${end})`;
    return row;
  });
  return [
    element(
      "p",
      element("b", timeText(total)),
      ` in kernels${sizes && ` at ${sizes}`}. The slowest boxes:`,
    ),
    ...rows,
  ];
}

/** `types` gives the types of the model's nodes, by origin. */
function stepDetails({ steps: own, origins }, steps, types, goTo) {
  const inside = new Set(own);
  const neighbours = (key) =>
    groupsOf(
      own.flatMap((step) => step[key]).filter((other) => !inside.has(steps[other.step])),
      (other) => other.step,
    ).map(([{ step, type }]) => {
      const { title, name } = namesOf(steps[step].part);
      return [
        link(() => goTo(steps[step].part), shortened(`${title} ${name}`)),
        element("code", type),
      ];
    });
  const work = workOf(own);
  const isSmall = work.length <= MOST_BOXES_AT_FIRST;
  return [
    listOf(
      "Nodes",
      isSmall
        ? origins.map((origin) => [shortened(origin, 2000), element("code", types.get(origin))])
        : [],
    ),
    listOf(
      "Kernels",
      (isSmall ? work : []).map((step) => [
        link(() => goTo(step.part), step.kernels.join(", ") || step.name),
        ` ${step.detail}`,
        step.calls > 0 && `, ${timeText(step.seconds)} in ${counted(step.calls, "call")}`,
      ]),
    ),
    listOf("Reads", neighbours("inputs")),
    listOf("Read by", neighbours("readers")),
  ];
}

/** An item of several parts is described by its totals, and by the `chosen` one. */
function detailsPanel(item, chosen, { steps, types }, total, goTo) {
  if (!item) {
    return [
      noteOf(
        "Click a box for its nodes, kernels and tensors. A box with + opens on a click, and its heading closes it.",
      ),
      noteOf("Drag, Shift+wheel or the arrow keys pan. The wheel, + and − zoom, and F fits."),
    ];
  }
  const isOneOfMany = item.parts.length > 1;
  const { title, name } = namesOf(chosen);
  const kernels = workOf(item.steps).length;
  const summary = [
    isOneOfMany ? `${item.parts.length} alike` : kernels === 0 && item.kind,
    kernels > 0 && counted(kernels, "kernel"),
    hasRun(item) && shareText(item.seconds, total),
  ];
  const members =
    item.kind === "fold" && !isOneOfMany ? chosen.children : isOneOfMany ? item.parts : [];
  return [
    element("h2", title, " ", element("span.note", name)),
    element("p", summary.filter(Boolean).join(", ")),
    element("code", chosen.steps.at(-1).type),
    listOf(
      "Remarks",
      unique(item.steps.flatMap((step) => step.remarks)).map((remark) =>
        remarkText(remark, item.steps.length > 1 ? "some of this" : "this"),
      ),
    ),
    ...(item.kind === "fold" ? [] : stepDetails(chosen, steps, types, goTo)),
    listOf(
      "Repeats",
      members.map((part) => [
        link(() => goTo(part), shortened(namesOf(part).name || namesOf(part).title)),
        part.seconds > 0 && ` ${timeText(part.seconds)}`,
      ]),
    ),
  ].filter(Boolean);
}

function legendOf(view, isProfiled) {
  const ramp = element("span.ramp");
  const stops = Array.from({ length: 21 }, (_, i) => heatColour(i / 20));
  ramp.style.background = `linear-gradient(90deg, ${stops})`;
  return [
    isProfiled && element("span", "Time in a call: 0", ramp, timeText(view.slowest)),
    view.items.some((item) => item.isFolded) &&
      element(
        "span",
        element("span.badge.count", "×n"),
        ` repeats, drawn once${isProfiled ? " with their times summed" : ""}; # is a number that differs`,
      ),
    element("span", element("span.badge", "+"), " opens"),
    element("span", element("span.badge.remark", "!"), " remarks"),
  ].filter(Boolean);
}
