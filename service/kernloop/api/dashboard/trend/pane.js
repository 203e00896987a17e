// One signal's trend: its lines, the limits and band that it had, and what the loop was doing.

import { axis, chart, colour, valueAxis } from "../common/chart.js";
import { element, setText } from "../common/dom.js";
import { reading } from "../common/format.js";
import { drawBands, drawLimits, drawMoment } from "./shading.js";

const LEAST_DRAG = 8; // pixels: anything less is a tap

export const LINES = {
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

export function pane(life, { role, index, signal, height, full, onCursor, onZoom }) {
  let shown = { bands: [], limits: [], samples: [] };
  const lines = LINES[role];
  const keys = lines.map((line) =>
    element("span.key", element(`i.${line.key}`), `${line.label} `, element("b", "–")),
  );
  const band = signal.band ? `, band ±${signal.band}` : "";
  const range = `${role === "inputs" ? "limits" : "range"} ${signal.min} to ${signal.max}${band}`;
  const area = element("div.plot");
  const showValues = (plot) => {
    const at = plot.cursor.idx ?? plot.data[0].length - 1;
    keys.forEach((key, i) => setText(key.lastChild, reading(plot.data[i + 1][at], signal)));
    onCursor(shown.samples[plot.cursor.idx]);
  };
  const series = lines.map(({ key, dash, width, held }) => ({
    stroke: colour(key),
    dash,
    width,
    points: { show: false, filter: key === "y" ? lonePoints : null, size: 4, fill: colour(key) },
    paths: held && uPlot.paths.stepped({ align: Number(held) }),
  }));
  const edge = { ...series[0], stroke: "transparent" }; // of the band about the setpoint
  const hasBand = role === "outputs";
  const plot = chart(area, life, {
    height,
    padding: [8, 28, 0, 0],
    legend: { show: false },
    cursor: {
      y: false,
      sync: { key: "trends" },
      bind: { mousedown: () => null, dblclick: () => () => onZoom(null) },
    },
    scales: {
      x: { range: (_, first, last) => [shown.fixed?.since ?? first, shown.fixed?.until ?? last] },
      y: {
        range: (_, low, high) =>
          scale(
            shown.limits.length ? shown.limits : [signal],
            low,
            high,
            full.checked || role === "inputs",
          ),
      },
    },
    axes: [axis({ size: 28, space: 90, values: clockLabels }), valueAxis()],
    series: [{}, ...series, ...(hasBand ? [edge, edge] : [])],
    bands: hasBand ? [{ series: [lines.length + 1, lines.length + 2], fill: colour("zone") }] : [],
    hooks: {
      drawClear: [(plot) => drawBands(plot, shown.bands, role === "outputs" && index === 0)],
      drawAxes: [
        (plot) => drawLimits(plot, shown.limits),
        (plot) => shown.marked && drawMoment(plot, shown.marked),
      ],
      setCursor: [showValues],
      setData: [showValues],
    },
  });
  zoomOnDrag(plot, onZoom);

  function draw({ history, gaps, ...rest }) {
    const recorded = history[role][index];
    const columns = lines.map(({ key }) => recorded?.[key] ?? []);
    const limits = recorded?.limits ?? [];
    columns.forEach((column, i) => (keys[i].hidden = column.every((value) => value === null)));
    if (hasBand) columns.push(...bandEdges(history.time, columns[0], limits));
    // A null after a sample breaks the line there.
    const samples = [...history.time.keys()].flatMap((i) => (gaps.has(i) ? [i, null] : i));
    shown = { ...rest, limits, samples };
    plot.setData([
      samples.map((i, at) => history.time[i] ?? history.time[samples[at - 1]] + 1e-3),
      ...columns.map((column) => samples.map((i) => column[i] ?? null)),
    ]);
  }

  const title = [element("h3", signal.name), element("span.muted", range), element("span.spacer")];
  return {
    node: element("div.pane", element("div.legend", title, keys.toReversed()), area),
    rescale: () => plot.setData(plot.data),
    draw,
  };
}

/** A slow sensor's readings have no neighbours, so no line would show them. */
function lonePoints({ data }, series) {
  const values = data[series];
  const isMissing = (i) => (values[i] ?? null) === null;
  return [...values.keys()].filter((i) => !isMissing(i) && isMissing(i - 1) && isMissing(i + 1));
}

function bandEdges(time, setpoint, limits) {
  const widths = time.map((now) => limits.findLast(({ since }) => since <= now)?.band);
  return [1, -1].map((side) =>
    setpoint.map((value, i) => (value !== null && widths[i] ? value + side * widths[i] : null)),
  );
}

/** With a mouse, a pen or a finger. uPlot's own drag knows only the mouse. */
function zoomOnDrag(plot, onZoom) {
  const { over } = plot;
  let start = null;
  const stretch = ({ offsetX }) => {
    const end = Math.min(Math.max(offsetX, 0), over.clientWidth);
    return { left: Math.min(start, end), width: Math.abs(end - start) };
  };
  const select = (part) => plot.setSelect({ ...part, top: 0, height: over.clientHeight }, false);
  over.onpointerdown = (event) => {
    if (event.button !== 0 || !plot.data[0].length) return;
    start = event.clientX - over.getBoundingClientRect().left;
    over.setPointerCapture(event.pointerId);
  };
  over.onpointermove = (event) => start !== null && select(stretch(event));
  over.onpointerup = (event) => {
    const { left, width } = stretch(event);
    if (start !== null && width >= LEAST_DRAG)
      onZoom({ since: plot.posToVal(left, "x"), until: plot.posToVal(left + width, "x") });
  };
  over.onlostpointercapture = () => {
    start = null;
    select({ left: 0, width: 0 });
  };
}

/** Never under 5% of the range, so that noise looks like noise, nor stretched by a wild reading. */
function scale(limits, low, high, isFull) {
  const min = Math.min(...limits.map((limit) => limit.min));
  const max = Math.max(...limits.map((limit) => limit.max));
  const span = max - min;
  const within = (value) => Math.min(Math.max(value, min - span / 2), max + span / 2);
  [low, high] = [within(low ?? min), within(high ?? max)];
  if (isFull) [low, high] = [Math.min(low, min), Math.max(high, max)];
  const margin = Math.max(0.06 * (high - low), (0.05 * span - (high - low)) / 2);
  return [low - margin, high + margin];
}

function clockLabels(_plot, ticks, _axis, _space, step) {
  const style = { hourCycle: "h23", hour: "2-digit", minute: "2-digit" };
  if (step < 60) style.second = "2-digit";
  if (step < 1) style.fractionalSecondDigits = 3;
  if (step >= 4 * 3600) Object.assign(style, { month: "short", day: "numeric" });
  const format = new Intl.DateTimeFormat([], style);
  return ticks.map((tick) => format.format(Math.round(1000 * tick)));
}
