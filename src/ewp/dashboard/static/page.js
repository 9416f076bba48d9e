// Polls for new samples, and keeps one card for each pool. Names only ever become text nodes.
"use strict";

const PATIENCE = 10_000; // milliseconds for a reply

// The label of each total, and its field of `Stats`.
const TALLIES = {
  accepted: "pushed",
  completed: "completed",
  failed: "failed",
  cancelled: "cancelled",
  discarded: "discarded",
  rejected: "rejected",
};

const CHARTS = [
  {
    title: "Backlog",
    headline: (point) => point.queued + point.waiting,
    note: (point) => (point.capacity === null ? "no bound" : `of ${whole(point.capacity)} places`),
    series: [
      { name: "waiting", value: (point) => point.waiting },
      { name: "queued", value: (point) => point.queued },
    ],
  },
  {
    title: "Workers",
    headline: (point) => point.workers,
    note: (point) => `min ${whole(point.min_workers)}, max ${whole(point.max_workers)}`,
    series: [
      { name: "running", value: (point) => point.running },
      { name: "idle", value: (point) => point.idle_workers },
      { name: "abandoned", value: (point) => point.abandoned_workers, rare: true },
    ],
  },
  {
    title: "Throughput",
    headline: (point) => point.rates.processed,
    note: () => "jobs a second",
    series: [
      { name: "failed", value: (point) => point.rates.failed },
      { name: "completed", value: (point) => point.rates.completed },
      { name: "cancelled", value: (point) => point.rates.cancelled, rare: true },
      { name: "discarded", value: (point) => point.rates.discarded, rare: true },
    ],
  },
];

const cards = new Map(); // by the pool's name
const views = [...document.querySelectorAll("#views button")];
let view = views[0];
let interval = 1; // seconds between samples
let newest = 0; // the time of the last sample
let cursor = "";

function stateOf(point) {
  const backlog = point.queued + point.waiting;
  if (point.time < newest) return "dropped";
  if (point.capacity !== null && backlog >= point.capacity) return "full";
  if (point.rates.rejected) return "rejecting";
  if (point.running || point.rates.processed) return "working";
  return backlog ? "waiting" : "idle";
}

class Card {
  constructor(name) {
    this.points = [];
    this.visible = [];
    this.pointer = null; // how far across a chart the pointer is, from 0 to 1
    this.element = document.getElementById("pools").appendChild(fromTemplate("pool"));
    setText(this.element.querySelector("h2"), name);
    this.charts = CHARTS.map((options) => new Chart(options, (share) => this.pointAt(share)));
    this.element.querySelector(".charts").append(...this.charts.map((chart) => chart.element));
    this.tallies = Object.entries(TALLIES).map(([label, field]) => ({
      field,
      entry: addEntry(this.element.querySelector(".tallies"), label),
    }));
  }

  add(point) {
    const last = this.points.at(-1) ?? point;
    point.rates = {};
    for (const field of [...Object.values(TALLIES), "processed"]) {
      // A total falls when a new pool takes over a dropped one's name.
      const growth = point[field] - last[field];
      point.rates[field] = growth > 0 ? growth / (point.time - last.time) : 0;
    }
    this.points.push(point);
  }

  draw() {
    this.span = view.value * interval;
    const first = this.points.findIndex((point) => point.time >= newest - this.span);
    this.visible = first < 0 ? [] : this.points.slice(Math.max(first - 1, 0));
    for (const chart of this.charts) chart.draw(this.visible, newest, this.span);
    const state = stateOf(this.points.at(-1));
    this.element.dataset.state = state;
    setText(this.element.querySelector(".state"), state);
    this.pointAt(this.pointer);
  }

  // Shows the figures of the sample under the pointer, or else of the last one.
  pointAt(share) {
    this.pointer = share;
    const marked = share !== null && this.visible.length > 0;
    const distance = (point) => Math.abs(newest - (1 - share) * this.span - point.time);
    const point = marked
      ? this.visible.reduce((best, next) => (distance(next) < distance(best) ? next : best))
      : this.points.at(-1);
    for (const chart of this.charts) chart.read(point, marked);
    for (const { field, entry } of this.tallies) {
      const rate = point.rates[field];
      entry.classList.toggle("zero", point[field] === 0);
      setText(entry.querySelector("b"), whole(point[field]));
      setText(entry.querySelector("small"), rate ? `+${figure(rate)}/s` : "");
    }
  }
}

function absorb(reply) {
  ({ cursor, interval } = reply);
  if (!reply.continues) for (const card of cards.values()) card.points = [];
  for (const { time, pools } of reply.samples) {
    newest = time;
    for (const [name, values] of pools) {
      if (!cards.has(name)) cards.set(name, new Card(name));
      const stats = Object.fromEntries(reply.fields.map((field, i) => [field, values[i]]));
      cards.get(name).add({ time, ...stats });
    }
  }
  for (const [name, card] of cards) {
    card.points = card.points.filter((point) => point.time >= newest - reply.length * interval);
    if (card.points.length === 0) {
      card.element.remove();
      cards.delete(name);
    }
  }
  setText(document.getElementById("process"), `process ${reply.process}`);
  document.getElementById("no-pools").hidden = cards.size > 0;
}

function draw() {
  for (const button of views) {
    setText(button, duration(button.value * interval));
    button.setAttribute("aria-pressed", button === view);
  }
  for (const card of cards.values()) card.draw();
}

async function fetchSamples() {
  // Built from `origin`, since fetch refuses an address that has a login in it.
  const address = `${location.origin}${location.pathname}?samples=${cursor}`;
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

async function poll() {
  const began = performance.now();
  const reply = await fetchSamples();
  const connection = reply ? "live" : "disconnected";
  document.body.dataset.connection = connection;
  setText(document.getElementById("connection"), connection);
  if (reply) {
    absorb(reply);
    draw();
  }
  // A hidden tab gets no animation frames, so it asks for nothing until it is shown again.
  const pause = Math.min(interval, 5) * 1000 - (performance.now() - began);
  setTimeout(() => requestAnimationFrame(poll), pause);
}

for (const button of views) {
  button.onclick = () => {
    view = button;
    draw();
  };
}
poll();
