const PAGE = 25;
const [list, count, more] = ["list", "count", "more"].map((id) => document.getElementById(id));
const form = document.forms[0];
const fields = form.elements;
// A row for every user. The first ones have a card in full.
const index = JSON.parse(document.getElementById("index").textContent);
const cards = [...list.children];
const fold = (text) =>
  text.replace(/[‘’ʼ`´]/g, "'").replace(/[“”„]/g, '"').normalize("NFKD").replace(/[‐-―]/g, "-")
    .replace(/\p{M}/gu, "").replace(/\s+/g, " ").trim().toLowerCase();
// The items that the explanation names: not the top lists, and not the page's own wording.
const titles = cards.map((card) => [...card.querySelectorAll(".claim bdi, .causes bdi")].map((each) => fold(each.textContent)));
const everyone = [...index.users.keys()];
const isExplained = (outcome) => outcome === "found" || outcome === "weak";
let foldedUsers;
let matches = [];

function rowsOfUser(id) {
  const exact = everyone.filter((row) => index.users[row] === id);
  if (exact.length) return exact;
  foldedUsers ??= index.users.map(fold);
  const spellings = [fold(id), fold(id).replace(/^user /, "")];
  return everyone.filter((row) => spellings.includes(foldedUsers[row]));
}

function add(parent, tag, className, textContent) {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent }));
}

function brief(row) {
  const [outcome, label] = index.labels[index.outcomes[row]];
  const card = Object.assign(document.createElement("article"), { tabIndex: -1 });
  const header = add(card, "header", "", "");
  add(header, "h3", "", `User ${index.users[row]}`);
  if (isExplained(outcome)) {
    add(header, "span", outcome === "found" ? "tag good" : "tag unsure", label);
    add(card, "p", "soft", `Not shown in full. Make the report with --user ${index.users[row]} to see it.`);
  } else {
    add(header, "span", "tag", "No explanation");
    add(card, "p", "claim", `${label}.`);
  }
  return card;
}

function extend(by) {
  const shown = list.children.length;
  list.append(...matches.slice(shown, shown + by).map((row) => cards[row] ?? brief(row)));
  more.hidden = list.children.length >= matches.length;
}

function update() {
  const [user, outcome, driver] = [fields.user.value.trim(), fields.outcome.value, fields.driver.value];
  const words = fold(fields.words.value).split(" ").filter(Boolean);
  const driven = driver && new Set(index.drivers[driver]);
  const rows = user ? rowsOfUser(user) : everyone;
  matches = rows.filter((row) => {
    const [own] = index.labels[index.outcomes[row]];
    if (outcome && (outcome === "none" ? isExplained(own) : own !== outcome)) return false;
    if (driven && !driven.has(row)) return false;
    return !words.length || titles[row]?.some((title) => words.every((word) => title.includes(word)));
  });
  list.replaceChildren();
  extend(PAGE);
  const [found, all] = [matches.length, words.length ? cards.length : everyone.length].map((n) => n.toLocaleString("en"));
  if (user && !rows.length) count.textContent = `User ${user} is not ${index.isWhole ? "in these results" : "on this page"}.`;
  else if (user && !matches.length) count.textContent = `User ${user} is here, but does not match the other filters.`;
  else count.textContent = user || outcome || driver || words.length ? `${found} of ${all} match.` : "";
}

// The address holds the filters, so that Back, reloading and a copied link all show the same.
function follow() {
  const state = new URLSearchParams(location.hash.slice(1));
  for (const field of fields) field.value = state.get(field.name) ?? "";
  update();
}

function record(method) {
  update();
  history[method](null, "", `#${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`);
}

form.addEventListener("input", (event) => record(event.target.type === "search" ? "replaceState" : "pushState"));
form.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", () => {
  const shown = list.children.length;
  extend(4 * PAGE);
  list.children[shown].focus();
});
for (const button of document.querySelectorAll(".picks button")) {
  button.addEventListener("click", () => {
    form.reset();
    fields[button.name].value = button.value;
    record("pushState");
    fields[button.name].focus({ preventScroll: true });
    form.parentElement.scrollIntoView();
  });
}
addEventListener("hashchange", follow);
addEventListener("pageshow", follow);
follow();
