// How much each state matters. Only the abnormal gets colour.

import ALARMS from "../alarms.js"; // made by the daemon
import { words } from "./format.js";

const LEVELS = {
  normal: ["ok", "auto"],
  idle: ["manual", "shadow", "disabled"],
  busy: ["commissioning"],
  alarm: ALARMS,
};

/** Of a status or a mode. One that is not listed is a warning. */
export function levelOf(state) {
  return Object.keys(LEVELS).find((level) => LEVELS[level].includes(state)) ?? "warning";
}

/** Whether the last step that arrived was refused, and no plant is being answered. */
export function isRefusing({ connected, last_step, last_refusal }) {
  return !connected && last_refusal?.time > (last_step ?? 0);
}

/** A loop's state in one badge. */
export function health(loop) {
  if (loop.alarm) return { text: words(loop.alarm), level: "alarm" };
  if (isRefusing(loop)) return { text: "Steps refused", level: "warning" };
  if (loop.last_step === null) return { text: "No plant yet", level: "idle" };
  if (!loop.connected) return { text: "Plant silent", level: "warning" };
  return { text: loop.status === "ok" ? "OK" : words(loop.status), level: levelOf(loop.status) };
}

/** How many alarms and warnings stand. A failing disk is one alarm, however many loops it has. */
export function troubles(loops) {
  const at = (level) => loops.filter((loop) => health(loop).level === level).length;
  const storage = loops.some((loop) => loop.storage_alarm) ? 1 : 0;
  return { alarm: at("alarm") + storage, warning: at("warning") };
}
