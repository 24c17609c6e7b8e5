// The data, and which of it the reader has chosen. Every interval and verdict was worked out by orch.

const data = JSON.parse(document.getElementById("data").textContent);
data.runs.forEach((run, index) => {
  run.index = index; // newest first
  run.workload = data.workloads[run.workload];
  run.place = data.places[run.place];
  run.worker = data.workers[run.worker];
});
// Runs from different files may share an id.
for (const alike of groups(data.runs, (run) => run.id)) {
  alike.reverse().forEach((run, i) => (run.key = i ? `${run.id}.${i}` : String(run.id)));
}

const FILTERS = [
  { name: "model", values: (run) => [run.workload.model] },
  { name: "device", values: (run) => [run.place.device] },
  { name: "runtime", values: (run) => [run.place.runtime] },
  { name: "precision", values: (run) => [run.workload.precision] },
  { name: "batch", values: (run) => [String(run.workload.batch)] },
  { name: "tag", values: (run) => run.tags, single: true }, // verdicts are stored for one tag at a time
].map((filter) => ({ ...filter, chosen: new Set() }));

function readFilters() {
  for (const filter of FILTERS) filter.chosen = new Set(view().getAll(filter.name).slice(filter.single ? -1 : 0));
}

const naturally = new Intl.Collator("en", { numeric: true }).compare;
const allowed = (run) =>
  FILTERS.every(({ chosen, values }) => !chosen.size || values(run).some((value) => chosen.has(value)));

function filterMenu(filter, changed) {
  const values = distinct(data.runs.flatMap(filter.values)).sort(naturally);
  if (!values.length) return null;
  const summary = el("summary", {});
  const list = el("div", { className: "menu" });
  const menu = el("details", { id: `filter-${filter.name}` }, summary, list);
  function label() {
    const chosen = filter.chosen.size > 2 ? `${filter.chosen.size} chosen` : [...filter.chosen].join(", ") || "all";
    summary.replaceChildren(span("soft", `${filter.name} `), chosen);
    menu.classList.toggle("set", filter.chosen.size > 0);
  }
  function choice(value) {
    const box = el("input", { type: "checkbox", checked: filter.chosen.has(value) });
    box.onchange = () => {
      if (filter.single) {
        filter.chosen.clear();
        for (const other of list.querySelectorAll(":checked")) other.checked = other === box;
      }
      filter.chosen[box.checked ? "add" : "delete"](value);
      remember(filter.name, ...filter.chosen);
      label();
      keepInView();
      changed();
    };
    return el("label", {}, box, value);
  }
  function keepInView() {
    const room = document.documentElement.clientWidth - 10 - menu.getBoundingClientRect().left;
    list.style.left = `${Math.min(0, room - list.offsetWidth)}px`;
  }
  summary.onclick = (event) => {
    event.preventDefault();
    if (!list.firstChild) list.append(...distinct([...values, ...filter.chosen]).map(choice));
    menu.open = !menu.open;
    keepInView();
  };
  label();
  return menu;
}

function showFilters(changed) {
  function clear() {
    for (const filter of FILTERS) remember(filter.name);
    showFilters(changed);
    changed();
  }
  readFilters();
  document.getElementById("filters").replaceChildren(
    ...FILTERS.map((filter) => filterMenu(filter, changed)).filter(Boolean),
    el("button", { id: "clear", onclick: clear }, "Clear"),
    el("span", { id: "count", className: "soft", role: "status" }),
  );
}

function closeMenus(except) {
  for (const menu of document.querySelectorAll("#filters details")) menu.open &&= menu.contains(except);
}
document.addEventListener("click", (event) => closeMenus(event.target));
document.addEventListener("keydown", (event) => event.key === "Escape" && closeMenus(null));
