// One chart for each signal, on a shared clock. The daemon thins the samples to the chart's width.

import { element, select, setText } from "./dom.js";
import { dateAndTime, duration, words } from "./format.js";
import { LINES, pane } from "./pane.js";
import { poll } from "./poll.js";
import { get, loopPath } from "./rest.js";

const SPANS = [10, 60, 300, 900, 3600, 4 * 3600, 86400, 7 * 86400];
const USUAL_SAMPLES = 400;
const GAP_SAMPLES = 5;
const LATE_SECONDS = 5;
const WARNINGS = /^(fallback|bad_.*|readings_lost|storage_failed)$/;

/** Returns the card, and a function that takes the loop's latest state. */
export function trends(life, { name, config }) {
  let latest = null;
  let zoom = null; // a fixed span of time, or null to follow the plant
  let drawn = {};
  const span = select("Time span", [
    ...SPANS.map((s) => [`Last ${duration(s)}`, s]),
    ["All history", ""],
  ]);
  let isSpanChosen = false;
  const suit = (sampleTime) => {
    const samples = Math.max(USUAL_SAMPLES, (4 * config.settling_time) / config.sample_time);
    span.value = SPANS.find((seconds) => seconds >= Math.max(60, samples * sampleTime)) ?? "";
  };
  suit(config.sample_time);
  const follow = element("button", { onclick: () => setZoom(zoom ? null : liveSpan()) }, "Pause");
  const full = element("input", {
    type: "checkbox",
    onchange: () => panes.forEach((pane) => pane.rescale()),
  });
  const clock = element("span.muted");
  const onCursor = (time) => setText(clock, time ? dateAndTime(time) : "Drag to zoom");
  const late = element("span.badge.warning", { hidden: true });
  const setZoom = (value) => {
    zoom = value;
    setText(follow, zoom ? "Back to live" : "Pause");
    follow.classList.toggle("primary", zoom !== null);
    refresh();
  };
  span.onchange = () => {
    isSpanChosen = true;
    setZoom(null);
  };

  const total = config.outputs.length + config.inputs.length + config.disturbances.length;
  const panes = Object.keys(LINES).flatMap((role) =>
    config[role].map((signal, index) => {
      const height = (role === "outputs" ? 270 : 180) * (total > 2 ? 0.7 : 1);
      return pane(life, { role, index, signal, height, full, onCursor, setZoom });
    }),
  );

  function liveSpan() {
    const until = latest?.last_step ?? Date.now() / 1000;
    return { since: span.value ? until - Number(span.value) : 0, until };
  }

  const refresh = poll(life, 1000, async (signal) => {
    if (!latest?.last_step) return;
    if (!isSpanChosen && latest.indices.samples > 20) {
      // A simulator may run far faster than its sample time says.
      const { time } = await get(loopPath(name, "/history?last=21"), signal);
      const steps = time
        .slice(1)
        .map((now, i) => now - time[i])
        .sort((a, b) => a - b);
      if (!isSpanChosen) suit(steps[steps.length >> 1] ?? config.sample_time);
      isSpanChosen = true;
    }
    const { since, until } = zoom ?? liveSpan();
    const points = Math.min(4000, Math.max(500, 2 * card.clientWidth));
    const query = `?${new URLSearchParams({ since, until, points })}`;
    if (query === drawn.query) return;
    const history = await get(loopPath(name, `/trend${query}`), signal);
    const gaps = findGaps(history.time, config.sample_time, points);
    const bands = findBands(history, gaps);
    panes.forEach((pane) => pane.draw(history, gaps, bands));
    drawn = { query, until };
  });

  const card = element(
    "section.card.trends",
    element(
      "div.toolbar",
      element("h2", "Trends"),
      clock,
      late,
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
    const lag = zoom ? 0 : loop.last_step - drawn.until;
    late.hidden = !(lag > LATE_SECONDS + config.sample_time);
    if (!late.hidden) setText(late, `${duration(lag, 2)} behind`);
    if (isFirst) refresh();
  };
  return { node: card, update };
}

/** The stretches that were not plain auto: what they were, and how much that matters. */
function findBands({ time, mode, status }, gaps) {
  const bands = [];
  time.forEach((from, i) => {
    const state = status[i] === "ok" ? mode[i] : status[i];
    const to = gaps.has(i) ? from : (time[i + 1] ?? from);
    const last = bands.at(-1);
    if (last?.state === state && last.to === from) last.to = to;
    else if (state !== "auto")
      bands.push({ from, to, state, text: words(state), level: levelOf(state) });
  });
  return bands;
}

function levelOf(state) {
  if (state === "commissioning") return "busy";
  if (state === "manual" || state === "shadow") return "idle";
  return WARNINGS.test(state) ? "warning" : "alarm";
}

/** Where the plant was away, so that no line is drawn across its absence. */
function findGaps(time, sampleTime, points) {
  const bucket = (2 * (time.at(-1) - time[0])) / points;
  const longest = Math.max(GAP_SAMPLES * sampleTime, 3 * bucket, 1);
  return new Set([...time.keys()].filter((i) => time[i + 1] - time[i] > longest));
}
