// One signal's trend: its lines, its limits, and bands where the loop was not simply in auto.

import { axis, chart, colour, valueAxis } from "./chart.js";
import { element, setText } from "./dom.js";
import { reading } from "./format.js";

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

export function pane(life, { role, index, signal, height, full, onCursor, setZoom }) {
  let bands = [];
  const lines = LINES[role];
  const keys = lines.map((line) =>
    element("span.key", element(`i.${line.key}`), `${line.label} `, element("b", "–")),
  );
  const range = `${role === "inputs" ? "limits" : "range"} ${signal.min} to ${signal.max}`;
  const area = element("div.plot");
  const showValues = (plot) => {
    const at = plot.cursor.idx ?? plot.data[0].length - 1;
    keys.forEach((key, i) => setText(key.lastChild, reading(plot.data[i + 1][at], signal)));
    onCursor(plot.data[0][plot.cursor.idx]);
  };
  const plot = chart(area, life, {
    height,
    padding: [8, 28, 0, 0],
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
    axes: [axis({ size: 28, space: 110, values: clockLabels }), valueAxis()],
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
      drawClear: [(plot) => drawBands(plot, bands, role === "outputs" && index === 0)],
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
    draw(history, gaps, newBands) {
      bands = newBands;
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

/** Never under 5% of the range, so that noise looks like noise, nor stretched by a wild reading. */
function scale({ min, max }, low, high, isFull) {
  const span = max - min;
  const within = (value) => Math.min(Math.max(value, min - span / 2), max + span / 2);
  [low, high] = [within(low ?? min), within(high ?? max)];
  if (isFull) [low, high] = [Math.min(low, min), Math.max(high, max)];
  const margin = Math.max(0.06 * (high - low), (0.05 * span - (high - low)) / 2);
  return [low - margin, high + margin];
}

function drawBands(plot, bands, isLabelled) {
  const { ctx, bbox } = plot;
  const [muted, inset] = [colour("muted"), 5 * devicePixelRatio];
  ctx.save();
  Object.assign(ctx, {
    font: `${11 * devicePixelRatio}px system-ui`,
    textAlign: "left",
    textBaseline: "top",
  });
  for (const { from, to, text, level } of bands) {
    const left = plot.valToPos(from, "x", true);
    const width = Math.max(plot.valToPos(to, "x", true) - left, 1);
    ctx.fillStyle = colour(`band-${level}`);
    ctx.fillRect(left, bbox.top, width, bbox.height);
    ctx.fillStyle = muted;
    if (isLabelled && ctx.measureText(text).width < width - inset)
      ctx.fillText(text, left + inset, bbox.top + inset);
  }
  ctx.restore();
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
