// Elements and numbers. Text enters the page only as text nodes.

function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

const span = (className, ...children) => el("span", { className }, ...children);
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const distinct = (items) => [...new Set(items)];
const least = (items, by) => items.reduce((best, item) => (by(item) < by(best) ? item : best));

function groups(items, by) {
  const found = new Map();
  for (const item of items) {
    const key = by(item);
    if (!found.has(key)) found.set(key, []);
    found.get(key).push(item);
  }
  return [...found.values()];
}

// Four significant digits and no exponent, as in the terminal; or as many decimals as `like` gets.
function number(value, like = value) {
  const decimals = like > 0 ? Math.min(12, Math.max(0, 3 - Math.floor(Math.log10(like)))) : 0;
  return value.toLocaleString("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

const interval = ({ median, low, high }) => `${number(low, median)}–${number(high, median)}`;

// In the reader's zone, and in the form that Plotly takes, since it knows no zones.
function localTime(milliseconds, length = 16) {
  const shifted = milliseconds - 60000 * new Date(milliseconds).getTimezoneOffset();
  return new Date(shifted).toISOString().slice(0, length).replace("T", " ");
}

// A heading that starts with ">" is a column of numbers.
function table(headings) {
  const kinds = headings.map((heading) => ({ className: heading.startsWith(">") ? "number" : "" }));
  const head = el("tr", {}, headings.map((heading, i) => el("th", kinds[i], heading.replace(">", ""))));
  const body = el("tbody", {});
  return {
    node: el("div", { className: "scroll" }, el("table", {}, el("thead", {}, head), body)),
    body,
    row: (cells) => el("tr", {}, cells.map((cell, i) => el("td", kinds[i], cell))),
  };
}

// Builds `step` items at a time into `parent`, which keeps a large history quick. Returns the button for more.
function paged(parent, items, step, build) {
  let shown = 0;
  const button = el("button", { className: "more", onclick: more });
  function more() {
    parent.append(...items.slice(shown, (shown += step)).map((item) => build(item)));
    button.hidden = shown >= items.length;
    button.textContent = `Show more (${(items.length - shown).toLocaleString("en")} not shown)`;
  }
  more();
  return button;
}

function card(title, detail, ...children) {
  const heading = el("div", { className: "title" }, el("h3", {}, title), el("small", { className: "soft" }, detail));
  return el("article", { className: "card" }, heading, ...children);
}

function cards(items, step, build, otherwise) {
  if (!items.length) return [el("p", { className: "card soft" }, otherwise)];
  const grid = el("div", { className: "grid" });
  return [grid, paged(grid, items, step, build)];
}

const notes = (items) => el("ul", { className: "notes" }, items.map((item) => el("li", {}, item)));
