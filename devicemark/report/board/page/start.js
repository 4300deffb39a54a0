// Drawing the whole page from the address, and starting it.

const HUES = [258, 50, 155, 335, 90, 200, 298, 20, 125, 228];
let drawnFor = null;
let drawnWidth = window.innerWidth;

// A change to the items alone leaves all above them in place.
function drawAboveItems(view) {
  const asked = JSON.stringify([...view.fields].filter(([name]) => !OF_ITEMS.includes(name)));
  if (asked === drawnFor) return;
  drawnFor = asked;
  for (const part of [drawAnswer, drawRuns, drawPair, drawLosses, drawCategories, drawCharts]) part(view);
}

function fitCharts() {
  if (drawnWidth !== window.innerWidth) drawCharts(currentView());
  drawnWidth = window.innerWidth;
}

function draw() {
  const view = currentView();
  const focused = document.activeElement?.dataset.focus;
  showSection("#stale", view.missing.length);
  const named = view.missing.map((name) => `${name} “${view.fields.get(name)}”`);
  fill(find("#stale"), `This link names what the board does not have here: ${named.join(", ")}.`);
  drawControls(view);
  drawAboveItems(view);
  const listed = drawItems(view);
  findAll("nav button").forEach((button) => { button.hidden = find(`#${button.dataset.jump}`).hidden; });
  findAll("[data-focus]").find((button) => button.dataset.focus === focused)?.focus({ preventScroll: true });
  return listed;
}

// A link opens at the deepest thing that it names. After a reload or Back, the browser knows the place better.
function showWhatTheLinkNames() {
  const names = (fields) => fields.some((name) => address().get(name));
  const section = names(OF_ITEMS) ? "#browser" : names(["beside"]) && "#pair";
  if (section) (find(".item[open]") ?? find(section)).scrollIntoView();
}

for (const table of BOARD.tables) {
  table.runs.forEach((run, nth) => { run.colour = `oklch(var(--shade) 0.15 ${HUES[nth % HUES.length]})`; });
}
makeTableChoices();
fill(find("#independence"), BOARD.footer);
findAll(".controls select").forEach((select) => select.addEventListener("change", onControl));
findAll(".controls input").forEach((input) => input.addEventListener("input", onControl));
findAll("nav button").forEach((button) => button.addEventListener("click", () => jumpTo(button.dataset.jump)));
find("#more").addEventListener("click", listMore);
window.addEventListener("popstate", followAddress);
window.addEventListener("resize", fitCharts);
followAddress();
