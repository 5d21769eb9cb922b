// @ts-check
// Whatever comes from the job is put on the page as text nodes, never as markup.
"use strict";

/**
 * @typedef {{secs: number, nanos: number}} Duration
 * @typedef {{rate_in: number, rate_out: number, busy: number, blocked: number, mailbox_fill: number,
 *   watermark: string | null, keys: number, late: number, process: number}} Shard
 * @typedef {{step: {label: string, is_sink: boolean, inputs: [number, string][]}, shards: Shard[]}} Operator
 * @typedef {{at: string, rate_in: number, rate_out: number, watermark: string | null}} Point
 * @typedef {{name: string, phase: string, checkpoints: number, restarts: number, operators: Operator[], trend: Point[],
 *   counts: {records_in: number, records_out: number, late: number, bad: number},
 *   recent_checkpoints: {at: string, checkpoint: number, took: Duration}[],
 *   recent_failures: {at: string, error: string}[]}} Status
 * @typedef {{problem: string, advice: string}} Finding
 */

const SHAPES = ["g", "rect", "path", "text", "title"];

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: (Node | string)[]) => Element} */
const make = (tag, attributes, ...children) => {
  const namespace = SHAPES.includes(tag) ? byId("graph").namespaceURI : document.body.namespaceURI;
  const element = document.createElementNS(namespace, tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, String(value)));
  element.append(...children);
  return element;
};

/** @type {(id: string) => Element} */
const byId = (id) => document.getElementById(id) ?? document.body;
/** @type {(value: number) => string} */
const short = (value) => value.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
/** @type {(share: number) => string} */
const percent = (share) => `${Math.round(share * 100)}%`;
/** @type {(time: string | number) => string} */
const clock = (time) => new Date(time).toJSON()?.slice(11, 19) ?? String(time);
/** @type {(values: number[]) => number} */
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @type {(id: string, heads: string[], rows: string[][]) => void} */
const fillTable = (id, heads, rows) => {
  /** @type {(tag: string, cells: string[]) => Element} */
  const row = (tag, cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));
  byId(id).replaceChildren(row("th", rows.length ? heads : ["None so far."]), ...rows.map((cells) => row("td", cells)));
};

/** @type {(status: Status) => void} */
const drawGraph = ({ operators, phase }) => {
  /** @type {{column: number, row: number}[]} */
  const places = [];
  for (const { step } of operators) {
    const column = Math.max(-1, ...step.inputs.map(([from]) => places[from].column)) + 1;
    places.push({ column, row: places.filter((place) => place.column === column).length });
  }
  const columns = Math.max(...places.map((place) => place.column)) + 1;
  const pitch = Math.min(260, Math.max(140, ((byId("graph").parentElement?.clientWidth ?? 0) - 32) / columns));
  const [width, height] = [pitch - 28, 62];
  const corners = places.map(({ column, row }) => ({ x: 1 + column * pitch, y: 1 + row * (height + 14) }));
  const edges = operators.flatMap(({ step }, to) => step.inputs.map(([from, route]) => {
    const [x1, y1, x2, y2] = [corners[from].x + width, corners[from].y + height / 2, corners[to].x, corners[to].y + height / 2];
    const d = `M${x1} ${y1}C${x1 + 14} ${y1} ${x2 - 14} ${y2} ${x2} ${y2}m-6 -4l6 4l-6 4`;
    return make("path", { d, class: "soft", "stroke-dasharray": route === "forward" ? "none" : "3 2" }, make("title", {}, route));
  }));
  const boxes = operators.map(({ step, shards }, index) => {
    const [busy, blocked] = [Math.max(...shards.map((it) => it.busy)), Math.max(...shards.map((it) => it.blocked))];
    const state = phase !== "running" ? "soft" : busy > 0.85 ? "busy" : blocked > 0.5 ? "blocked" : "free";
    const rate = sum(shards.map((shard) => (step.inputs.length ? shard.rate_in : shard.rate_out)));
    const [name, room, { x, y }] = [step.label.replace(/ at .*[/\\]/, " at "), Math.floor((width - 14) / 6.4), corners[index]];
    const lines = [
      name.length > room ? `${name.slice(0, room - 1)}…` : name,
      `${short(rate)}/s${shards.length > 1 ? `, ${shards.length} shards` : ""}`,
      state === "blocked" ? `blocked ${percent(blocked)}` : `busy ${percent(busy)}`,
    ];
    const texts = lines.map((line, at) => make("text", { x: x + 8, y: y + 18 + at * 17, class: at ? "soft" : "" }, line));
    return make("g", { class: state }, make("title", {}, step.label), make("rect", { x, y, width, height, rx: 6 }), ...texts);
  });
  byId("graph").setAttribute("width", String(columns * pitch - 26));
  byId("graph").setAttribute("height", String(Math.max(...corners.map(({ y }) => y)) + height + 2));
  byId("graph").replaceChildren(...edges, ...boxes);
};

/** @type {(id: string, trend: Point[], series: Record<string, (point: Point) => number>, label: (value: number) => string, floor: number[]) => void} */
const drawChart = (id, trend, series, label, floor) => {
  const values = Object.values(series).flatMap((read) => trend.map(read)).filter(Number.isFinite);
  if (!values.length) {
    return byId(id).replaceChildren(make("text", { x: 0, y: 20, class: "soft" }, "Nothing so far."));
  }
  const low = Math.min(...floor, ...values);
  const high = Math.max(low + 1, ...values);
  const [left, right, top, bottom] = [64, 578, 8, 98];
  /** @type {(value: number) => number} */
  const y = (value) => bottom - ((value - low) / (high - low)) * (bottom - top);
  const grid = [low, (low + high) / 2, high].flatMap((value) => [
    make("path", { d: `M${left} ${y(value)}H${right}`, class: "grid" }),
    make("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end", class: "soft" }, label(value)),
  ]);
  const lines = Object.entries(series).map(([colour, read]) => {
    const points = trend.map((point, at) => [left + (at / Math.max(1, trend.length - 1)) * (right - left), y(read(point))]);
    return make("path", { d: points.filter(([, at]) => Number.isFinite(at)).map((it, at) => `${at ? "L" : "M"}${it}`).join(""), class: colour });
  });
  const ends = [
    make("text", { x: left, y: 116, class: "soft" }, `${trend.length} s ago`),
    make("text", { x: right, y: 116, "text-anchor": "end", class: "soft" }, "now"),
  ];
  byId(id).replaceChildren(...grid, ...lines, ...ends);
};

/** @type {(text: string, colour: string) => void} */
const showPhase = (text, colour) => {
  byId("phase").textContent = text;
  byId("phase").setAttribute("class", colour);
};

/** @type {(status: Status, findings: Finding[]) => void} */
const show = (status, findings) => {
  const { name, phase, counts, trend } = status;
  document.title = `${name} · greenwave`;
  byId("name").textContent = name;
  showPhase(phase, { running: "free", restarting: "blocked", failed: "busy" }[phase] ?? "soft");
  const totals = { in: counts.records_in, out: counts.records_out, late: counts.late, bad: counts.bad, checkpoints: status.checkpoints, restarts: status.restarts };
  byId("totals").textContent = Object.entries(totals).map(([what, count]) => `${count.toLocaleString("en")} ${what}`).join(" · ");
  const lines = findings.map(({ problem, advice }) => make("p", {}, make("b", {}, `${problem}. `), `${advice}.`));
  byId("findings").replaceChildren(...(lines.length ? lines : [make("p", {}, "Nothing.")]));
  drawGraph(status);
  drawChart("throughput", trend, { blue: (point) => point.rate_in, free: (point) => point.rate_out }, short, [0]);
  drawChart("watermark", trend, { blue: (point) => Date.parse(point.watermark ?? "") }, clock, []);
  const isCluster = status.operators.some(({ shards }) => shards.some((it) => it.process > 0));
  fillTable("shards", ["Step", "Shard", "In/s", "Out/s", "Busy", "Blocked", "Mailbox", "Keys", "Late", "Watermark"],
    status.operators.flatMap(({ step, shards }) => shards.map((it, index) => [
      index ? "" : step.label, isCluster ? `${index} in process ${it.process}` : String(index),
      short(it.rate_in), short(it.rate_out), percent(it.busy), percent(it.blocked),
      percent(it.mailbox_fill), short(it.keys), short(it.late), it.watermark ?? "",
    ])));
  fillTable("checkpoints", ["Number", "Done", "Took"], status.recent_checkpoints.slice(-5).reverse().map(({ checkpoint, at, took }) =>
    [String(checkpoint), clock(at), `${(took.secs * 1e3 + took.nanos / 1e6).toFixed(1)} ms`]));
  fillTable("failures", ["When", "Cause"], status.recent_failures.slice(-5).reverse().map(({ at, error }) => [clock(at), error]));
};

const refresh = async () => {
  try {
    const { status, explanation } = await (await fetch(`${location.pathname.replace(/\/$/, "")}/status.json`)).json();
    show(status, explanation.findings);
  } catch (error) {
    showPhase(`not reachable: ${error}`, "busy");
  }
  setTimeout(refresh, 1000);
};

refresh();
