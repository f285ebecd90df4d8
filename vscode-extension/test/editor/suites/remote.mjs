import assert from "node:assert/strict";
import { copyFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { startListening } from "../attach.mjs";
import { Picture } from "../picture.mjs";
import { killTree } from "../processes.mjs";

/** Attaches to a copy of the example that lies elsewhere, and whose socket cannot be reached. */
export function remote(editor) {
  const { panel } = editor;
  let program;

  before(async () => {
    const remoteRoot = join(editor.root, "elsewhere");
    mkdirSync(remoteRoot);
    copyFileSync(join(editor.workspace, "train.py"), join(remoteRoot, "train.py"));
    const started = await startListening(editor, join(remoteRoot, "train.py"), {
      cwd: remoteRoot,
      // This path leads elsewhere for each process, as a path on another host would.
      env: { ...process.env, TMPDIR: "/proc/self/cwd" },
    });
    program = started.program;
    await editor.prepare("train.py");
    await editor.startDebugging({
      ...started.configuration,
      pathMappings: [{ localRoot: editor.workspace, remoteRoot: "." }],
    });
    await editor.stopped();
  });

  after(() => program && killTree(program.pid));

  test("the panel and hovers work through the evaluate transport", async () => {
    await panel.shows(/logits +f32\[16, 5\] .*σ/);
    await editor.statusShows(/transport: evaluate/);
    await editor.hover("train.py", "log‸its =", /f32\[16, 5\]/);
  });

  test("source links follow pathMappings", async () => {
    await panel.choose("Go to Source", "Modules", "model");
    await editor.cursorIsAt("train.py", "def forward");
  });

  test("a picture far larger than the debugger's limit on a result arrives whole", async (t) => {
    t.after(() => editor.command("workbench.action.closeAllGroups"));
    const expression = "torch.eye(900).fill_diagonal_(torch.nan)";
    await editor.command("torchloupe.viewTensor", expression);
    const picture = await Picture.find(editor, expression);
    await picture.shows(/900 NaN/);
    await picture.paints([255, 0, 255]);
  });

  test("a program that dies mid-request leaves nothing waiting", async () => {
    process.kill(program.pid, "SIGSTOP");
    const asked = editor.command("torchloupe.showAllHooks");
    await panel.pane.locator(".monaco-progress-container.active").waitFor({ state: "attached" });
    process.kill(program.pid, "SIGKILL");
    await asked;
    await editor.notified(/program (has ended|moved on)|did not carry/);
    await panel.shows(/Start debugging/);
    assert.deepEqual(await panel.rows(), []);
  });
}
