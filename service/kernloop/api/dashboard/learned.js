// What the loop has learned: for each output, its response to a unit step in each input.

import { axis, chart, valueAxis } from "./chart.js";
import { card, element, setText, table } from "./dom.js";
import { count, number } from "./format.js";
import { poll } from "./poll.js";
import { get, loopPath } from "./rest.js";

const COLOURS = [
  "#1a9a80",
  "#9a6fd0",
  "#e08a1e",
  "#3b82e0",
  "#c2508c",
  "#7d8a1e",
  "#2aa3b8",
  "#8a6a4a",
];

const seconds = (value) => (value === null ? "–" : `${number(value, 3)} s`);

export function learned(life, { name, config }) {
  let model = null;
  const about = element("p.muted", "Loading…");
  const drivers = [...config.inputs, ...config.disturbances];
  const panes = config.outputs.map((output, i) => pane(life, output, i, drivers));
  const charts = element(
    "div",
    { hidden: true },
    panes.map((pane) => pane.node),
  );

  // The responses follow the operating point, so they change between refits too.
  const refresh = poll(life, 5000, async (signal) => {
    if (!model) return;
    const answer = model.kind && (await get(loopPath(name, "/learned"), signal));
    if (answer) panes.forEach((pane) => pane.draw(answer));
    charts.hidden = !answer;
    const kind =
      answer &&
      `${answer.kind} model, ${count(model.refits, "refit")}${model.trusted ? "" : ", not trusted"}`;
    setText(
      about,
      answer
        ? `${kind}. Responses to a unit step, at the present operating point.`
        : "Nothing yet. The loop learns from its plant test, from shadow mode or from a model file.",
    );
  });

  function update(loop) {
    const isNew = loop.model.kind !== model?.kind;
    model = loop.model;
    if (isNew) refresh();
  }
  return { node: card("Learned", about, charts), update };
}

function pane(life, output, i, drivers) {
  const area = element("div.plot");
  const stroke = (j) => COLOURS[j % COLOURS.length];
  const plot = chart(area, life, {
    height: 150,
    padding: [8, 16, 0, 0],
    legend: { show: false },
    cursor: { show: false },
    scales: { x: { time: false } },
    axes: [
      axis({ size: 28, space: 60, values: (_, ticks) => ticks.map((tick) => `${number(tick)} s`) }),
      valueAxis(),
    ],
    series: [
      {},
      ...drivers.map((_, j) => ({ stroke: stroke(j), width: 1.75, points: { show: false } })),
    ],
  });
  const rows = drivers.map((driver, j) => {
    const swatch = element("i");
    swatch.style.color = stroke(j);
    return element(
      "tr",
      element("td", element("span.key", swatch), driver.name),
      element("td"),
      element("td"),
      element("td"),
    );
  });
  const numbers = table(["From", "Gain", "Time constant", "Dead time"], element("tbody", rows));
  const error = element("p.muted");
  return {
    node: element("div.response", area, element("div", element("h3", output.name), numbers, error)),
    draw({
      step_responses,
      gains,
      time_constants,
      dead_times,
      prediction_error: { time, values },
    }) {
      const ahead = (at) => `${number(values[i].at(at), 2)} over ${seconds(time.at(at))}`;
      setText(error, values[i]?.at(-1) ? `RMS prediction error: ${ahead(0)}, ${ahead(-1)}.` : "");
      plot.setData([step_responses.time, ...step_responses.values[i]]);
      rows.forEach(({ cells }, j) => {
        setText(cells[1], gains[i][j] === null ? "does not settle" : number(gains[i][j], 3));
        setText(cells[2], seconds(time_constants[i][j]));
        setText(cells[3], seconds(dead_times[i][j]));
      });
    },
  };
}
