// The page's data: unpacking it, reading it by run, tensor and step, and writing its numbers.

let DATA;

async function unpack(id) {
  const holder = document.getElementById(id),
    text = holder.textContent;
  holder.remove();
  const bytes = Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), letter => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

async function loadData() {
  const [text, buffer] = await Promise.all([
    (await unpack("description")).text(),
    (await unpack("arrays")).arrayBuffer(),
  ]);
  const restore = ([width, start, size]) => new (width === 8 ? Float64Array : Float32Array)(buffer, start, size);
  DATA = JSON.parse(text, (_, value) => (value?.$array ? restore(value.$array) : value));
  for (const series of DATA.tensors.flatMap(tensor => tensor.series.flat()).filter(Boolean)) {
    let count = 0;
    series.rows = series.facts.map(facts => (Number.isInteger(facts) ? count++ : null));
  }
  // A choice is all the seeds of a name, or one of them.
  DATA.choices = DATA.groups.flatMap(({ name, runs }, group) => {
    const label = (run, seed) =>
      distinct(runs.map(one => one.name)).length === runs.length ? run.name : `seed ${seed + 1}`;
    const seeds = runs.map((run, seed) => ({
      name: runs.length > 1 ? `${name}: ${label(run, seed)}` : name,
      group,
      seed,
      run,
    }));
    const single = runs.length > 1 ? seeds.map(one => ({ name: one.name, group, seeds: [one] })) : [];
    return [{ name, group, seeds, isWhole: true }, ...single];
  });
}

const isNumber = value => typeof value === "number" && !Number.isNaN(value);
const range = count => Array.from({ length: count }, (_, n) => n);
const distinct = items => [...new Set(items)];
const least = values => values.reduce((a, b) => (isNumber(b) && !(a <= b) ? b : a), NaN);
const most = values => values.reduce((a, b) => (isNumber(b) && !(a >= b) ? b : a), NaN);
const nearest = (steps, step) =>
  steps.reduce((best, other, n) => (Math.abs(other - step) < Math.abs(steps[best] - step) ? n : best), 0);

function mean(values) {
  let sum = 0,
    count = 0;
  for (const value of values)
    if (isNumber(value)) {
      sum += value;
      count++;
    }
  return sum / count;
}

// The indices of the `count` largest scores, in their own order.
function leadingIndices(scores, count) {
  const score = n => (isNumber(scores[n]) ? scores[n] : -Infinity);
  return range(scores.length)
    .sort((a, b) => score(b) - score(a) || a - b)
    .slice(0, count)
    .sort((a, b) => a - b);
}

// One seed's spectrum at the nth of the tensor's steps, or the reason why it has none.
function readSeed(tensor, { group, seed, run, name }, n) {
  const series = tensor.series[group][seed],
    step = tensor.steps[group][n],
    place = series?.facts[n];
  if (!series) return { name, gap: "this run does not measure it" };
  if (step < run.first || step > run.last)
    return { name, gap: `the run goes from step ${whole(run.first)} to ${whole(run.last)}` };
  if (place === null)
    return { name, gap: "no record was written, as also happens when every gradient is zero or not finite" };
  if (place === false) return { name, gap: "the record lacks this tensor" };
  const facts = tensor.facts[place],
    row = series.rows[n];
  const slice = (array, width) => array.subarray(row * width, (row + 1) * width);
  const figures = slice(series.figures, 6 * DATA.depths.length);
  if (Number.isNaN(figures[1]))
    return { name, facts, gap: `${facts.causes.join(" or ") || "nothing above the round-off floor"} in every sample` };
  const energy = slice(series.energy, tensor.labels.length),
    values = slice(series.values, tensor.leading.length * tensor.valueCount);
  return { name, facts, figures, energy, values, chance: tensor.chances[facts.chance] };
}

// A choice's tensor at one step. Its figures are means over the seeds that have any.
class Reading {
  constructor(tensor, choice, n) {
    Object.assign(this, { tensor, choice, step: tensor.steps[choice.group][n] });
    this.all = choice.seeds.map(seed => readSeed(tensor, seed, n));
    this.seeds = this.all.filter(seed => !seed.gap);
    this.facts = (this.seeds[0] ?? this.all.find(seed => seed.facts))?.facts;
    this.gap = this.all
      .filter(seed => seed.gap)
      .map(seed => (this.all.length > 1 ? `${seed.name}: ${seed.gap}` : seed.gap))
      .join("; ");
  }

  static at = (tensor, choice, step) => new Reading(tensor, choice, nearest(tensor.steps[choice.group], step));
  static over = (tensor, choice) => tensor.steps[choice.group].map((_, n) => new Reading(tensor, choice, n));

  get name() {
    return `${this.choice.name} at step ${whole(this.step)}`;
  }

  get marks() {
    return distinct(this.seeds.flatMap(seed => seed.facts.marks.split(", ")).filter(Boolean)).join(", ");
  }

  // The median, and a band: of one seed 10% to 90% of its samples, and of several their lowest and highest median.
  figure(kind, depth) {
    const start = 6 * DATA.depths.indexOf(depth) + (kind === "norm" ? 3 : 0);
    const [lows, medians, highs] = range(3).map(level => this.seeds.map(seed => seed.figures[start + level]));
    const isOne = this.all.length === 1;
    return { value: mean(medians), low: least(isOne ? lows : medians), high: most(isOne ? highs : medians) };
  }

  chanceRank(depth) {
    return mean(this.seeds.map(seed => seed.chance.rank[DATA.depths.indexOf(depth)]));
  }
  get energy() {
    return (this._energy ??= this._mean(
      this.seeds.map(seed => seed.energy),
      this.tensor.labels.length,
    ));
  }
  get chanceEnergy() {
    return (this._chance ??= this._mean(
      this.seeds.map(seed => seed.chance.energy),
      this.tensor.labels.length,
    ));
  }
  // An irrep that does not occur in the space must not look like one that the model leaves unused.
  lacks(irrep) {
    return this.chanceEnergy[irrep] === 0 && this.energy[irrep] === 0;
  }
  energies(irrep) {
    return this.seeds.map(seed => seed.energy[irrep]);
  }

  _mean(arrays, length) {
    if (arrays.length === 1) return arrays[0];
    return new Float64Array(length).map((_, n) => mean(arrays.map(array => array[n])));
  }
}

// Numbers are rounded once, here, and as `gbias show` rounds them. `full` gives every digit that is held.
const GROUPED = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0, roundingMode: "halfEven" });
const whole = value => GROUPED.format(value);

function significant(value, digits) {
  const [mantissa, exponent] = value
    .toExponential(digits - 1)
    .split("e")
    .map(Number);
  if (exponent >= -4 && exponent < digits) return String(Number(value.toPrecision(digits)));
  return `${mantissa}e${exponent < 0 ? "-" : "+"}${String(Math.abs(exponent)).padStart(2, "0")}`;
}

function figureText(value, full) {
  if (full || !Number.isFinite(value)) return String(value);
  return Math.abs(value) >= 100 && Math.abs(value) < 1e6 ? whole(value) : significant(value, 3);
}

function fromLogarithm(logarithm, full) {
  if (Math.abs(logarithm) <= 700 || logarithm === -Infinity) return figureText(Math.exp(logarithm), full);
  const exponent = Math.floor(logarithm / Math.LN10),
    fraction = logarithm / Math.LN10 - exponent;
  return `${(10 ** fraction).toFixed(full ? 10 : 2)}e${exponent < 0 ? "" : "+"}${exponent}`;
}

const percent = share => (Math.abs(share) >= 0.01 ? (100 * share).toFixed(1) : significant(100 * share, 2));
const signed = write => (value, full) => (value > 0 ? "+" : "") + write(value, full);
const single = (value, full) => significant(value, full ? 7 : 3); // Shares are held in single precision.

const FORMATS = {
  text: String,
  count: (value, full) => (full ? String(value) : whole(value)),
  figure: figureText,
  logarithm: fromLogarithm,
  single,
  share: (value, full) => (full ? single(value, true) : `${percent(value)}%`),
  change: signed(figureText),
  ratio: signed((value, full) => (full ? String(value) : `${percent(value)}%`)),
  points: signed((value, full) => (full ? single(value, true) : `${percent(value)} points`)),
};

const isBlank = value => (value ?? "") === "" || Number.isNaN(value);
const written = (value, kind, full) => (isBlank(value) ? "" : FORMATS[kind](value, full));
const listed = (items, count) =>
  items.slice(0, count).join(", ") + (items.length > count ? ` and ${whole(items.length - count)} more` : "");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
