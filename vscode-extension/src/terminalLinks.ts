import * as vscode from "vscode";
import type { Focus } from "./debug/focus";
import { findIds } from "./ids";

interface IdLink extends vscode.TerminalLink {
  text: string;
}

/** Makes the ids in a terminal links, while a torch program is stopped. */
export function linkTerminalIds(focus: Focus): vscode.Disposable {
  return vscode.window.registerTerminalLinkProvider({
    provideTerminalLinks: ({ line }): IdLink[] =>
      (focus.stop ? findIds(line) : []).map(({ start, text }) => ({
        startIndex: start,
        length: text.length,
        tooltip: "Resolve id",
        text,
      })),
    handleTerminalLink: ({ text }: IdLink) =>
      vscode.commands.executeCommand<void>("torchloupe.resolveId", text),
  });
}
