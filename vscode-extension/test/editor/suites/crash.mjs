import assert from "node:assert/strict";
import { before, test } from "node:test";
import { debugToCrash } from "../explanation.mjs";
import { until } from "../until.mjs";

const FILE = "crash.py";

/** A program that crashes, is fixed by the Quick Fix, and then runs to its end. */
export function crash(editor) {
  const { panel, page } = editor;
  const tab = page.locator(".pane-header", { hasText: "Why It Crashed" });
  const diagnostics = () =>
    editor.host((vscode) =>
      vscode.languages.getDiagnostics().flatMap(([uri, all]) =>
        all.map(({ code, range, relatedInformation }) => ({
          code,
          text: vscode.workspace.textDocuments.find((d) => d.uri.path === uri.path).getText(range),
          related: relatedInformation.map(({ location }) => location.range.start.line),
        })),
      ),
    );
  let explanation;

  before(async () => (explanation = await debugToCrash(editor, FILE)));

  test("the explanation opens by itself, and the focus stays in the code", async () => {
    assert.match(await explanation.locator("h1").innerText(), /model\.head.*size-mismatch/s);
    assert.match(await explanation.locator(".fix").innerText(), /2704/);
    assert.match(await explanation.locator("ul").innerText(), /model\.features\[3\]/);
    assert.equal(await explanation.locator("mark").first().innerText(), "self.head(x)");
    await editor.cursorIsAt(FILE, "self.head(x)");
  });

  test("a place in the panel leads to its line", async () => {
    await panel.expand("Findings", /^model\.head/);
    // Rows may still be arriving, and move under the pointer.
    await until(async () => {
      await (await panel.find("Findings", /^built for/)).element.click();
      await editor.cursorIsAt(FILE, "nn.Linear", 5000);
    });
  });

  test("the diagnostic is on the span at fault, and outlives the session", async () => {
    await editor.stopDebugging();
    await until(async () => {
      const [{ code, text, related }, ...others] = await diagnostics();
      assert.deepEqual([code, text, others], ["size-mismatch", "nn.Linear(16 * 5 * 5, 10)", []]);
      for (const mark of ["self.head(x)", "flatten(1)"])
        assert.ok(related.includes(editor.locate(FILE, mark).line), mark);
    });
  });

  test("a link leads to the Quick Fix, after which the program passes", async () => {
    await editor.moveCursor(FILE, "import torch");
    await explanation.locator(".place", { hasText: "nn.Linear(16" }).locator("a").click();
    await editor.cursorIsAt(FILE, "nn.Linear");
    await editor.command("editor.action.quickFix");
    await page.locator(".action-widget .monaco-list-row", { hasText: "in_features" }).waitFor();
    await page.keyboard.press("Enter");
    await editor.sourceShows(/nn\.Linear\(2704, 10\)/);
    await until(async () => assert.deepEqual(await diagnostics(), []));
    await page.keyboard.press("F5");
    await tab.waitFor({ state: "detached" });
    await editor.terminalShows(/logits: torch\.Size\(\[4, 10\]\)/);
  });
}
