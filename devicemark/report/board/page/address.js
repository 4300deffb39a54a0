// The address is the page's only state. Controls change it, and everything shown is drawn from it.

const address = () => new URLSearchParams(location.hash.slice(1));
const SHOWN = { shown: true };
let lastTypedIn = null;

// A null takes a field out. Typing on in one box makes one step for Back, not one a letter.
function go(changes, typedIn = null) {
  const fields = address();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) fields.delete(name);
    else fields.set(name, value);
  }
  if (typedIn && typedIn === lastTypedIn) history.replaceState(SHOWN, "", `#${fields}`);
  else if (`${fields}` !== `${address()}`) history.pushState(SHOWN, "", `#${fields}`);
  lastTypedIn = typedIn;
  return draw();
}

// Each step that the page has shown is marked, so one with no mark is a link that was opened in this tab.
function followAddress() {
  const isNew = !history.state;
  history.replaceState(SHOWN, "");
  lastTypedIn = null;
  return draw().then(() => isNew && showWhatTheLinkNames());
}

// Shows `value` in every control of that name. A list takes [value, text] choices, or [heading, choices] groups.
function setControl(name, value, isShown, choices = null) {
  const option = ([first, second]) => (Array.isArray(second)
    ? html("optgroup", { label: first }, second.map(option)) : html("option", { value: first }, second));
  for (const control of findAll(`.controls [name="${name}"]`)) {
    control.closest("label").hidden = !isShown;
    if (choices) fill(control, choices.map(option));
    if (control.value !== value) control.value = value;
  }
}
