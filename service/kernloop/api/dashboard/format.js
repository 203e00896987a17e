// Numbers and states in an operator's words.

const MISSING = "–";

/** Four significant figures, for values with no natural scale. */
export function number(value, figures = 4) {
  if (value == null) return MISSING;
  const size = Math.abs(value);
  const isPlain = size === 0 || (size >= 1e-3 && size < 1e7);
  return isPlain ? String(Number(value.toPrecision(figures))) : value.toExponential(figures - 2);
}

/** To a thousandth of the signal's range or finer, with fixed decimals so that it stands still. */
export function reading(value, signal) {
  const decimals = Math.max(0, 3 - Math.floor(Math.log10(signal.max - signal.min)));
  if (value == null || decimals > 7 || Math.abs(value) >= 1e9) return number(value);
  return value.toFixed(decimals);
}

const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
  [1e-3, "ms"],
  [1e-6, "µs"],
];

export function duration(seconds, figures = 3) {
  if (seconds == null) return MISSING;
  if (seconds === 0) return "0 s";
  const [size, unit] = UNITS.find(([size]) => seconds >= size) ?? UNITS.at(-1);
  return `${number(seconds / size, figures)} ${unit}`;
}

export function dateAndTime(unixTime) {
  return new Date(1000 * unixTime).toLocaleString([], { hourCycle: "h23" });
}

export function percent(fraction) {
  return fraction == null ? MISSING : `${Math.round(100 * fraction)}%`;
}

export function count(n, noun) {
  return `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
}

export function words(name) {
  return name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
}

/** A loop's state in one badge. Only the abnormal gets colour; `rank` sorts the worst first. */
export function health(loop) {
  if (loop.alarm) return { text: words(loop.alarm), level: "alarm", rank: 0 };
  if (loop.last_step === null) return { text: "No plant yet", level: "idle", rank: 2 };
  if (!loop.connected) return { text: "Plant silent", level: "warning", rank: 1 };
  if (loop.status === "ok") return { text: "OK", level: "normal", rank: 2 };
  if (loop.status === "commissioning") return { text: "Commissioning", level: "busy", rank: 2 };
  return { text: words(loop.status), level: "warning", rank: 1 };
}
