// Opens pages in headless Chromium. tests/cli/lab.rs starts the lab, and passes its URL as $LAB.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after } from "node:test";
import { chromium } from "playwright-core";

export const findExecutable = (name) => execFileSync("sh", ["-c", `command -v ${name}`]).toString().trim();

const browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? findExecutable("chromium") });
after(() => browser.close());

/** Runs `body` on a new page, and asserts that there is no uncaught error and no request outside `url`. */
export async function withPage(url, options, body) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 }, ...options });
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("request", (request) => request.url().startsWith(url.split("#")[0]) || errors.push(request.url()));
  await page.goto(url);
  await body(page);
  assert.deepEqual(errors, []);
  await page.close();
}

export const withLabPage = (fragment, body, options = {}) => withPage(process.env.LAB + fragment, options, body);
