// Tests the lab of a project made by `new`, with the bug of the tutorial.

import assert from "node:assert/strict";
import { test } from "node:test";
import { withLabPage } from "./browser.js";

test("the matrix has the project's scenario, and a cell opens its failure", () =>
  withLabPage("", async (page) => {
    await page.getByRole("link", { name: "orders with crash: lost" }).click({ timeout: 120_000 });
    await page.locator(".violated", { hasText: "crash api after shop.commit" }).waitFor();
    assert.match(await page.locator(".cause").innerText(), /src\/lib\.rs:\d+/);
    assert.equal(await page.getByRole("link", { name: "Lessons" }).count(), 0);
    await page.getByRole("button", { name: "Remove crash api" }).click();
    await page.locator(".verdict.holds").waitFor();
  }));
