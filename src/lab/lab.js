// Renders the page that the URL selects: the matrix, a scenario, the lesson list or a lesson.

import { createElement } from "../../reports/src/html/dom.js";
import { cancelRequests, fetchApi, getErrorMessage } from "./api.js";
import { renderLesson, renderLessonList } from "./lessons.js";
import { renderMatrix } from "./matrix.js";
import { getUrlParams, restoreScrollPosition, trackScrollPosition } from "./router.js";
import { renderScenarioPage } from "./scenario.js";

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const contents = await fetchApi("contents");
let latestRenderId = 0;

/**
 * Creates a button that toggles the CSS class `name` on the root element, and persists its state in `localStorage`.
 * @param {string} name
 * @param {string} label
 */
function createToggle(name, label) {
  const setEnabled = (/** @type {boolean} */ enabled) => {
    document.documentElement.classList.toggle(name, enabled);
    button.setAttribute("aria-pressed", `${enabled}`);
    localStorage.setItem(name, `${enabled}`);
  };
  const button = createElement(
    "button",
    { click: () => setEnabled(button.getAttribute("aria-pressed") !== "true") },
    label,
  );
  setEnabled(localStorage.getItem(name) === "true");
  return button;
}

async function renderPage() {
  const params = getUrlParams();
  if (params.lesson) return renderLesson(contents, params);
  if (params.lessons) return renderLessonList(contents);
  if (contents.start && !params.design && !params.matrix)
    return renderScenarioPage(contents, { ...params, design: [contents.start] });
  return params.design ? renderScenarioPage(contents, params) : renderMatrix(contents);
}

async function updatePage() {
  const [renderId, focusedId] = [++latestRenderId, document.activeElement?.id];
  cancelRequests();
  main.setAttribute("aria-busy", "true");
  // These controls would edit the faults of the previous URL.
  main.querySelectorAll(".chip, .gap, #fault-input").forEach((control) => control.setAttribute("inert", ""));
  const element = await renderPage().catch((error) =>
    createElement("p", { class: "error-message", role: "alert" }, getErrorMessage(error)),
  );
  if (renderId !== latestRenderId) return;
  main.replaceChildren(element);
  main.removeAttribute("aria-busy");
  restoreScrollPosition();
  const focusTarget = (focusedId && document.getElementById(focusedId)) || main.querySelector(".diagram");
  if (renderId > 1 && focusTarget instanceof HTMLElement) focusTarget.focus({ preventScroll: true });
}

document
  .querySelector("nav")
  ?.append(
    createElement("h1", {}, "crashpoint"),
    createElement("a", { href: contents.start ? "#matrix=all" : "#" }, "Matrix"),
    contents.lessons.length > 0 ? createElement("a", { href: "#lessons=all" }, "Lessons") : "",
    createElement("span", { class: "spacer" }),
    createToggle("inverted", "Light or dark"),
    createToggle("projector", "Projector"),
  );
trackScrollPosition();
addEventListener("hashchange", updatePage);
await updatePage();
