// Debugs the second of two cells through driver/kernel.py, with what Jupyter would give it.

import * as fs from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

export async function debugNotebook(editor) {
  const cells = await editor.host((vscode) =>
    vscode.window.activeNotebookEditor.notebook.getCells().map(({ document }) => {
      const code = document.getText();
      return { uri: document.uri.toString(), code, shift: code.split("\n").findIndex(Boolean) };
    }),
  );
  await editor.startDebugging({ type: "Python Kernel Debug Adapter", request: "attach", cells });
}

export async function debugSections(editor, path) {
  const uri = pathToFileURL(path).href;
  const [head, first, second] = fs.readFileSync(path, "utf8").split(/^(?=# %%)/m);
  const starts = [head, head + first].map((text) => text.split("\n").length - 1);
  const cells = [
    { uri, code: first, shift: starts[0] },
    { uri, code: `breakpoint()\n${second}`, shift: starts[1] - 1 },
  ];
  const window = join(editor.root, "window.stand-in");
  const origins = cells.map(({ code }, index) => ({
    interactive: { uristring: uri, lineIndex: starts[index] },
    generatedCode: { code },
  }));
  fs.writeFileSync(window, JSON.stringify(origins));
  await editor.host(
    async (vscode, path) =>
      void (await vscode.workspace.openNotebookDocument(vscode.Uri.file(path))),
    window,
  );
  const type = "Python Interactive Window Debug Adapter";
  await editor.startDebugging({ type, request: "attach", cells });
}
