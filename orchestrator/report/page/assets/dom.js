// Elements and numbers. Text enters the page only as text nodes.

function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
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

const tail = ({ ms }) => (ms.p99 == null ? "unknown" : `${number(ms.p99)} ms`);
const day = (run) => localTime(run.time, 10);
const percent = (share, digits = 1) => (share == null ? "" : `${(100 * share).toFixed(digits)}%`);

// A heading that starts with ">" is a column of numbers; a space before a heading keeps it from being read so.
// On a phone a row is a block, whose cells carry their headings.
function table(headings, title = (heading) => heading) {
  const names = headings.map((heading) => heading.replace(/^[> ]/, ""));
  const kind = (i) => ({ className: headings[i].startsWith(">") ? "number" : "" });
  const head = el("tr", {}, names.map((name, i) => el("th", kind(i), title(name, i))));
  const body = el("tbody", {});
  function cell(content, i) {
    const node = el("td", kind(i), content === "" ? null : el("div", {}, content));
    node.dataset.heading = names[i];
    return node;
  }
  return {
    node: el("div", { className: "scroll" }, el("table", {}, el("thead", {}, head), body)),
    body,
    row: (cells) => el("tr", {}, cells.map(cell)),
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

// With no items and nothing to say `otherwise`, the section is left out.
function cards(items, step, build, otherwise) {
  if (!items.length) return otherwise && [el("p", { className: "card soft" }, otherwise)];
  const grid = el("div", { className: "grid" });
  return [grid, paged(grid, items, step, build)];
}

const notes = (items) => el("ul", { className: "notes" }, items.map((item) => el("li", {}, item)));
