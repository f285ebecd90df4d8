import assert from "node:assert/strict";
import { until } from "./until.mjs";

/** Debugs a file with no breakpoint, and gives the page that explains its crash. */
export async function debugToCrash(editor, file) {
  await editor.stopDebugging();
  await editor.command("workbench.debug.viewlet.action.removeAllBreakpoints");
  await editor.moveCursor(file, "import torch");
  await editor.page.keyboard.press("F5");
  await editor.page.locator(".exception-widget").waitFor();
  return explanation(editor);
}

/** The page of the finding that is shown in full, once its headline matches. */
export function explanation(editor, headline = /./) {
  return until(async () => {
    for (const frame of editor.page.frames())
      if (await frame.locator("article > h1", { hasText: headline }).count()) return frame;
    assert.fail("no finding is shown");
  });
}
