import assert from "node:assert/strict";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { startListening } from "../attach.mjs";
import { explanation } from "../explanation.mjs";
import { Picture } from "../picture.mjs";
import { until } from "../until.mjs";

const FILE = "meant.py";

/** The first five minutes, in a window of 1440 × 900 in which nothing was resized. */
export function defaultLayout(editor) {
  const { panel, page } = editor;
  const answerDialog = (label) =>
    page.locator(".monaco-dialog-box").getByRole("button", { name: label, exact: true }).click();

  let attached;

  before(async () => {
    attached = await startListening(editor, join(editor.workspace, "plain.py"));
    await editor.prepare("plain.py");
    await editor.startDebugging(attached.configuration);
    await editor.stopped();
  });

  after(async () => {
    attached?.program.kill();
    await editor.command("workbench.action.closeAllGroups");
  });

  test("the example leaves the user's program alone, unless they agree", async () => {
    const sessionId = () => editor.host((vscode) => vscode.debug.activeDebugSession.id);
    const own = await sessionId();
    const asked = editor.command("torchloupe.debugExample", "silent");
    await answerDialog("Cancel");
    await asked;
    assert.equal(await sessionId(), own);
  });

  test("the walkthrough leads to a finding, in full, beside 15 rows and all the rest", async () => {
    const step = page.locator(".getting-started-step", { hasText: "does not learn" });
    const button = step.getByText("Debug the Example");
    await until(async () => {
      // The first time, VS Code shows its own walkthrough instead.
      await editor.command("workbench.action.openWalkthrough", "torchloupe.torchloupe#start");
      // The middle of a step that is open is its button.
      await step.locator(".step-title").click({ timeout: 3000 });
      await button.click({ trial: true, timeout: 3000 });
    });
    await button.dblclick();
    await answerDialog("Stop");
    const finding = await explanation(editor, /Softmax/);
    // The double click asked once, and started one session.
    assert.equal(await page.locator(".monaco-dialog-box, .debug-call-stack .session").count(), 0);
    assert.ok((await panel.pane.locator(".monaco-list").boundingBox()).height >= 15 * 22);
    for (const part of [".debug-variables", ".debug-top-stack-frame-line", ".xterm"])
      await page.locator(part).filter({ visible: true }).first().waitFor();
    assert.equal(await page.locator(".part.auxiliarybar :focus").count(), 0);
    assert.match(await finding.locator("pre").first().innerText(), /model = nn\.Sequential/);
    await finding.locator(".place a").first().click();
    await until(async () => {
      const line = await editor.host(({ window: { activeTextEditor: active } }) =>
        active?.document.lineAt(active.selection.active).text.trim(),
      );
      assert.match(line, /^model = /);
    });
  });

  test("the program that was attached to until then runs to its end", async () => {
    await until(() => assert.deepEqual(attached.printed, ["torch imported: False"]));
  });

  test("Calls opens on the latest call, and a failed question leaves no row", async () => {
    await editor.debug(FILE);
    await panel.shows(/meant\.py:\d+ · main/);
    await editor.command("torchloupe.showHooks", "modle");
    await editor.notified(/no variable modle/);
    await editor.command("torchloupe.showCalls", "model.head");
    await panel.shows(
      /Calls of model\.head\n +call 3 .*\n +args.*\n +output.*\n +call 2 .*\n +call 1/,
    );
    await panel.lacks(/modle/);
    await editor.command("notifications.clearAll");
  });

  test("Resolve id takes the expression that it advises, and Watch has the menu", async () => {
    await editor.palette("Resolve id");
    await editor.answerPrompt("Resolve id", "id(model.head)");
    await panel.takeAnswer(/→ model\.head/);
    await editor.command("workbench.debug.viewlet.action.addWatchExpression");
    await page.locator(".debug-watch input").fill("model.body");
    await page.keyboard.press("Enter");
    const watched = page.locator(".debug-watch .name", { hasText: "model.body" });
    await editor.choose("Show Calls", () => watched.click({ button: "right" }));
    await panel.takeAnswer(/^Calls of model\.body/);
    await editor.command("workbench.debug.viewlet.action.removeAllWatchExpressions");
  });

  test("a pattern says how many modules it matches", async (t) => {
    for (const pattern of ["*.haed", "Linear"]) {
      t.after(() => editor.command("torchloupe.removeBreakpoint", `backward of ${pattern}`));
      await editor.palette("Break on Module");
      await editor.answerPrompt("Break on Module", pattern);
      await editor.quickRow("In its backward").click();
    }
    const wrong = editor.modelBreakpoints.filter({ hasText: /haed.*matches no module/ });
    await wrong.locator(".codicon-debug-breakpoint-data-unverified").waitFor();
    await editor.modelBreakpoints.filter({ hasText: /Linear.*3 modules/ }).waitFor();
    await editor.notified(/No module matches "\*\.haed"/);
    await editor.command("notifications.clearAll");
  });

  test("the graph numbers uses within a step, spares its titles, and leads to places", async () => {
    await editor.command("torchloupe.showGraph", "loss");
    const graph = await Picture.find(editor, "Lineage of loss");
    await graph.shows(/act #1[^]*act #2/);
    await graph.box("body").click();
    await graph.box("[1]").click();
    await graph.shows(/Tanh/);
    assert.deepEqual(await graph.titlesCrossed(), []);
    await graph.box("mul").click({ modifiers: ["ControlOrMeta"] });
    await editor.cursorIsAt(FILE, "def forward");
    await graph.box("head").focus();
    await graph.frame.getByRole("button", { name: /^built / }).click();
    await editor.cursorIsAt(FILE, "self.head = ");
    await editor.command("workbench.action.closeEditorsInOtherGroups");
  });

  test("an answer shows only where it applies, and no name hides a shape", async () => {
    await editor.command("torchloupe.showHooks", "loss");
    await panel.shows(/^Hooks on loss/m);
    await editor.continueTo(FILE, "return self.head");
    await panel.shows(/feed_forward_hidden_states_before_the_head +f32\[3, 4\]/, /many\[1\] +f32/);
    await panel.lacks(/Hooks on loss|no variable/);
    assert.deepEqual(await panel.shapesCutOff(), []);
  });

  test("the end of a path stands for the path, selected or typed", async () => {
    await page.mouse.dblclick(...(await editor.pointAt(FILE, "return self.he‸ad(")));
    const selected = page.locator(".editor-instance .selected-text").first();
    const point = await until(async () => (await selected.boundingBox()) ?? assert.fail("redrawn"));
    await editor.choose("Show Hooks on This Module", () =>
      page.mouse.click(point.x + 9, point.y + 9, { button: "right" }),
    );
    await panel.takeAnswer(/^Hooks on self\.head/);
    await editor.palette("Show Hooks on This Module");
    await editor.quickInput.fill("body");
    await page.keyboard.press("Enter");
    await panel.takeAnswer(/^Hooks on self\.body\n/);
  });

  test("a click on a paused thread shows its top frame", async () => {
    await page.locator(".debug-call-stack .thread", { hasText: "prefetch" }).click();
    await panel.shows(/· prefetch/, /batch +f32\[7\]/);
  });
}
