// What the address asks for, looked up in the board.

const RUNS = new Map(BOARD.tables.flatMap((table) => table.runs.map((run) => [run.id, run])));
const PAIRS = new Map(BOARD.pairs.map((pair) => [JSON.stringify([pair.a, pair.b].sort()), pair]));
const pairOf = (one, other) => PAIRS.get(JSON.stringify([one.id, other.id].sort()));
const tableWith = (run) => BOARD.tables.find((table) => table.runs.includes(run));
const onDevice = (run, device) => run.speeds.find((speed) => speed.device === device?.id);

const LIMITS = [
  { name: "memory", noun: "memory", unit: "MB of memory", of: (run, device) => onDevice(run, device)?.memory,
    allows: (value, limit) => value <= limit, asked: (limit) => `within ${limit} MB`, broken: "over memory" },
  { name: "speed", noun: "speed", unit: "tokens/s", of: (run, device) => onDevice(run, device)?.decode,
    allows: (value, limit) => value >= limit, asked: (limit) => `at ${limit} tokens/s or more`, broken: "too slow" },
  { name: "size", noun: "size", unit: "MB on disk", of: (run) => run.size,
    allows: (value, limit) => value <= limit, asked: (limit) => `up to ${limit} MB on disk`, broken: "too large" },
];

// Why a run is outside the limits, or null. A run with no figure is never taken to fit.
function obstacle(run, device, limits) {
  const broken = limits.find(({ of, allows, limit }) => of(run, device) && !allows(of(run, device).value, limit));
  if (broken) return { words: broken.broken, isUnknown: false };
  const unknown = limits.find(({ of }) => !of(run, device));
  return unknown ? { words: "no figure", isUnknown: true } : null;
}

function currentView() {
  const fields = address();
  const missing = [];
  function pick(name, choices, usual) {
    const found = choices.find((choice) => choice.id === fields.get(name));
    if (fields.get(name) && !found) missing.push(`${name} “${fields.get(name)}”`);
    return found ?? usual;
  }

  const table = pick("table", BOARD.tables, tableWith(RUNS.get(fields.get("run"))) ?? BOARD.tables[0]);
  const device = pick("device", table.devices, table.devices[0]);
  const offered = LIMITS.filter(({ of }) => table.runs.some((run) => table.devices.some((one) => of(run, one)) || of(run)));
  const limits = offered.map((kind) => ({ ...kind, limit: parseFloat(fields.get(kind.name)) }))
    .filter(({ limit }) => Number.isFinite(limit));
  const obstacles = new Map(table.runs.map((run) => [run, obstacle(run, device, limits)]));
  const fitting = table.runs.filter((run) => run.score && !obstacles.get(run));

  const withItems = table.runs.filter((run) => run.items_file);
  const byMerit = [...fitting, ...table.runs].filter((run) => run.items_file);
  const run = pick("run", withItems, byMerit[0]);
  const partners = run ? [...RUNS.values()].filter((other) => pairOf(run, other)) : [];
  const runnerUp = fields.has("beside") ? undefined : byMerit.find((other) => partners.includes(other));
  const beside = pick("beside", partners, runnerUp);

  const verdicts = VERDICTS.filter(({ needsTwo }) => beside || !needsTwo);
  const filters = {
    test: pick("test", table.tests),
    verdict: pick("verdict", verdicts),
    cause: pick("cause", BOARD.causes),
    causeThere: pick("cause-there", beside ? BOARD.causes : []),
    search: fields.get("search") ?? "",
  };
  return { fields, missing, table, device, offered, limits, obstacles, fitting, run, partners, beside, verdicts, filters };
}
