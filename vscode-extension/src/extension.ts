import { readFileSync } from "node:fs";
import type * as vscode from "vscode";
import { registerCommands } from "./commands/commands";
import { Debuggees } from "./debug/debuggees";
import { Focus } from "./debug/focus";
import { yieldDebugHover } from "./language/debugHover";
import { LanguageServer } from "./language/languageServer";
import { Panel } from "./panel/panel";
import { linkTerminalIds } from "./terminalLinks";

let server: LanguageServer | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const { version } = context.extension.packageJSON as { version: string };
  const bootstrap = readFileSync(context.asAbsolutePath("bundled/bootstrap.txt"), "utf8").trim();
  const debuggees = new Debuggees(bootstrap);
  const focus = new Focus(debuggees);
  const panel = new Panel(focus, context.workspaceState);
  server = new LanguageServer(context.asAbsolutePath("bundled/lsp"), focus, panel.onDidFill);
  context.subscriptions.push(
    debuggees,
    focus,
    panel,
    yieldDebugHover(focus, server),
    linkTerminalIds(focus),
    ...registerCommands({ version, debuggees, focus, panel, server }),
  );
  // A program may be stopped already.
  focus.follow();
}

export async function deactivate(): Promise<void> {
  await server?.dispose();
}
