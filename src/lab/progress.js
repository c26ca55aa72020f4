// The indicator of slow requests. It floats above the page, which stays usable.

import { createElement } from "../../reports/src/html/dom.js";

/** Also the delay before the indicator appears, so a fast request never shows it. */
const UPDATE_INTERVAL_MS = 700;

const panel = document.body.appendChild(createElement("div", { id: "progress" }));

/**
 * Shows the progress of one request. Returns the function that removes it.
 * @param {string} activity
 * @param {() => Promise<ApiResponses["progress"]>} getRunCounts
 * @param {() => void} onCancel
 */
export function showProgress(activity, getRunCounts, onCancel) {
  const [startedAt, bar, label] = [Date.now(), createElement("progress", { "aria-label": activity }), new Text()];
  const cancelButton = createElement("button", { click: onCancel }, "Cancel");
  const element = panel.appendChild(createElement("div", { hidden: "" }, bar, label, cancelButton));
  const timer = setInterval(async () => {
    const [runCount, plannedCount] = (await getRunCounts()) ?? [0, 0];
    const hasPlan = runCount < plannedCount;
    if (hasPlan) bar.value = runCount / plannedCount;
    else bar.removeAttribute("value");
    const runs = runCount > 0 ? `, run ${runCount}${hasPlan ? ` of ${plannedCount}` : ""}` : "";
    label.data = `${activity}: ${Math.round((Date.now() - startedAt) / 1000)} s${runs}`;
    element.hidden = false;
  }, UPDATE_INTERVAL_MS);
  return () => {
    clearInterval(timer);
    element.remove();
  };
}
