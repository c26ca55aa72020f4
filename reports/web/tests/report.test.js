// Tests the report at the path $REPORT, in Chromium and in Firefox.

import assert from "node:assert/strict";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { launch } from "puppeteer-core";
import { findExecutable, withPage } from "./browser.js";

const url = pathToFileURL(process.env.REPORT).href;

async function checkReport(page) {
  assert.match(await page.locator("h2").innerText(), /row 4999 \(words <\/script><img\/src=x/);
  assert.match(await page.locator(".detail").innerText(), /Step 10,000 of 10,00\d/);
  await page.getByLabel("Step", { exact: true }).fill("5000");
  assert.match(await page.locator(".store").first().innerText(), /of 2,501[^]*2500\s+<\/script>/);
  assert.match(await page.locator(".row.current").innerText(), /VALUES \(2500,/);
  assert.ok((await page.locator(".row").count()) < 100);
  assert.deepEqual([await page.locator("img").count(), await page.evaluate("window.hacked")], [0, undefined]);
  await page.getByRole("button", { name: "Show all" }).first().click();
  assert.equal(await page.locator("dialog tbody tr").count(), 2501);
  await page.getByRole("button", { name: "Close" }).click();
  await page.locator(".slice button").first().click();
  assert.match(await page.locator(".row.current").innerText(), /INSERT INTO a VALUES \(4999,/);
}

test("a report of 10,000 events works offline, and markup in it is escaped", () =>
  withPage(url, { offline: true, colorScheme: "dark" }, checkReport));

// Playwright drives only its own build of Firefox.
test("the report works in Firefox", async () => {
  // With no name resolution, the browser's own background requests reach no host.
  const extraPrefsFirefox = { "network.dns.disabled": true };
  const browser = await launch({ browser: "firefox", executablePath: findExecutable("firefox-esr"), extraPrefsFirefox });
  try {
    const [page, errors] = [await browser.newPage(), []];
    const getText = (selector) => page.$eval(selector, (element) => element.innerText);
    page.on("pageerror", (error) => errors.push(error.message));
    await page.setViewport({ width: 1440, height: 900 });
    await page.goto(url);
    assert.match(await getText("h2"), /row 4999 \(words <\/script><img\/src=x/);
    assert.match(await getText(".detail"), /Step 10,000 of 10,00\d/);
    await page.locator("button::-p-text(show all)").click();
    assert.ok((await page.$eval("dialog tbody", (body) => body.rows.length)) > 2500);
    await page.keyboard.press("Escape");
    await page.locator(".slice button").click();
    assert.match(await getText(".row.current"), /INSERT INTO a VALUES \(4999,/);
    assert.deepEqual([errors, await page.$("img")], [[], null]);
  } finally {
    await browser.close();
  }
});
