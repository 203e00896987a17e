// One chart for each signal, on a shared clock. The daemon thins the samples to the chart's width.

import { axis, chart, colour, valueAxis } from "./chart.js";
import { element, select, setText } from "./dom.js";
import { duration, reading } from "./format.js";
import { poll } from "./poll.js";
import { get, loopPath } from "./rest.js";

const SPANS = [10, 60, 300, 900, 3600, 4 * 3600, 86400, 7 * 86400];
const USUAL_SAMPLES = 400;
const GAP_SAMPLES = 5;

const LINES = {
  outputs: [
    { key: "setpoint", label: "Setpoint", dash: [6, 4], width: 1.5, held: true },
    { key: "predicted", label: "Predicted", width: 1.25 },
    { key: "y", label: "Measured", width: 1.75 },
  ],
  inputs: [
    { key: "applied", label: "Applied", width: 1.25, held: -1 },
    { key: "u", label: "Input", width: 1.75, held: true },
  ],
  disturbances: [{ key: "d", label: "Disturbance", width: 1.75 }],
};

/** Returns the card, and a function that takes the loop's latest state. */
export function trends(life, { name, config }) {
  let latest = null;
  let zoom = null; // a fixed span of time, or null to follow the plant
  let drawn = "";
  const span = select("Time span", [
    ...SPANS.map((s) => [`Last ${duration(s)}`, s]),
    ["All history", ""],
  ]);
  const usual = Math.max(60, USUAL_SAMPLES * config.sample_time);
  span.value = SPANS.find((seconds) => seconds >= usual) ?? "";
  const follow = element("button", { onclick: () => setZoom(zoom ? null : liveSpan()) }, "Pause");
  const full = element("input", {
    type: "checkbox",
    onchange: () => panes.forEach((pane) => pane.rescale()),
  });
  const clock = element("span.muted");
  const setZoom = (value) => {
    zoom = value;
    setText(follow, zoom ? "Back to live" : "Pause");
    follow.classList.toggle("primary", zoom !== null);
    refresh();
  };
  span.onchange = () => setZoom(null);

  const total = config.outputs.length + config.inputs.length + config.disturbances.length;
  const panes = Object.keys(LINES).flatMap((role) =>
    config[role].map((signal, index) => {
      const height = (role === "outputs" ? 270 : 180) * (total > 2 ? 0.7 : 1);
      return pane(life, { role, index, signal, height, full, clock, setZoom });
    }),
  );

  function liveSpan() {
    const until = latest?.last_step ?? Date.now() / 1000;
    return { since: span.value ? until - Number(span.value) : 0, until };
  }

  const refresh = poll(life, 1000, async (signal) => {
    if (!latest) return;
    const { since, until } = zoom ?? liveSpan();
    const points = Math.min(4000, Math.max(500, 2 * card.clientWidth));
    const query = `?${new URLSearchParams({ since, until, points })}`;
    if (latest.last_step === null || query === drawn) return;
    const history = await get(loopPath(name, `/trend${query}`), signal);
    const gaps = findGaps(history.time, config.sample_time, points);
    panes.forEach((pane) => pane.draw(history, gaps));
    drawn = query;
  });

  const card = element(
    "section.card.trends",
    element(
      "div.toolbar",
      element("h2", "Trends"),
      clock,
      element("span.spacer"),
      element("label.inline", full, "Full range"),
      span,
      follow,
    ),
    panes.map((pane) => pane.node),
  );
  const update = (loop) => {
    const isFirst = latest === null;
    latest = loop;
    if (isFirst) refresh();
  };
  return { node: card, update };
}

/** Where the plant was away, so that no line is drawn across its absence. */
function findGaps(time, sampleTime, points) {
  const bucket = (2 * (time.at(-1) - time[0])) / points;
  const longest = Math.max(GAP_SAMPLES * sampleTime, 3 * bucket, 1);
  return new Set([...time.keys()].filter((i) => time[i + 1] - time[i] > longest));
}

function pane(life, { role, index, signal, height, full, clock, setZoom }) {
  const lines = LINES[role];
  const keys = lines.map((line) =>
    element("span.key", element(`i.${line.key}`), `${line.label} `, element("b", "–")),
  );
  const range = `${role === "inputs" ? "limits" : "range"} ${signal.min} to ${signal.max}`;
  const area = element("div.plot");
  const showValues = (plot) => {
    const at = plot.cursor.idx ?? plot.data[0].length - 1;
    keys.forEach((key, i) => setText(key.lastChild, reading(plot.data[i + 1][at], signal)));
    const time = plot.cursor.idx == null ? null : new Date(1000 * plot.data[0][at]);
    setText(clock, time?.toLocaleString([], { hourCycle: "h23" }) ?? "Drag to zoom");
  };
  const plot = chart(area, life, {
    height,
    padding: [8, 12, 0, 0],
    legend: { show: false },
    cursor: {
      y: false,
      sync: { key: "trends" },
      drag: { setScale: false, dist: 5 },
      bind: { dblclick: () => () => setZoom(null) },
    },
    scales: {
      y: { range: (_, low, high) => scale(signal, low, high, full.checked || role === "inputs") },
    },
    axes: [axis({ size: 28, space: 90, values: clockLabels }), valueAxis()],
    series: [
      {},
      ...lines.map(({ key, dash, width, held }) => ({
        stroke: colour(key),
        dash,
        width,
        points: { show: false },
        paths: held && uPlot.paths.stepped({ align: Number(held) }),
      })),
    ],
    hooks: {
      drawAxes: [(plot) => drawLimits(plot, signal)],
      setCursor: [showValues],
      setData: [showValues],
      setSelect: [
        (plot) => {
          const { left, width } = plot.select;
          if (width)
            setZoom({ since: plot.posToVal(left, "x"), until: plot.posToVal(left + width, "x") });
          plot.setSelect({ width: 0, height: 0 }, false);
        },
      ],
    },
  });
  return {
    node: element(
      "div.pane",
      element(
        "div.legend",
        element("h3", signal.name),
        element("span.muted", range),
        element("span.spacer"),
        keys.toReversed(),
      ),
      area,
    ),
    rescale: () => plot.setData(plot.data),
    draw(history, gaps) {
      const columns = lines.map(({ key }) => history[role][index]?.[key] ?? []);
      columns.forEach((column, i) => (keys[i].hidden = column.every((value) => value === null)));
      plot.setData([
        history.time.flatMap((time, i) => (gaps.has(i) ? [time, time + 1e-3] : time)),
        ...columns.map((column) =>
          column.flatMap((value, i) => (gaps.has(i) ? [value, null] : [value])),
        ),
      ]);
    },
  };
}

/** Never under 2% of the range, so that noise looks like noise, nor stretched by a wild reading. */
function scale({ min, max }, low, high, isFull) {
  const span = max - min;
  const within = (value) => Math.min(Math.max(value, min - span / 2), max + span / 2);
  [low, high] = [within(low ?? min), within(high ?? max)];
  if (isFull) [low, high] = [Math.min(low, min), Math.max(high, max)];
  const margin = Math.max(0.06 * (high - low), (0.02 * span - (high - low)) / 2);
  return [low - margin, high + margin];
}

function drawLimits(plot, signal) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.strokeStyle = colour("limit");
  ctx.lineWidth = devicePixelRatio;
  ctx.setLineDash([3 * devicePixelRatio, 3 * devicePixelRatio]);
  ctx.beginPath();
  for (const limit of [signal.min, signal.max]) {
    const y = Math.round(plot.valToPos(limit, "y", true)) + 0.5;
    if (y >= bbox.top && y <= bbox.top + bbox.height) {
      ctx.moveTo(bbox.left, y);
      ctx.lineTo(bbox.left + bbox.width, y);
    }
  }
  ctx.stroke();
  ctx.restore();
}

function clockLabels(_plot, ticks, _axis, _space, step) {
  const style = { hourCycle: "h23", hour: "2-digit", minute: "2-digit" };
  if (step < 60) style.second = "2-digit";
  if (step < 1) style.fractionalSecondDigits = 3;
  if (step >= 4 * 3600) Object.assign(style, { month: "short", day: "numeric" });
  const format = new Intl.DateTimeFormat([], style);
  return ticks.map((tick) => format.format(Math.round(1000 * tick)));
}
