// Calls to the daemon, and its token. The token lasts as long as the tab and never enters a URL.

const dialog = document.getElementById("sign-in");
const field = document.getElementById("token");
dialog.addEventListener("submit", () => {
  sessionStorage.setItem("token", field.value.trim());
  field.value = "";
});

/** The daemon answered, and said no. */
export class Refusal extends Error {
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

export function loopPath(name, part = "") {
  return `v1/loops/${encodeURIComponent(name)}${part}`;
}

export async function request(method, path, body, signal) {
  const token = sessionStorage.getItem("token");
  const headers = {};
  if (token) headers.Authorization = `Bearer ${token}`;
  if (body) headers["Content-Type"] = "application/json";
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) });
  if (response.status === 401 && !dialog.open && token === sessionStorage.getItem("token")) {
    if (token) document.getElementById("sign-in-help").textContent = "That token was refused.";
    dialog.showModal();
  }
  if (!response.ok) {
    const answer = await response.json().catch(() => ({ detail: response.statusText }));
    throw new Refusal(response.status, answer.detail);
  }
  return response;
}

export async function get(path, signal) {
  return (await request("GET", path, undefined, signal)).json();
}
