import { readFileSync } from "node:fs";
import * as vscode from "vscode";
import { Breakpoints } from "./breakpoints/breakpoints";
import { registerCommands } from "./commands/commands";
import { Debuggees } from "./debug/debuggees";
import { Focus } from "./debug/focus";
import { nameByRank } from "./debug/ranks";
import { Crashes } from "./findings/crashes";
import { FindingView } from "./findings/findingView";
import { yieldDebugHover } from "./language/debugHover";
import { LanguageServer } from "./language/languageServer";
import { Panel } from "./panel/panel";
import { Pictures } from "./pictures/pictures";
import { sidecarSettings } from "./settings";
import { linkTerminalIds } from "./terminalLinks";

let server: LanguageServer | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const bootstrap = readFileSync(context.asAbsolutePath("bundled/bootstrap.txt"), "utf8").trim();
  const breakpoints = new Breakpoints(context.workspaceState, () => debuggees.configure());
  const settings = () => ({ ...sidecarSettings(), breaks: breakpoints.armed });
  const debuggees: Debuggees = new Debuggees({ bootstrap, settings });
  const focus = new Focus(debuggees);
  const crashes = new Crashes(debuggees, focus);
  const panel = new Panel(focus, context.workspaceState);
  const pages = vscode.Uri.joinPath(context.extensionUri, "out", "pages");
  const pictures = new Pictures(focus, pages);
  server = new LanguageServer(
    context.asAbsolutePath("bundled/lsp"),
    focus,
    crashes,
    panel.onDidFill,
  );
  context.subscriptions.push(
    debuggees,
    focus,
    panel,
    pictures,
    crashes,
    new FindingView(debuggees, panel, crashes, pages),
    breakpoints,
    debuggees.onDidStop(() => panel.askAgain("ranks")),
    debuggees.onDidStop(nameByRank),
    breakpoints.follow(debuggees, focus),
    yieldDebugHover(focus, server),
    linkTerminalIds(focus),
    ...registerCommands({
      extension: context,
      debuggees,
      focus,
      panel,
      pictures,
      breakpoints,
      server,
    }),
  );
  // A program may be stopped already.
  focus.follow();
}

export async function deactivate(): Promise<void> {
  await server?.dispose();
}
