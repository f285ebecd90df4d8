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
  const type = "Python Kernel Debug Adapter";
  await editor.startDebugging({ type, request: "attach", cells, requests: cells.map(dumpCell) });
}

export async function debugSections(editor, path, { byProtocol }) {
  const uri = pathToFileURL(path).href;
  const [head, first, second] = fs.readFileSync(path, "utf8").split(/^(?=# %%)/m);
  const starts = [head, head + first].map((text) => text.split("\n").length - 1);
  const cells = [
    { uri, code: first, shift: starts[0] },
    { uri, code: `breakpoint()\n${second}`, shift: starts[1] - 1 },
  ].map((cell, index) => (byProtocol ? cell : { ...cell, name: `<ipython-input-${index}-0>` }));
  const origins = cells.map(({ code, name }, index) => ({
    interactive: { uristring: uri, lineIndex: starts[index] },
    generatedCode: { code, runtimeFile: name },
  }));
  const window = join(fs.mkdtempSync(join(editor.root, "window-")), "cells.stand-in");
  fs.writeFileSync(window, JSON.stringify(origins));
  await editor.host(
    async (vscode, path) =>
      void (await vscode.workspace.openNotebookDocument(vscode.Uri.file(path))),
    window,
  );
  const type = byProtocol ? "Python Interactive Window Debug Adapter" : "debugpy";
  const requests = byProtocol ? cells.map(dumpCell) : [sourceMap(path, cells)];
  await editor.startDebugging({ type, request: "attach", cells, requests });
}

function dumpCell({ code }) {
  return ["dumpCell", { code }];
}

function sourceMap(path, cells) {
  const pydevdSourceMaps = cells.map(({ code, name, shift }, index) => ({
    // The second cell's own code follows the `breakpoint()`.
    runtimeLine: index + 1,
    runtimeSource: { path: name },
    line: shift + index + 1,
    endLine: shift + code.trimEnd().split("\n").length,
  }));
  return ["setPydevdSourceMap", { source: { path }, pydevdSourceMaps }];
}
