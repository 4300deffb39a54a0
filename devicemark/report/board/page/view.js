// What the address asks for, looked up in the board.

const RUNS = new Map(BOARD.tables.flatMap((table) => table.runs.map((run) => [run.id, run])));
const pairKey = (...ids) => JSON.stringify(ids.sort());
const byKey = (pairs) => new Map(pairs.map((pair) => [pairKey(pair.a, pair.b), pair]));
const PAIRS = byKey(BOARD.pairs);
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

// The table as a limit on the wait leaves it. A run with no times on the device has no score.
function within(table, wait) {
  const untimed = { score: null, rank: "", tests: [], answered: null, losses: [], isUntimed: true };
  const runs = table.runs.map((run) => ({ ...run, ...(wait.runs.find(({ id }) => id === run.id) ?? untimed) }));
  return { ...table, runs: runs.sort((a, b) => (b.score?.value ?? -1) - (a.score?.value ?? -1)) };
}

// Why a run is outside the limits, or null. A run with no figure is never taken to fit.
function obstacle(run, device, limits) {
  const broken = limits.find(({ of, allows, limit }) => of(run, device) && !allows(of(run, device).value, limit));
  if (broken) return { words: broken.broken, isUnknown: false };
  return run.isUntimed || limits.some(({ of }) => !of(run, device)) ? { words: "no figure", isUnknown: true } : null;
}

function currentView() {
  const fields = address();
  const missing = [];
  function pick(name, choices, usual) {
    const found = choices.find((choice) => choice.id === fields.get(name));
    if (fields.get(name) && !found) missing.push(name);
    return found ?? usual;
  }

  const whole = pick("table", BOARD.tables, tableWith(RUNS.get(fields.get("run"))) ?? BOARD.tables[0]);
  const device = whole.devices.find(({ id }) => id === fields.get("device")) ?? whole.devices[0];
  // A limit for one device says nothing of another. It stays in the address, for the tables that have that device.
  const lacksDevice = Boolean(fields.get("device")) && device?.id !== fields.get("device");
  const offered = LIMITS.filter(({ of }) => whole.runs.some((run) => whole.devices.some((one) => of(run, one)) || of(run)));
  const asked = LIMITS.map((kind) => ({ ...kind, limit: parseFloat(fields.get(kind.name)) })).filter(({ limit }) => Number.isFinite(limit));
  const limits = asked.filter(({ name }) => offered.some((kind) => kind.name === name) && (name === "size" || !lacksDevice));
  const wait = lacksDevice ? undefined : device?.waits.find(({ seconds }) => `${seconds}` === fields.get("wait"));
  const unapplied = asked.filter((kind) => !limits.includes(kind)).map((kind) => kind.asked(kind.limit));
  if (fields.get("wait") && !wait) unapplied.push(`within ${fields.get("wait")} s`);

  const table = wait ? within(whole, wait) : whole;
  const changedPairs = byKey(wait?.pairs ?? []);
  const pairOf = (one, other) => (one.isUntimed || other.isUntimed ? undefined
    : changedPairs.get(pairKey(one.id, other.id)) ?? PAIRS.get(pairKey(one.id, other.id)));
  const obstacles = new Map(table.runs.map((run) => [run, obstacle(run, device, limits)]));
  const fitting = table.runs.filter((run) => run.score && !obstacles.get(run));

  const withItems = table.runs.filter((run) => run.items_file);
  const byMerit = [...fitting, ...table.runs].filter((run) => run.items_file);
  const run = pick("run", withItems, byMerit[0]);
  const partners = run ? (wait ? table.runs : [...RUNS.values()]).filter((other) => pairOf(run, other)) : [];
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
  return {
    fields, missing, whole, table, device, lacksDevice, offered, limits, wait, unapplied, pairOf, obstacles, fitting,
    run, partners, beside, verdicts, filters,
  };
}
