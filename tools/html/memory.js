// The memory plan: a slider for each symbol, and a chart of the arena at those sizes.

const floorDivide = (a, b) => (b === 0 ? 0 : Math.floor(a / b));
const FORMULA_FUNCTIONS = {
  sum: (...terms) => terms.reduce((a, b) => a + b),
  product: (...factors) => factors.reduce((a, b) => a * b),
  divide: floorDivide,
  modulo: (a, b) => a - floorDivide(a, b) * b,
  min: Math.min,
  max: Math.max,
  select: (condition, a, b) => (condition ? a : b),
  nonNegative: (a) => a >= 0,
  zero: (a) => a === 0,
  nonZero: (a) => a !== 0,
  and: (...parts) => parts.every(Boolean),
  or: (...parts) => parts.some(Boolean),
};

class MemoryPlan {
  /** `onPoint` gets the first and last step of a buffer, and `onChoose` its first. */
  constructor({ memory, steps }, onPoint, onChoose) {
    Object.assign(this, { memory, steps, onPoint, onChoose });
    this.sizes = new Map(memory.symbols.map((symbol) => [symbol.name, symbol.value]));
    byId("sliders").replaceChildren();
    byId("buffer").textContent =
      "Each rectangle is a temporary in the arena, for the steps in which it is live. " +
      "Point at one for its type and place, or click it to find it in the graph.";
    memory.symbols.forEach((symbol, number) => this.addSlider(symbol, number));
    this.draw();
  }

  evaluate(tree) {
    if (typeof tree === "number") return tree;
    if (typeof tree === "string") return this.sizes.get(tree);
    return FORMULA_FUNCTIONS[tree[0]](...tree.slice(1).map((each) => this.evaluate(each)));
  }

  /** The VM keeps one block for each slot. The chart shows them on top of one another. */
  placeBuffers() {
    for (const { name, value } of this.memory.maxima) this.sizes.set(name, this.evaluate(value));
    const buffers = this.memory.buffers
      .map((buffer) => ({
        ...buffer,
        offset: this.evaluate(buffer.offset),
        bytes: this.evaluate(buffer.bytes),
      }))
      .filter((buffer) => buffer.bytes > 0);
    const bases = [];
    for (const { slot, offset, bytes } of buffers) {
      bases[slot] = Math.max(bases[slot] ?? 0, Math.ceil((offset + bytes) / 64) * 64);
    }
    let total = 0;
    bases.forEach((height, slot) => ([bases[slot], total] = [total, total + height]));
    for (const buffer of buffers) buffer.offset += bases[buffer.slot];
    return { buffers, total };
  }

  describe(buffer) {
    const [first, last] = [this.steps[buffer.first], this.steps[buffer.last]];
    const place = (step) => `step ${step.index}, ${shortened(step.origins[0] ?? step.name)}`;
    byId("buffer").textContent =
      `${buffer.type}: ${buffer.bytes} bytes at offset ${buffer.offset}\nfrom ${place(first)}\nto ${place(last)}`;
    this.onPoint([first, last]);
  }

  showTotals(arena) {
    const totals = [`Arena: ${bytesText(arena)}`];
    if (this.memory.bytes !== null) {
      const [operations, bytes] = [this.memory.operations, this.memory.bytes].map((tree) =>
        Math.max(this.evaluate(tree), 0),
      );
      totals.push(
        `work: ${scaled(operations, 1000, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"])}`,
      );
      totals.push(`moved: ${bytesText(bytes)}`);
    }
    byId("totals").textContent = totals.join(", ");
    byId("totals").dataset.arena = arena;
  }

  draw() {
    const { buffers, total } = this.placeBuffers();
    this.showTotals(total);
    const chart = byId("chart");
    const [left, right, top, bottom] = [60, 412, 10, 216];
    const x = (step) => left + ((right - left) * step) / this.steps.length;
    const y = (offset) => bottom - ((bottom - top) * offset) / Math.max(total, 1);
    const addText = (across, down, anchor, text) =>
      addShape(chart, "text", { x: across, y: down, "text-anchor": anchor }, text);
    chart.replaceChildren();
    const spacing = 2 ** Math.ceil(Math.log2(Math.max(total / 7, 1)));
    for (let offset = 0; offset <= total; offset += spacing) {
      addShape(chart, "line", { x1: left, x2: right, y1: y(offset), y2: y(offset) });
      addText(left - 6, y(offset) + 4, "end", bytesText(offset));
    }
    for (let step = 0; step < this.steps.length; step += Math.ceil(this.steps.length / 8)) {
      addText(x(step + 0.5), bottom + 15, "middle", step);
    }
    addText((left + right) / 2, bottom + 30, "middle", "step");
    if (buffers.length === 0)
      addText((left + right) / 2, bottom / 2, "middle", "The arena is empty.");

    const colours = ["#2563eb", "#0d9488", "#7c3aed", "#0284c7", "#64748b"];
    for (const buffer of buffers) {
      const box = addShape(chart, "rect", {
        x: x(buffer.first),
        y: y(buffer.offset + buffer.bytes),
        width: x(buffer.last + 1) - x(buffer.first),
        height: Math.max(y(0) - y(buffer.bytes), 1),
        fill: colours[buffer.first % colours.length],
        tabindex: 0,
      });
      box.onmouseenter = box.onfocus = () => this.describe(buffer);
      box.onmouseleave = box.onblur = () => this.onPoint([]);
      box.onclick = () => this.onChoose(this.steps[buffer.first]);
    }
  }

  addSlider({ name, fromData, low, high, isBounded, value }, number) {
    const label = element("label", fromData ? `${name} (set during a call)` : name);
    label.htmlFor = `slider${number}`;
    const input = (settings) => Object.assign(element("input"), { min: low }, settings, { value });
    const slider = input({ type: "range", max: high, id: label.htmlFor });
    const field = input({ type: "number", max: isBounded ? high : "", ariaLabel: name });
    for (const [source, other] of [
      [slider, field],
      [field, slider],
    ]) {
      source.oninput = () => {
        if (source.value === "" || !source.checkValidity()) return;
        other.value = source.value;
        this.sizes.set(name, Number(source.value));
        this.draw();
      };
    }
    byId("sliders").append(label, slider, field);
  }
}
