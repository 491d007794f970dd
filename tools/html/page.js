// Shows one function of the model, and connects the controls: folding, the selection and search.

const data = JSON.parse(byId("data").textContent);
const camera = new Camera(byId("viewport"));

const searchable = (text) => text.toLowerCase().replace(/\s+/g, "");

class FunctionPage {
  constructor(content) {
    this.content = { ...content, types: new Map(content.types) };
    this.tree = treeOf(content);
    this.totalSeconds = content.profiledAt ? this.tree.root.seconds : null;
    this.goTo = this.goTo.bind(this);
  }

  show() {
    const { content } = this;
    byId("remarks").replaceChildren(...remarksPanel(content, data.hasAllRemarks, this.goTo));
    const [times, remarks] = byId("tabs").children;
    times.hidden = !content.profiledAt;
    remarks.textContent = `Remarks (${content.remarks.length})`;
    showTab(content.profiledAt ? "times" : content.remarks.length > 0 ? "remarks" : "memory");
    new MemoryPlan(
      content,
      (steps) => this.mark("live", steps),
      (step) => this.goTo(step.part),
    );
    this.reset();
  }

  reset() {
    openFirstView(this.tree);
    Object.assign(this, { chosen: null, revealed: [], matches: [] });
    this.draw();
    camera.showStart(this.view);
    this.search();
  }

  draw() {
    const { root, ports, steps } = this.tree;
    const view = (this.view = viewOf(root, ports));
    drawView(view, edgesOf(view, steps), this.totalSeconds);
    for (const item of view.items) {
      item.box.onclick = () => this.click(item);
      item.box.onfocus = () => item.box.matches(":focus-visible") && camera.lookAt(item);
    }
    byId("legend").replaceChildren(...legendOf(view, this.totalSeconds !== null));
    if (this.totalSeconds !== null) {
      const goToItem = (item) => {
        this.choose(item.parts[0]);
        camera.lookAt(item);
      };
      byId("times").replaceChildren(...timesPanel(view, this.content, this.totalSeconds, goToItem));
    }
    this.markMatches();
    this.choose(this.chosen);
  }

  /** Redraws so that the heading or box of `part` stays under the pointer. */
  redrawAround(part) {
    const before = this.view.itemOf(part);
    this.draw();
    const after = this.view.itemOf(part);
    camera.panBy(
      (before.left - after.left) * camera.scale,
      (before.top - after.top) * camera.scale,
    );
    return after;
  }

  click(item) {
    const [part] = item.parts;
    this.choose(part);
    if (part.children.length === 0) return;
    setOpen(item, !part.open);
    this.revealed = [];
    this.redrawAround(part).box.focus({ preventScroll: true });
  }

  unfoldAll() {
    setAllOpen(this.tree.root, true);
    this.revealed = [];
    this.draw();
    camera.showStart(this.view);
  }

  choose(part) {
    this.chosen = part;
    const item = part && this.view.itemOf(part);
    for (const each of this.view.items) each.box.classList.toggle("chosen", each === item);
    for (const { shape, edges } of this.view.segments)
      shape.classList.toggle(
        "chosen",
        edges.some((edge) => edge.from === item || edge.to === item),
      );
    const described = item?.parts.includes(part) ? part : item?.parts[0];
    byId("details").replaceChildren(
      ...detailsPanel(item, described, this.content, this.totalSeconds, this.goTo),
    );
    byId("details").scrollTop = 0;
  }

  /** Opens what hides `part`, and closes what the last visit opened. */
  goTo(part) {
    if (!part) return;
    for (const each of this.revealed) each.open = false;
    this.revealed = ancestorsOf(part).filter((each) => !each.open);
    for (const each of this.revealed) each.open = true;
    this.chosen = part;
    this.draw();
    camera.lookAt(this.view.itemOf(part));
  }

  /** Returns the items that show those steps, once for each. */
  mark(name, steps) {
    const items = steps.filter((step) => step.part).map((step) => this.view.itemOf(step.part));
    for (const item of this.view.items) item.box.classList.remove(name);
    for (const item of items) item.box.classList.add(name);
    return items;
  }

  markMatches() {
    for (const [item, ...others] of groupsOf(this.mark("match", this.matches), (each) => each))
      item.box.dataset.matches = others.length + 1;
  }

  search() {
    const query = searchable(byId("search").value);
    const textsOf = (step) => [
      step.name,
      step.detail,
      ...step.kernels,
      ...step.readers.map((reader) => reader.type),
      ...step.origins.flatMap((origin) => [origin, this.content.types.get(origin) ?? ""]),
    ];
    this.matches = this.content.steps.filter(
      (step) =>
        query &&
        step.part &&
        (step.texts ??= textsOf(step).map(searchable)).some((text) => text.includes(query)),
    );
    this.position = null;
    this.markMatches();
    byId("found").textContent = query && `${this.matches.length} found`;
  }

  nextMatch(direction) {
    const count = this.matches.length;
    if (count === 0) return;
    this.position = ((this.position ?? (direction > 0 ? -1 : 0)) + direction + count) % count;
    byId("found").textContent = `${this.position + 1} of ${count}`;
    this.goTo(this.matches[this.position].part);
  }
}

function showTab(name) {
  for (const tab of byId("tabs").children) {
    tab.setAttribute("aria-pressed", tab.value === name);
    byId(tab.value).hidden = tab.value !== name;
  }
}

const pages = new Map();
let page;

function showFunction() {
  const content = data.functions[byId("functions").selectedIndex];
  page = ensure(pages, content, () => new FunctionPage(content));
  page.show();
}

const BUTTONS = {
  next: () => page.nextMatch(1),
  previous: () => page.nextMatch(-1),
  reset: () => page.reset(),
  unfold: () => page.unfoldAll(),
  "zoom-in": () => camera.zoomBy(1.25),
  "zoom-out": () => camera.zoomBy(1 / 1.25),
  fit: () => camera.fit(page.view.top),
};

const KEYS = {
  "/": () => byId("search").select(),
  "+": BUTTONS["zoom-in"],
  "=": BUTTONS["zoom-in"],
  "-": BUTTONS["zoom-out"],
  f: BUTTONS.fit,
  F: BUTTONS.fit,
  Escape: () => page.choose(null),
  ArrowLeft: () => camera.panBy(80, 0),
  ArrowRight: () => camera.panBy(-80, 0),
  ArrowUp: () => camera.panBy(0, 80),
  ArrowDown: () => camera.panBy(0, -80),
  PageUp: () => camera.panBy(0, 0.8 * camera.viewport.clientHeight),
  PageDown: () => camera.panBy(0, -0.8 * camera.viewport.clientHeight),
};

for (const [id, action] of Object.entries(BUTTONS)) byId(id).onclick = action;
for (const tab of byId("tabs").children) tab.onclick = () => showTab(tab.value);
byId("search").oninput = () => page.search();
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") page.nextMatch(event.shiftKey ? -1 : 1);
  if (event.key === "Escape") byId("viewport").focus();
};
document.onkeydown = (event) => {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (hasModifier || event.target.matches("input, select") || !Object.hasOwn(KEYS, event.key))
    return;
  event.preventDefault();
  KEYS[event.key]();
};

document.title = byId("title").textContent = data.title;
for (const { name, profiledAt } of data.functions)
  byId("functions").add(new Option(name, "", false, Boolean(profiledAt)));
byId("functions").hidden = data.functions.length === 1;
byId("functions").onchange = showFunction;
showFunction();
