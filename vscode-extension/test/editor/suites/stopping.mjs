import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { until } from "../until.mjs";

const FILE = "train.py";
const SILENT = "softmax_before_cross_entropy.py";
const NAN = "nan_in_backward_where.py";

/** Steps, and stops that are set on the model rather than on a line. */
export function stopping(editor) {
  const { panel, page } = editor;
  const listed = editor.modelBreakpoints;
  const resume = () => editor.command("workbench.action.debug.continue");
  const removeLineBreakpoints = () =>
    editor.command("workbench.debug.viewlet.action.removeAllBreakpoints");

  before(async () => {
    await editor.debug(FILE, "logits = model(");
    await panel.shows(/model +TwoBranches/);
  });

  after(async () => {
    for (const title of await listed.locator(".label-name").allTextContents()) {
      await editor.command("torchloupe.removeBreakpoint", title);
    }
  });

  test("Step Into lands in the user's forward, under no frame of Torchloupe's", async () => {
    await editor.command("workbench.action.debug.stepInto");
    await editor.stackIs("forward", "main", "<module>");
    await editor.cursorIsAt(FILE, "joined = torch.cat");
    await panel.shows(/^Where am I +model /m);
  });

  test("Step to Next Module goes one layer at a time", async () => {
    await removeLineBreakpoints();
    await page
      .locator(".debug-toolbar, .sidebar")
      .getByLabel("Step to Next Module")
      .first()
      .click();
    await panel.shows(/^Stopped +before (model|self)\.left\b(?!\[)/m);
    await editor.palette("Step to Next Module");
    await panel.shows(/^Stopped +before (model|self)\.left\[0\]/m);
  });

  test("a name that the prompt offers stands for that module", async () => {
    await editor.palette("Break on Module");
    await editor.quickRow("self.right").click();
    await editor.quickRow("Before its forward").click();
    await listed.filter({ hasText: "before model.right" }).waitFor();
    await resume();
    await panel.shows(/^Stopped +before (model|self)\.right/m);
    await editor.palette("Remove Model Breakpoint");
    await editor.quickRow("before model.right").click();
    await listed.waitFor({ state: "detached" });
  });

  test("a breakpoint from the tree stops after that module, with locals alive", async () => {
    await panel.expand("Modules", "self");
    await panel.choose("Break on Module", "Modules", "self", "head");
    await editor.quickRow("After its forward").click();
    await listed.filter({ hasText: /after .*head/ }).waitFor();
    await panel.collapse("Modules", "self");
    await resume();
    await panel.shows(
      /^Stopped +after .*head/m,
      /output +f32\[16, 5\]/,
      /joined +f32\[16, 10, 6, 6\]/,
    );
    await editor.stackIs("forward", "main", "<module>");
  });

  test("it survives a restart", async () => {
    await editor.command("workbench.action.debug.restart");
    await panel.lacks(/^Stopped/m);
    await panel.shows(/^Stopped +after .*head/m);
  });

  test("a glob stops in backward, and a breakpoint that is off does not stop", async () => {
    await listed.first().getByRole("checkbox").click();
    await editor.palette("Break on Module");
    await editor.answerPrompt("Break on Module", "*.right");
    await editor.quickRow("In its backward").click();
    await listed.filter({ hasText: "backward of *.right" }).waitFor();
    await editor.command("torchloupe.pin", "step");
    for (const step of [0, 1]) {
      await resume();
      await panel.shows(/^Stopped +in the backward of model\.right/m, new RegExp(`step +${step}`));
    }
    await panel.choose("Unpin Expression", "Pinned", "step");
  });

  test("once they are removed, the program runs to its end", async () => {
    for (const left of [1, 0]) {
      await listed.first().hover();
      await listed.first().getByLabel("Remove Model Breakpoint").click();
      await until(async () => assert.equal(await listed.count(), left));
    }
    await resume();
    await panel.shows(/Start debugging/);
  });

  test("the first NaN stops in the square root's backward, and points to its forward line", async () => {
    await editor.prepare(NAN);
    await removeLineBreakpoints();
    await editor.palette("Break on First NaN or Inf");
    await listed.filter({ hasText: "first NaN or Inf" }).waitFor();
    await editor.command("workbench.action.debug.start");
    await panel.shows(/^Stopped +.*NaN.*sqrt/im, /^Findings/m);
    await editor.cursorIsAt(NAN, "loss.backward(retain");
    // VS Code may yet move the cursor to the stopped line once more, as the stack arrives.
    await until(async () => {
      await panel.choose("Go to Source", "Stopped");
      await editor.cursorIsAt(NAN, "hidden.sqrt()", 5000);
    });
  });

  test("the first warning stops before backward, with its finding in view", async () => {
    await editor.prepare(SILENT);
    await removeLineBreakpoints();
    await editor.palette("Break on First Warning");
    await listed.filter({ hasText: "first warning" }).waitFor();
    await editor.command("workbench.action.debug.start");
    await panel.shows(/^Stopped +at /m, /^Findings/m, /softmax/);
    await editor.cursorIsAt(SILENT, "loss.backward()");
  });
}
