// The HTTP client. Every request has a timeout, and every failure becomes an Error that the operator can read.

export const NETWORK_ERROR_MESSAGE =
  "The station does not respond; check that `partsight serve` is running and that the network is up.";
const DEFAULT_TIMEOUT_MS = 20_000; // For routes that only query the database.
// The options of a request that waits for a worker: behind a full queue, or for the first compilation of the kernels.
export const WORKER_REQUEST = { timeoutMs: 900_000 };

export function buildApiUrl(path, query = {}) {
  const queryString = String(new URLSearchParams(getNonEmptyEntries(query)));
  return `api/${path}${queryString && "?"}${queryString}`;
}

// `options` are those of fetch(), `timeoutMs` and `readBody`.
export const getJson = (path, query, options) => requestJson(buildApiUrl(path, query), options);
export const getStoredView = (entry) => getJson(`history/${entry.id}/view`, {}, WORKER_REQUEST);
export const sendDelete = (path, query) => requestJson(buildApiUrl(path, query), { method: "DELETE" });
export const getBlob = (path) => sendRequest(buildApiUrl(path), { readBody: (response) => response.blob() });

// An array in `fields` becomes a repeated field.
export function postForm(path, fields = {}, options = {}) {
  const body = new FormData();
  for (const [name, values] of getNonEmptyEntries(fields)) for (const value of [values].flat()) body.append(name, value);
  return requestJson(buildApiUrl(path), { method: "POST", body, ...options });
}

// Returns a function that calls `request`, then `onResponse` unless a newer call has started.
export function discardStaleResponses(request, onResponse) {
  let latestRequestId = 0;
  return async (...args) => {
    const requestId = ++latestRequestId;
    const response = await request(...args);
    if (requestId === latestRequestId) onResponse(response, ...args);
  };
}

export const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));

const getNonEmptyEntries = (fields) => Object.entries(fields).filter(([, value]) => value != null && value !== "");

const requestJson = (url, options) => sendRequest(url, { timeoutMs: DEFAULT_TIMEOUT_MS, readBody: (response) => response.json(), ...options });

// Returns `readBody(response)`. The Error of an HTTP error response has its `status`; that of a timeout has none.
export async function sendRequest(url, { timeoutMs = WORKER_REQUEST.timeoutMs, readBody = (response) => response, signal, ...options } = {}) {
  const signals = [AbortSignal.timeout(timeoutMs), signal].filter(Boolean);
  const startTime = performance.now();
  let response, errorBody;
  try {
    response = await fetch(url, { ...options, signal: AbortSignal.any(signals) });
    if (response.ok) return await readBody(response);
    errorBody = await response.json();
  } catch {
    throw new Error(NETWORK_ERROR_MESSAGE);
  }
  if (response.status === 401) dispatchEvent(new CustomEvent("signedout", { detail: { startTime } }));
  throw Object.assign(new Error(errorBody.error ?? NETWORK_ERROR_MESSAGE), { status: response.status });
}
