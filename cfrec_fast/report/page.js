const PAGE = 25;
const [search, status, count, more] = ["search", "status", "count", "more"].map((id) => document.getElementById(id));
const fold = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
// The search covers who was asked about and the items that the explanation names, not the top lists.
const cards = [...document.querySelectorAll("article")].map((element) => ({
  element,
  user: fold(element.querySelector("h3").textContent),
  text: fold([...element.querySelectorAll("h3, .claim, .causes .clip")].map((part) => part.textContent).join("\n")),
}));
let shown = PAGE;

function update() {
  const query = fold(search.value.trim());
  const words = query.split(/\s+/);
  const allowed = cards.filter((card) => !status.value || card.element.dataset.status === status.value);
  // "42" is that user before it is a piece of a title, and a phrase comes before its scattered words.
  const tests = [
    (card) => card.user === query || card.user === `user ${query}`,
    (card) => card.text.includes(query),
    (card) => words.every((word) => card.text.includes(word)),
  ];
  const matches = allowed.filter(tests.find((test) => allowed.some(test)) ?? (() => false));
  const visible = new Set(matches.slice(0, shown));
  for (const card of cards) card.element.hidden = !visible.has(card);
  more.hidden = matches.length <= shown;
  const [found, all] = [matches, cards].map((list) => list.length.toLocaleString("en"));
  count.textContent = query || status.value ? `${found} of ${all} match.` : "";
}

function restart() {
  shown = PAGE;
  update();
}

search.addEventListener("input", restart);
status.addEventListener("change", restart);
more.addEventListener("click", () => {
  shown += 4 * PAGE;
  update();
});
for (const button of document.querySelectorAll(".drivers button")) {
  button.addEventListener("click", () => {
    search.value = button.querySelector(".clip").textContent;
    restart();
    document.getElementById("users").scrollIntoView({ behavior: "smooth" });
  });
}
update();
