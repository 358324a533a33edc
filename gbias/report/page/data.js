// The page's data: unpacking it, reading it by run, tensor and step, and writing its numbers.
// Every figure, mean over seeds, finding and cut comes from Python. The scripts only choose and draw.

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
  // A choice is all the seeds of a name, or one of them. Lists that go by choice have it in the place `n`.
  DATA.choices.forEach((choice, n) => Object.assign(choice, { n, seeds: choice.seeds.map(m => DATA.choices[m]) }));
  DATA.depths.forEach((depth, place) => Object.assign(depth, { place }));
}

const isNumber = value => typeof value === "number" && !Number.isNaN(value);
const range = count => Array.from({ length: count }, (_, n) => n);
const distinct = items => [...new Set(items)];
const least = values => values.reduce((a, b) => (isNumber(b) && !(a <= b) ? b : a), NaN);
const most = values => values.reduce((a, b) => (isNumber(b) && !(a >= b) ? b : a), NaN);
const nearest = (steps, step) => steps.reduce((a, b) => (Math.abs(b - step) < Math.abs(a - step) ? b : a), steps[0]);

// The indices of the `count` largest scores, in their own order.
function leadingIndices(scores, count) {
  const score = n => (isNumber(scores[n]) ? scores[n] : -Infinity);
  return range(scores.length)
    .sort((a, b) => score(b) - score(a) || a - b)
    .slice(0, count)
    .sort((a, b) => a - b);
}

// A choice's tensor at a step that the page holds. Where it has a `gap`, which says why, its figures are NaN.
class Reading {
  constructor(tensor, choice, step, refusal) {
    const series = tensor.series[choice.n],
      row = tensor.steps[choice.n].indexOf(step);
    Object.assign(this, { tensor, choice, step, isMeasured: Boolean(series) });
    this.facts = series ? tensor.facts[series.facts[row]] : { gap: "this run does not measure it", marks: "" };
    Object.assign(this, { gap: refusal ?? this.facts.gap, marks: this.facts.marks });
    const slice = (key, width) =>
      this.gap ? new Float32Array(width).fill(NaN) : series[key].subarray(row * width, (row + 1) * width);
    this.figures = slice("figures", 6 * DATA.depths.length);
    this.energy = slice("energy", tensor.labels.length);
    this.values = slice("values", tensor.leading.length * tensor.valueCount);
    this.chance = this.gap ? { rank: [], energy: this.energy, values: this.values } : tensor.chances[this.facts.chance];
  }

  static at = (tensor, choice, step) => new Reading(tensor, choice, nearest(tensor.steps[choice.n], step));
  static over = (tensor, choice) => tensor.steps[choice.n].map(step => new Reading(tensor, choice, step));

  // A thinned page has more steps of some tensors. Tensors that stand together are read at a step that all have.
  static together(tensors, choice, step) {
    const shared = nearest(fewestSteps(tensors, choice), step);
    return tensors.map(tensor => new Reading(tensor, choice, shared));
  }

  get name() {
    return `${this.choice.name} at step ${whole(this.step)}`;
  }

  get seeds() {
    return (this._seeds ??= this.choice.seeds.map(seed => new Reading(this.tensor, seed, this.step)));
  }

  // The median, and a band: of one seed 10% to 90% of its samples, and of several their lowest and highest median.
  figure(kind, { place }) {
    const [low, value, high] = this.figures.subarray(6 * place + (kind === "norm" ? 3 : 0));
    return { value, low, high };
  }

  chanceRank({ place }) {
    return this.chance.rank[place] ?? NaN;
  }

  // An irrep that does not occur in the space must not look like one that the model leaves unused.
  lacks(irrep) {
    return this.chance.energy[irrep] === 0 && this.energy[irrep] === 0;
  }
}

const fewestSteps = (tensors, { n }) =>
  tensors.map(tensor => tensor.steps[n]).reduce((a, b) => (b.length < a.length ? b : a));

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
