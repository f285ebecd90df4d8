import assert from "node:assert/strict";
import { test } from "node:test";
import { until } from "../until.mjs";

export function workers(editor) {
  const { panel } = editor;

  test("DataLoader workers do not take over the panel", async () => {
    await editor.debug("workers.py");
    const children = () => editor.host(() => globalThis.childSessions.size);
    await until(async () => assert.equal(await children(), 2));
    await panel.shows(/batch +f32\[4\] +0…3/);
    await editor.command("workbench.action.debug.continue");
    await panel.shows(/batch +f32\[4\] +4…7/);
  });
}
