// Arranges a function's steps as a tree of *parts*, and finds the *items* of it that are in view.
//
//   input, output, work   a step
//   block                 a loop's body, an arm of a branch, or a function
//   node                  consecutive steps that compute the same nodes of the model
//   fold, repeat          a run of repeated layers, and one of them
//
// An item shows one part, or within a closed fold the corresponding parts of all its repeats.

const MOST_BOXES_AT_FIRST = 40;

const workOf = (steps) => steps.filter((step) => step.kind === "work");

/** An origin such as `node "fc" (Gemm)`. Any other is just a name. */
function parseOrigin(origin) {
  const [, name = origin, operator = ""] = /^node "(.*)" \(([^()]*)\)$/s.exec(origin) ?? [];
  return { name, operator: operator.split(".").at(-1) };
}

/** Gives each step its index, its readers, its result's type and the remarks on its nodes. */
function linkSteps({ steps, remarks }) {
  const byOrigin = new Map();
  steps.forEach((step, index) => {
    Object.assign(step, { index, readers: [], remarks: [], children: [] });
    steps[step.block]?.children.push(step);
    for (const input of step.inputs)
      steps[input.step].readers.push({ step: index, type: input.type });
    for (const origin of step.origins) ensure(byOrigin, origin, () => []).push(step);
  });
  for (const step of steps) {
    step.isPort = step.kind === "input" || step.kind === "output";
    step.type = step.isPort ? step.detail : (step.readers[0]?.type ?? "");
  }
  for (const remark of remarks) {
    remark.subjects = remark.subjects.map((origins) => {
      const any = unique(origins.flatMap((origin) => byOrigin.get(origin) ?? []));
      const some = workOf(any).length > 0 ? workOf(any) : any;
      const all = some.filter((step) => origins.every((origin) => step.origins.includes(origin)));
      return { origins, steps: all.length > 0 ? all : some };
    });
    for (const step of unique(remark.subjects.flatMap((subject) => subject.steps)))
      step.remarks.push(remark);
  }
}

/** Parts with the same token do the same. `traits` and `code` tell how alike others are. */
function makePart(kind, children, step = null) {
  const steps = [...(step ? [step] : []), ...children.flatMap((child) => child.steps)];
  const work = workOf(steps);
  const origins = unique(steps.flatMap((each) => each.origins));
  const operators = origins.map((origin) => parseOrigin(origin).operator).filter(Boolean);
  const schedules = work.map((each) => each.detail.replace(/ (\d\w*|or \w+)/g, "") || each.name);
  const words = operators.length > 0 && kind !== "work" ? operators : schedules;
  const part = {
    kind,
    children,
    step,
    steps,
    origins,
    operators,
    token: `${kind} ${words.join()}`,
    traits: new Set(
      groupsOf(words, (word) => word).flatMap((same) => same.map((word, i) => `${word} ${i}`)),
    ),
    code: work.flatMap((each) => each.kernels).join(),
    seconds: sumOf(steps, (each) => each.seconds),
    open: false,
  };
  for (const child of children) child.parent = part;
  if (step) step.part = part;
  return part;
}

function withFolds(parts, steps) {
  const owners = new Map(parts.flatMap((part) => part.steps.map((step) => [step, part])));
  for (const part of parts) {
    const from = part.steps.flatMap((step) =>
      step.inputs.map((input) => owners.get(steps[input.step])),
    );
    part.sources = unique(from).filter((other) => other && other !== part);
  }
  return foldRepeats(parts, (copies) => {
    const repeats = copies.map((copy) => makePart("repeat", withFolds(copy, steps)));
    const labels = repeats.map((repeat) =>
      repeat.children[0].kind === "block" ? repeat.steps[0].name : sharedPath(repeat),
    );
    const areNamed = unique(labels).length === labels.length && labels.every(Boolean);
    repeats.forEach((repeat, i) => (repeat.label = areNamed ? labels[i] : `repeat ${i + 1}`));
    return Object.assign(makePart("fold", repeats), {
      label: areNamed ? commonText(labels) : "repeats",
    });
  });
}

/** The longest path, such as "/model/layers.3", with which most of a part's nodes are named. */
function sharedPath(part) {
  const paths = part.origins.flatMap((origin) => {
    const name = shortened(parseOrigin(origin).name);
    return [...name.matchAll(/[/._: ]|$/g)].map((separator) => name.slice(0, separator.index));
  });
  const shared = groupsOf(paths, (path) => path).filter(
    (group) => group.length > 0.7 * part.origins.length,
  );
  return shared.map(([path]) => path).sort((a, b) => b.length - a.length)[0] ?? "";
}

/** Buckets nest each branch in the last one's second arm. This puts all the arms side by side. */
function withElseIf(siblings) {
  const isArm = (step) => step.kind === "block" && step.name.startsWith("if ");
  let arms = 0;
  return siblings.flatMap((step) => {
    const isSecondArm = isArm(step) && ++arms % 2 === 0;
    if (!isSecondArm || step.children.length !== 2 || !step.children.every(isArm)) return [step];
    return withElseIf(step.children).map((arm) =>
      Object.assign(arm, { name: arm.name.replace(/^if/, "else if") }),
    );
  });
}

function partsOf(siblings, steps) {
  const runs = [];
  for (const step of withElseIf(siblings)) {
    const part = makePart(step.kind, partsOf(step.children, steps), step);
    if (step.kind === "block" && part.children.length === 0) {
      step.part = null;
    } else if (
      step.origins.length > 0 &&
      runs.at(-1)?.[0].step.origins.join() === step.origins.join()
    ) {
      runs.at(-1).push(part);
    } else {
      runs.push([part]);
    }
  }
  // The few kernels of one node are no layers, even where they look alike. Buckets do fold.
  const mayRepeat = (run) =>
    run.length > MOST_BOXES_AT_FIRST || run.every((part) => part.kind === "block");
  const nodes = runs.map((run) => makePart("node", mayRepeat(run) ? withFolds(run, steps) : run));
  return withFolds(nodes, steps);
}

/** Ports of one type that play the same role in each repeat, such as caches, become one item. */
function stackPorts(ports, steps) {
  const counts = new Map();
  const stacks = groupsOf(ports, (port) => {
    const parts = [...port.inputs, ...port.readers]
      .map((other) => steps[other.step].part)
      .filter(Boolean);
    const around = (kind) =>
      unique(parts.flatMap(ancestorsOf)).filter((part) => part.kind === kind);
    const numbersOf = (list) => list.map((part) => part.steps[0].index);
    const [folds, repeats] = [around("fold"), around("repeat")];
    const isShared = repeats.length > folds.length;
    const role = `${port.kind} ${port.type} ${numbersOf(folds)[0]} ${isShared}`;
    // A layer's keys and values have the same role, so they are told apart by their order.
    const place = `${role} ${numbersOf(repeats)}`;
    counts.set(place, (counts.get(place) ?? 0) + 1);
    return `${role} ${counts.get(place)}`;
  });
  return stacks.map((stack) => stack.map((port) => makePart(port.kind, [], port)));
}

const hasOneChild = (part) => part.children.length === 1;
const holdsFold = (part) => part.kind === "fold" || part.children.some(holdsFold);
const ancestorsOf = (part) => (part.parent ? [...ancestorsOf(part.parent), part.parent] : []);

function treeOf(content) {
  linkSteps(content);
  const { steps } = content;
  const outermost = steps.filter((step) => step.block < 0 && !step.isPort);
  const ports = steps.filter((step) => step.isPort);
  const root = makePart("root", partsOf(outermost, steps));
  return { root, steps, ports: stackPorts(ports, steps) };
}

/** A closed fold still shows its pattern. Any other closed part is a single box. */
function viewOf(root, ports) {
  const items = [];
  const shown = new Map();

  function itemFor(parts, parent, among) {
    const columns = () => align(parts.map((part) => part.children));
    const { kind } = parts[0];
    // A node needs no frame where it fills a block, or has only one step.
    const fillsBlock = parent?.kind === "block" && parts.every((part) => hasOneChild(part.parent));
    if (kind === "node" && fillsBlock)
      return columns().flatMap((column) => itemFor(column, parent, parts.length));
    if (kind === "node" && parts.every(hasOneChild) && columns().length === 1)
      return itemFor(columns()[0], parent, among);

    const item = {
      kind,
      parts,
      parent,
      among,
      number: items.length,
      steps: parts.flatMap((part) => part.steps),
    };
    item.seconds = sumOf(parts, (part) => part.seconds);
    item.isFolded = kind === "fold" && !parts[0].open;
    items.push(item);
    for (const part of parts) shown.set(part, item);
    if (item.isFolded || kind === "root" || (parts[0].children.length > 0 && parts[0].open)) {
      const owners = item.isFolded ? parts.flatMap((part) => part.children) : parts;
      item.children = align(owners.map((part) => part.children)).flatMap((column) =>
        itemFor(column, item, owners.length),
      );
    }
    return [item];
  }

  const [top] = itemFor([root], null, 1);
  const portItems = (kind) =>
    ports.filter((stack) => stack[0].kind === kind).flatMap((stack) => itemFor(stack, top, 1));
  top.children = [...portItems("input"), ...top.children, ...portItems("output")];
  const itemOf = (part) => shown.get(part) ?? itemOf(part.parent);
  return { top, items: items.slice(1), itemOf };
}

/** A closed fold leaves out what one repeat passes to another. */
function edgesOf({ itemOf }, steps) {
  const edges = new Map();
  for (const step of steps.filter((each) => each.part)) {
    for (const input of step.inputs) {
      const source = steps[input.step].part;
      const above = ancestorsOf(step.part);
      const meeting = ancestorsOf(source).findLast((part, depth) => part === above[depth]);
      const [from, to] = [itemOf(source), itemOf(step.part)];
      if (from === to || (meeting?.kind === "fold" && itemOf(meeting).isFolded)) continue;
      const edge = ensure(edges, `${from.number} ${to.number}`, () => ({ from, to, types: [] }));
      edge.types.push(input.type);
    }
  }
  return [...edges.values()];
}

function setAllOpen(part, open) {
  part.open = open;
  for (const child of part.children) setAllOpen(child, open);
}

function setOpen(item, open) {
  for (const part of item.parts) part.open = open;
}

/**
 * Opens the blocks that matter most, as far as the view stays small, but only one of several
 * variants of the same nodes. A small model is all open.
 */
function openFirstView({ root, ports }) {
  setAllOpen(root, !holdsFold(root) && root.steps.length <= MOST_BOXES_AT_FIRST / 2);
  const boxes = () => viewOf(root, ports).items.filter((item) => !item.children);
  const weight = (item) =>
    root.seconds > 0 ? item.seconds / root.seconds : item.steps.length / root.steps.length;
  const opened = new Set();
  const extent = (part) => (root.origins.length > 0 ? part.origins : part.steps).length;
  const isLarge = (part) =>
    part.steps.length > root.steps.length / 2 ||
    (part.steps.some((step) => step.kind === "block") &&
      extent(part) > Math.max(extent(root) / 6, 4));
  const hidesNewNodes = (part) =>
    part.children.length > 0 &&
    isLarge(part) &&
    ![...opened].some((other) => !ancestorsOf(part).includes(other) && areVariants(part, other));
  for (;;) {
    const closed = boxes().filter((item) => hidesNewNodes(item.parts[0]) && weight(item) > 0);
    const item = closed.sort((a, b) => weight(a) - weight(b)).at(-1);
    if (!item) return;
    setOpen(item, true);
    opened.add(item.parts[0]);
    const showedLittle = sumOf(closed, weight) > 0.8;
    if (!showedLittle && boxes().length > MOST_BOXES_AT_FIRST) return setOpen(item, false);
  }
}

function areVariants(a, b) {
  const shared = a.origins.length + b.origins.length - unique([...a.origins, ...b.origins]).length;
  return shared > a.origins.length / 2 || (a.origins.length === 0 && likeness(a, b) > 0);
}
