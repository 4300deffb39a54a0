// The list of items. It is emptied before a load, so it never shows one run's items under another's name.

const ITEMS_A_PAGE = 25;
let listing = null;

// What a link to items must name, so that it shows the same ones after the board has gained runs.
const pinned = ({ table, run, beside }) => ({ table: table.id, run: run.id, beside: beside?.id ?? "" });

function listUpTo(count) {
  const toggle = async (id) => {
    await go({ ...pinned(currentView()), item: address().get("item") === id ? null : id });
    // The item that closed may have been above it.
    const opened = find(".item[open]");
    if (opened && opened.getBoundingClientRect().top < 0) opened.scrollIntoView();
  };
  const added = listing.wanted.slice(find("#items").children.length, count).map((items) => itemEntry(items, toggle));
  added.forEach((entry) => find("#items").append(entry));
  find("#more").hidden = find("#items").children.length >= listing.wanted.length;
  return added;
}

function listMore() {
  listUpTo(find("#items").children.length + ITEMS_A_PAGE)[0].firstChild.focus();
}

function openItem() {
  const id = address().get("item");
  const place = listing.wanted.findIndex(([item]) => item.id === id);
  const absent = id && place < 0 ? `. The link's item, ${id}, is not among them.` : "";
  const keysOnly = address().get("search") && !listing.hasText ? ". This board was made without this run's text, so only keys are searched." : "";
  fill(find("#count"), `${listing.wanted.length} of ${counted(listing.total, "item")}${absent}${keysOnly}`);
  listUpTo(ITEMS_A_PAGE * (1 + Math.floor(Math.max(place, 0) / ITEMS_A_PAGE)));
  [...find("#items").children].forEach((entry, nth) => {
    if (nth === place && !entry.querySelector(".body")) entry.append(itemBody(listing.runs, listing.wanted[nth]));
    entry.open = nth === place;
  });
}

function sayLoadFailed() {
  listing = null;
  fill(find("#count"), html("span", { class: "caution" }, "The items could not be loaded. If the board was built again, ",
    "reload this page. Otherwise, check that the board-items folder is beside it. "),
  html("button", { type: "button", click: draw }, "Try again"));
}

async function drawItems({ fields, missing, run, beside, filters, device, wait }) {
  if (!showSection("#browser", run)) {
    listing = null;
    return;
  }
  // Another run's reply would be taken for the one that the link meant.
  if (missing.includes("run")) {
    listing = null;
    fill(find("#items"));
    find("#more").hidden = true;
    fill(find("#count"), html("span", { class: "caution" }, `The link's run, “${fields.get("run")}”, is not on this board. `),
      html("button", { type: "button", click: () => go({ run: null, beside: null }) }, `Show ${run.label}`));
    return;
  }
  const runs = [run, beside].filter(Boolean);
  const asked = JSON.stringify([runs.map(({ id }) => id), filters, device?.id, wait?.seconds]);
  if (listing?.asked !== asked) {
    const own = { asked, runs, wanted: null };
    listing = own;
    fill(find("#items"));
    fill(find("#count"), "Loading the items…");
    find("#more").hidden = true;
    const loaded = await Promise.all(runs.map(itemsOf)).catch(() => null);
    if (listing !== own) return;
    if (!loaded) {
      sayLoadFailed();
      return;
    }
    const [here, ...others] = loaded.map((items) => items.map((item) => timed(item, device, wait)));
    const lookups = others.map((items) => new Map(items.map((item) => [item.id, item])));
    own.total = here.length;
    own.hasText = here.some((item) => item.prompt);
    own.wanted = here.map((item) => [item, ...lookups.map((lookup) => lookup.get(item.id))]).filter((items) => isWanted(items, filters));
  }
  if (listing.wanted) openItem();
}
