// The client of the endpoints in api.rs.

import { showProgress } from "./progress.js";
import { encodeParams } from "./router.js";

let controller = new AbortController();

/** Aborts every pending request. The server then stops their searches. */
export function cancelRequests() {
  controller.abort();
  controller = new AbortController();
}

/** Returns the signal that the next `cancelRequests` aborts. */
export function getCancellationSignal() {
  return controller.signal;
}

/**
 * Fetches `/api/<path>`. Throws the response body if the status is not 2xx.
 * @template {keyof ApiResponses} Path
 * @param {Path} path
 * @param {UrlParams} query
 * @param {string} [activity] What to show while a slow request is pending.
 * @returns {Promise<ApiResponses[Path]>}
 */
export async function fetchApi(path, query = {}, activity = undefined) {
  const { signal } = controller;
  const getRunCounts = () => fetchApi("progress", { design: query.design }).catch(() => null);
  const hideProgress = activity ? showProgress(activity, getRunCounts, cancelRequests) : undefined;
  try {
    const response = await fetch(`/api/${path}?${encodeParams(query)}`, { signal }).catch(() => {
      throw new Error(signal.aborted ? "Cancelled." : "The lab has stopped. Start it again with `crashpoint lab`.");
    });
    if (!response.ok) throw new Error((await response.text()) || "The request is too large for the lab.");
    return await response.json();
  } finally {
    hideProgress?.();
  }
}

/** @param {unknown} error */
export function getErrorMessage(error) {
  return error instanceof Error ? error.message : `${error}`;
}
