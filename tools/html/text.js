// Small helpers for elements, lists and text. Text from the model reaches the document only as a
// text node or a tooltip, so it is never parsed as markup.

const byId = (id) => document.getElementById(id);

/** `element("b.name", "text")`. Children that are false, null or "" are left out. */
function element(tagAndClasses, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children.filter(Boolean));
  return made;
}

function addShape(svg, tag, attributes, text = "") {
  const shape = document.createElementNS(byId("chart").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  shape.textContent = text;
  return svg.appendChild(shape);
}

const unique = (list) => [...new Set(list)];
const sumOf = (list, value) => list.reduce((total, each) => total + value(each), 0);
const maxOf = (list, value, least = 0) =>
  list.reduce((most, each) => Math.max(most, value(each)), least);

function ensure(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

function groupsOf(list, keyOf) {
  const groups = new Map();
  for (const each of list) ensure(groups, keyOf(each), () => []).push(each);
  return [...groups.values()];
}

const largestGroup = (list, keyOf) =>
  groupsOf(list, keyOf).sort((a, b) => b.length - a.length)[0] ?? [];

/** The commonest form of some texts, with `#` for the numbers that differ: "layers.#.fc1". */
function commonText(texts) {
  const alike = largestGroup(texts, (text) => text.replace(/\d+/g, "0")).map((text) =>
    text.split(/(\d+)/),
  );
  return (alike[0] ?? [])
    .map((piece, i) => (alike.every((each) => each[i] === piece) ? piece : "#"))
    .join("");
}

const shortened = (text, most = 300) => (text.length > most ? `${text.slice(0, most)}…` : text);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function scaled(value, base, units, digits = 4) {
  let power = 0;
  while (power + 1 < units.length && value >= base ** (power + 1)) ++power;
  return `${Number((value / base ** power).toPrecision(digits))} ${units[power]}`;
}
const bytesText = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const timeText = (seconds) => scaled(seconds * 1e6, 1000, ["µs", "ms", "s"], 3);
