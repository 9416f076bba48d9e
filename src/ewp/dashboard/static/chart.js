// One chart: stacked areas over time, with a headline and a legend that show one point's figures.
"use strict";

const WIDTH = 1000; // of the plot's viewBox
const HEIGHT = 100;

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const compact = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumSignificantDigits: 3,
}).format;

function figure(value) {
  return value >= 10 && value < 100_000 ? whole(value) : compact(Math.round(value * 10) / 10);
}

function duration(seconds) {
  if (seconds >= 3600) return `${compact(seconds / 3600)} h`;
  return seconds >= 60 ? `${compact(seconds / 60)} min` : `${compact(seconds)} s`;
}

function fromTemplate(id) {
  return document.getElementById(id).content.firstElementChild.cloneNode(true);
}

// Leaves equal text alone, so that a selection survives and a screen reader is not told twice.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Adds a labelled figure to a list.
function addEntry(list, name) {
  const entry = list.appendChild(fromTemplate("entry"));
  entry.dataset.series = name;
  setText(entry.querySelector("dt"), name);
  return entry;
}

// The least round number that holds `peak` and has a whole half.
function axisTop(peak) {
  const unit = 10 ** Math.max(Math.floor(Math.log10(peak)), 0);
  const steps = [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].map((step) => Math.round(step * unit));
  return steps.find((top) => top >= peak && top % 2 === 0);
}

class Chart {
  // `series` are stacked from the first up. A `rare` one is in the legend only while it occurs.
  constructor({ title, series, headline, note }, onPoint) {
    this.element = fromTemplate("chart");
    this.element.dataset.chart = title.toLowerCase();
    this.headline = headline;
    this.note = note;
    setText(this.find("h3"), title);

    const svg = this.find("svg");
    svg.setAttribute("aria-label", `${title} over time`);
    svg.onpointermove = ({ clientX }) => {
      const { left, width } = svg.getBoundingClientRect();
      onPoint((clientX - left) / width);
    };
    svg.onpointerleave = () => onPoint(null);

    const blank = this.find("g");
    this.layers = series.map((one) => {
      const shapes = blank.cloneNode(true);
      shapes.dataset.series = one.name;
      blank.after(shapes); // so that lower layers are painted last
      return { ...one, shapes, entry: addEntry(this.find(".legend"), one.name) };
    });
    blank.remove();
  }

  find(selector) {
    return this.element.querySelector(selector);
  }

  draw(points, end, span) {
    this.x = (point) => (WIDTH * (1 - (end - point.time) / span)).toFixed(1);
    const total = (point) => this.layers.reduce((sum, { value }) => sum + value(point), 0);
    const top = axisTop(Math.max(...points.map(total), 1));
    const trace = (levels) =>
      points.map((point, i) => `${this.x(point)} ${(HEIGHT * (1 - levels[i] / top)).toFixed(1)}`);

    let floor = points.map(() => 0);
    for (const { value, rare, shapes, entry } of this.layers) {
      const values = points.map(value);
      const roof = values.map((height, i) => floor[i] + height);
      const occurs = values.some(Boolean);
      const upper = trace(roof);
      const outline = [...upper, ...trace(floor).reverse()];
      // The edge is drawn only where the layer has some height.
      const edge = upper.map((at, i) => (i && (values[i] || values[i - 1]) ? "L" : "M") + at);
      shapes.querySelector(".area").setAttribute("d", occurs ? `M${outline.join("L")}Z` : "");
      shapes.querySelector(".line").setAttribute("d", occurs ? edge.join("") : "");
      entry.hidden = Boolean(rare) && !occurs;
      floor = roof;
    }

    const [upperLabel, middleLabel] = this.find(".y-axis").children;
    setText(upperLabel, compact(top));
    setText(middleLabel, compact(top / 2));
    setText(this.find(".x-axis span"), `${duration(span)} ago`);
  }

  read(point, marked) {
    setText(this.find(".headline"), figure(this.headline(point)));
    setText(this.find(".note"), this.note(point));
    setText(this.find("time"), new Date(point.time * 1000).toLocaleTimeString("en-GB"));
    this.find(".crosshair").setAttribute("d", marked ? `M${this.x(point)} 0V${HEIGHT}` : "");
    for (const { value, entry } of this.layers) {
      setText(entry.querySelector("b"), figure(value(point)));
    }
  }
}
