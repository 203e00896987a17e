// One loop's page: notices, trends, faceplate, indices and what was learned.

import { card, element, saveAs, setBadge, setText } from "./dom.js";
import { faceplate } from "./faceplate.js";
import { dateAndTime, duration, health, number, percent, words } from "./format.js";
import { learned } from "./learned.js";
import { markFresh, poll } from "./poll.js";
import { get, loopPath, request } from "./rest.js";
import { trends } from "./trends.js";

export function showLoop(main, view, name) {
  let page = null;
  main.replaceChildren();

  async function read(signal) {
    try {
      return await get(loopPath(name), signal);
    } catch (error) {
      if (error.status === 404) return null;
      throw error;
    }
  }

  const refresh = poll(view, 500, async (signal) => {
    const loop = await read(signal);
    // The page is built around the signals, so it is built again when they change.
    const { inputs, outputs, disturbances, sample_time } = loop?.config ?? {};
    const layout = JSON.stringify([inputs, outputs, disturbances, sample_time]);
    if (layout !== page?.layout) {
      page?.life.abort();
      const life = new AbortController();
      const parts = loop ? build(main, AbortSignal.any([view, life.signal]), loop, refresh) : [];
      if (!loop) main.replaceChildren(element("p.empty", `There is no loop named ${name}.`));
      page = { layout, life, parts };
    }
    page.parts.forEach((part) => part.update(loop));
    markFresh();
  });
}

function build(main, life, loop, refresh) {
  const problem = element("p.notice.warning.problem", { role: "alert", hidden: true });
  problem.onclick = () => (problem.hidden = true);

  /** Runs an operator's request, and says why if it fails. Resolves to whether it worked. */
  async function attempt(action) {
    problem.hidden = true;
    try {
      await action();
      return true;
    } catch (error) {
      problem.textContent = error.status
        ? `Refused: ${error.message}`
        : "The daemon did not answer. Check whether the change took effect.";
      problem.hidden = false;
      return false;
    } finally {
      refresh();
    }
  }
  const send = (method, part, body) =>
    attempt(() => request(method, loopPath(loop.name, part), body, AbortSignal.timeout(10_000)));
  const download = (part, file) =>
    attempt(async () =>
      saveAs(await (await request("GET", loopPath(loop.name, part))).blob(), file),
    );

  // Notices stand beside the faceplate, not above it: no button moves under the pointer.
  const top = heading(loop, download);
  const left = [notices(send), trends(life, loop), learned(life, loop)];
  const right = [faceplate(loop, send), indices()];
  const column = (parts) =>
    element(
      "div.column",
      parts.map((part) => part.node),
    );
  main.replaceChildren(top.node, element("div.loop", column(left), column(right)), problem);
  return [top, ...left, ...right];
}

function heading({ name }, download) {
  const badge = element("span");
  const about = element("span.muted");
  const saver = (label, part, file) =>
    element(
      "button",
      {
        onclick: async ({ target }) => {
          target.disabled = true;
          await download(part, file);
          target.disabled = false;
        },
      },
      label,
    );
  const history = saver("Download history", "/history.csv", `${name}.csv`);
  const model = saver("Download model", "/model", `${name}.model.json`);
  return {
    node: element(
      "div.toolbar",
      element("h1", name),
      badge,
      about,
      element("span.spacer"),
      model,
      history,
    ),
    update(loop) {
      setBadge(badge, health(loop));
      setText(
        about,
        `${loop.config.controller.law} law, a sample every ${duration(loop.config.sample_time)}`,
      );
      model.hidden = !loop.model.kind;
    },
  };
}

function notices(send) {
  const button = (label, method, part) =>
    element("button", { onclick: () => send(method, part) }, label);
  const progress = element("progress", { ariaLabel: "Commissioning" });
  // Each has a level, its text if it applies, and its controls.
  const kinds = [
    [
      "alarm",
      (loop) =>
        loop.alarm &&
        `${words(loop.alarm)}: ${loop.reason}. The inputs stay at their safe values until you acknowledge.`,
      button("Acknowledge", "POST", "/acknowledge"),
    ],
    ["alarm", (loop) => loop.storage_alarm && `Storage: ${loop.storage_alarm}`],
    [
      "warning",
      (loop) =>
        !loop.connected &&
        loop.last_step &&
        `The plant is silent. These values are from ${dateAndTime(loop.last_step)}.`,
    ],
    ["warning", (loop) => !loop.alarm && loop.reason && `${words(loop.status)}: ${loop.reason}.`],
    ["warning", (loop) => loop.recovery && `Recovered: ${loop.recovery}`],
    ["busy", (loop) => !loop.last_step && `Waiting for a plant to step the loop “${loop.name}”.`],
    [
      "busy",
      (loop) =>
        loop.mode === "shadow" &&
        "Shadow mode: the inputs shown are advice. Something else drives the plant.",
    ],
    [
      "busy",
      ({ commissioning }) =>
        commissioning.running &&
        `Commissioning: the plant test is ${percent(commissioning.progress)} done.`,
      progress,
      button("Abort", "DELETE", "/commissioning"),
    ],
  ];
  const rows = kinds.map(([level, , ...controls]) =>
    element(
      `div.notice.${level}`,
      { role: level === "alarm" ? "alert" : null },
      element("span"),
      controls,
    ),
  );
  const node = element("div.column.notices", rows);
  return {
    node,
    update(loop) {
      kinds.forEach(([, describe], i) => {
        const text = describe(loop) || "";
        rows[i].hidden = !text;
        setText(rows[i].firstChild, text);
      });
      node.hidden = rows.every((row) => row.hidden);
      progress.value = loop.commissioning.progress;
    },
  };
}

function indices() {
  const each = (values, format) => values.map((value) => format(value)).join(", ");
  const rms = ({ count, recent_rms }) =>
    count ? each(recent_rms, (value) => number(value, 2)) : "–";
  const share = (n, { samples }) => percent(samples ? n / samples : null);
  const facts = {
    "Tracking error, RMS": (i) => rms(i.tracking_error),
    "Model error, RMS": (i) => rms(i.model_error),
    "Time in auto": (i) => share(i.auto_samples, i),
    "Time at a limit": (i) => each(i.saturated_samples, (n) => share(n, i)),
    "Actuator travel": (i) => each(i.travel, number),
    Oscillation: (i) => (i.oscillation ? `level ${i.oscillation} of 5` : "none"),
    "Samples, missed": (i) => `${i.samples}, ${i.missed_samples}`,
    "Step, p50 and p99": (_, { p50, p99 }) => `${duration(p50, 2)}, ${duration(p99, 2)}`,
  };
  const values = Object.keys(facts).map(() => element("dd"));
  const list = element(
    "dl",
    Object.keys(facts).flatMap((title, i) => [element("dt", title), values[i]]),
  );
  return {
    node: card("Performance", list),
    update: (loop) =>
      Object.values(facts).forEach((text, i) =>
        setText(values[i], text(loop.indices, loop.step_time)),
      ),
  };
}
