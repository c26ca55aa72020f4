// Routing. The URL fragment holds the page's state, and all other data comes from the server.

/** @returns {UrlParams} */
export function getUrlParams() {
  const searchParams = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries([...searchParams.keys()].map((name) => [name, searchParams.getAll(name)]));
}

/** @param {UrlParams} params */
export function encodeParams(params) {
  const pairs = Object.entries(params).flatMap(([name, values]) => (values ?? []).map((value) => [name, value]));
  return new URLSearchParams(pairs).toString();
}

/** @param {UrlParams} params */
export function toHref(params) {
  return `#${encodeParams(params)}`;
}

/** @param {UrlParams} changes An empty list removes the parameter. */
export function navigate(changes) {
  location.hash = toHref({ ...getUrlParams(), ...changes });
}

/** @type {Map<number, number>} The scroll position of each history entry, by the id in its state. */
const scrollPositions = new Map();
/** The history entry whose page is in the document. */
let renderedEntry = { id: 0, pageKey: "" };

export function trackScrollPosition() {
  // The browser would restore a position before the page has been rendered.
  history.scrollRestoration = "manual";
  addEventListener("hashchange", () => scrollPositions.set(renderedEntry.id, scrollY));
}

/** Scrolls a page that has just been rendered: to its earlier position if it has one, and to the top if it is new. */
export function restoreScrollPosition() {
  const { design, lesson, lessons } = getUrlParams();
  const entry = { id: history.state?.id ?? Math.random(), pageKey: JSON.stringify([design, lesson, lessons]) };
  history.replaceState({ id: entry.id }, "");
  scrollTo(0, scrollPositions.get(entry.id) ?? (entry.pageKey === renderedEntry.pageKey ? scrollY : 0));
  renderedEntry = entry;
}
