// The view lives after the address's "#": filters, the list's search and order, the section and the open run.

const view = () => new URLSearchParams(location.hash.slice(1));

function remember(name, ...values) {
  const next = view();
  next.delete(name);
  for (const value of values.filter((each) => each != null)) next.append(name, value);
  history.replaceState(null, "", `#${next}`);
}

// A copy of the link leads to that one thing. A click also keeps the rest of the view.
function link(name, value, follow, ...children) {
  function onclick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    remember(name, value);
    follow();
  }
  return el("a", { href: `#${new URLSearchParams({ [name]: value })}`, onclick }, ...children);
}

const runLink = (run, label = `run ${run.id}`) => link("run", run.key, showRun, label);
