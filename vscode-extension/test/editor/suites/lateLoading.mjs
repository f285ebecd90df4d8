import { test } from "node:test";
import { vsix } from "../../../scripts/paths.mjs";
import { launchEditor } from "../launch.mjs";
import { findTools } from "../tools.mjs";

export function lateLoading(shared) {
  test("installed while a program is stopped, it works at that stop and the next", async (t) => {
    await shared.stopDebugging();
    const viewport = { width: 1200, height: 1000 };
    const editor = await launchEditor(findTools(), { viewport, install: false });
    t.after(() => editor.close());
    await editor.debug("train.py");
    await editor.host(async (vscode, path) => {
      const file = vscode.Uri.file(path);
      await vscode.commands.executeCommand("workbench.extensions.installExtension", file);
    }, vsix);
    await editor.panel.shows(/train\.py:\d+ · main/);
    const { line } = editor.locate("train.py", "optimizer.step()");
    await editor.step();
    await editor.panel.shows(new RegExp(`train.py:${line + 1} `));
  });
}
