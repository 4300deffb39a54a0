// The controls: what they show of the view, and what they change in the address.

const OF_ITEMS = ["test", "verdict", "cause", "cause-there", "search", "item"];
const OF_ONE_TABLE = ["run", "beside", "sort", "order", ...OF_ITEMS];
const OF_A_DEVICE = ["device", "wait", "memory", "speed", "size"];
const without = (names) => Object.fromEntries(names.map((name) => [name, null]));

function chooseTable(table) {
  go({ ...without(OF_ONE_TABLE), table: table.id });
}

function makeTableChoices() {
  fill(find("#tables"), BOARD.tables.map((table) => html("label", {},
    html("input", { type: "radio", name: "table", value: table.id, autocomplete: "off", change: () => chooseTable(table) }),
    html("b", {}, table.title), " ", html("span", {}, counted(table.runs.length, "run")),
    html("small", {}, table.models), html("small", { class: table.partial && "caution" }, table.subtitle))));
}

function drawControls(view) {
  const { fields, table, device, lacksDevice, offered, wait, unapplied, run, beside, partners, verdicts, filters } = view;
  const choices = (list) => list.map(({ id, title }) => [id, title]);
  const runChoices = (runs) => runs.map(({ id, label }) => [id, label]);
  findAll("#tables input").forEach((radio) => { radio.checked = radio.value === table.id; });
  setControl("device", device?.id ?? "", device, choices(table.devices));
  LIMITS.forEach((kind) => setControl(kind.name, fields.get(kind.name) ?? "", offered.includes(kind)));
  const waits = (device?.waits ?? []).map(({ seconds }) => [`${seconds}`, `${seconds} s`]);
  setControl("wait", `${wait?.seconds ?? ""}`, waits.length, [["", "any"], ...waits]);
  find("main").classList.toggle("has-wait", Boolean(wait));
  showSection("#unapplied", unapplied.length);
  fill(find("#unapplied"), `Not applied, since this table has no such figures${lacksDevice ? ` on ${fields.get("device")}` : ""}: `,
    `${unapplied.join(", ")}. `, html("button", { type: "button", click: () => go(without(OF_A_DEVICE)) }, "Clear the limits"));
  if (!run) return;

  const byTable = BOARD.tables.map((one) => [`${one.title}: ${one.subtitle}: ${one.models}`, runChoices(partners.filter(({ id }) => tableWith(RUNS.get(id)) === one))]);
  setControl("run", run.id, true, runChoices(table.runs));
  setControl("beside", beside?.id ?? "", partners.length, [["", "no other run"], ...byTable.filter(([, runs]) => runs.length)]);
  const causes = [["", "any"], ...choices(BOARD.causes)];
  setControl("test", filters.test?.id ?? "", true, [["", "all"], ...choices(table.tests)]);
  setControl("verdict", filters.verdict?.id ?? "", true, [["", "any"], ...choices(verdicts)]);
  setControl("cause", filters.cause?.id ?? "", run.losses.length, causes);
  setControl("cause-there", filters.causeThere?.id ?? "", beside?.losses.length, causes);
  setControl("search", filters.search, true);
}

function changesOfRuns(view, { name, value }) {
  const changes = { ...pinned(view), [name]: value };
  const [chosen, partner] = [changes.run, changes.beside].map((id) => view.table.runs.find((run) => run.id === id) ?? RUNS.get(id));
  if (changes.beside === changes.run) return { ...changes, beside: view.run.id };
  if (partner && view.pairOf(chosen, partner)) return changes;
  return { ...changes, beside: "", "cause-there": null, ...without(view.filters.verdict?.needsTwo ? ["verdict"] : []) };
}

function onControl({ target }) {
  const view = currentView();
  const own = { [target.name]: target.value || null };
  const typedIn = target.tagName === "INPUT" ? target.name : null;
  if (["run", "beside"].includes(target.name)) go(changesOfRuns(view, target));
  else if (target.closest("#browser")) go({ ...pinned(view), item: null, ...own }, typedIn);
  else go({ table: view.table.id, device: view.device?.id ?? null, ...own }, typedIn);
}

function jumpTo(id) {
  find(`#${id} [tabindex]`).focus({ preventScroll: true });
  find(`#${id}`).scrollIntoView();
}
