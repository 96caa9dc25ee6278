const form = document.getElementById("filters");
const trials = [...document.querySelectorAll(".trial")].map((element) => ({
  element,
  text: element.textContent.toLowerCase(),
  tags: [...element.querySelectorAll("[data-arm]")].map((tag) => tag.dataset),
}));

function filter() {
  const { search, arm, outcome, shown } = form.elements;
  const wanted = (tag) =>
    (arm.value ? tag.arm === arm.value : !("control" in tag && outcome.value)) &&
    (outcome.value === "failure"
      ? !["success", "unfinished", "protocol"].includes(tag.outcome)
      : outcome.value === "alone"
        ? "alone" in tag
        : !outcome.value || tag.outcome === outcome.value);
  for (const trial of trials) {
    trial.element.hidden = !(trial.text.includes(search.value.toLowerCase()) && trial.tags.some(wanted));
    for (const each of trial.element.querySelectorAll("[data-arm], [data-of]")) {
      each.classList.toggle("asked-for", (each.dataset.arm ?? each.dataset.of) === arm.value);
    }
  }
  shown.value = `${trials.filter((trial) => !trial.element.hidden).length} of ${trials.length} shown`;
}

// The query holds the filter, so that Back, a reload and a link to a section all keep it.
function restore() {
  for (const [name, value] of new URLSearchParams(`${location.search}&${location.hash.slice(1)}`)) {
    if (["search", "arm", "outcome"].includes(name)) form.elements[name].value = value;
  }
  document.getElementById(location.hash.slice(1))?.setAttribute("open", "");
  filter();
}

form.addEventListener("input", () => {
  history.replaceState(null, "", `?${new URLSearchParams(new FormData(form))}`);
  filter();
});
form.addEventListener("submit", (event) => event.preventDefault());
window.addEventListener("pageshow", restore);
window.addEventListener("hashchange", restore);
