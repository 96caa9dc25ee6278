const form = document.getElementById("filters");
const trials = [...document.querySelectorAll(".trial")].map((element) => ({
  element,
  text: element.textContent.toLowerCase(),
  tags: [...element.querySelectorAll("[data-arm]")].map((tag) => tag.dataset),
}));

function filter() {
  const { search, arm, outcome, shown } = form.elements;
  const wanted = (tag) =>
    (!arm.value || tag.arm === arm.value) &&
    (outcome.value === "failure"
      ? !["success", "unfinished", "protocol"].includes(tag.outcome)
      : !outcome.value || tag.outcome === outcome.value);
  for (const trial of trials) {
    trial.element.hidden = !(trial.text.includes(search.value.toLowerCase()) && trial.tags.some(wanted));
  }
  shown.value = `${trials.filter((trial) => !trial.element.hidden).length} of ${trials.length} shown`;
}

form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
filter();
