import * as vscode from "vscode";
import type { Debuggee } from "../debug/debuggee";
import type { Debuggees } from "../debug/debuggees";
import { showPlace } from "../debug/openSource";
import type { Stop } from "../debug/stop";
import { log } from "../log";
import type { Panel } from "../panel/panel";
import { escapeHtml, withoutLinks } from "../plainText";
import { isOutdated, messageOf } from "../protocol";
import type { Handle, Source } from "../protocol";
import type { Crashes } from "./crashes";
import { findingHtml } from "./findingHtml";
import type { Places } from "./findingHtml";
import { locateRows } from "./locatedFindings";
import type { LocatedRows } from "./locatedFindings";

const VIEW = "torchloupe.finding";
const FOLLOW = "_torchloupe.followLink";

/** One finding in full, below the rows: the selected one, else the crash, else the gravest. */
export class FindingView implements vscode.WebviewViewProvider, vscode.Disposable {
  private view: vscode.WebviewView | undefined;
  private shown: LocatedRows | undefined;
  private selectedAt: Stop | undefined;
  private readonly subscriptions: vscode.Disposable[];

  constructor(
    debuggees: Debuggees,
    panel: Panel,
    private readonly crashes: Crashes,
    private readonly assets: vscode.Uri,
  ) {
    this.subscriptions = [
      vscode.window.registerWebviewViewProvider(VIEW, this),
      vscode.commands.registerCommand(FOLLOW, this.follow.bind(this)),
      crashes.onDidChange(() => void this.show(crashes.latest, true)),
      panel.onDidSelectFinding(({ stop, row }) => void this.load(stop, row.handle)),
      panel.onDidFill((stop) => this.isCrashed(stop.debuggee) || void this.load(stop)),
      debuggees.onActivity(({ debuggee, kind }) => {
        if (kind === "ended" && debuggee === this.shown?.debuggee) void this.show(crashes.latest);
      }),
    ];
  }

  resolveWebviewView(view: vscode.WebviewView): void {
    this.view = view;
    view.webview.options = { enableCommandUris: [FOLLOW], localResourceRoots: [this.assets] };
    view.onDidDispose(() => this.view === view && (this.view = undefined));
    this.draw();
  }

  dispose(): void {
    for (const subscription of this.subscriptions) subscription.dispose();
  }

  private isCrashed(debuggee: Debuggee): boolean {
    return this.crashes.latest?.debuggee === debuggee;
  }

  /** Without a handle, the kind that is shown stays for as long as it is found. */
  private async load(stop: Stop, handle?: Handle): Promise<void> {
    const isSelected = handle !== undefined;
    if (isSelected) this.selectedAt = stop;
    try {
      const code = this.shown?.rows[0]?.data.code;
      const found = await stop.request("finding", { frame: stop.frame, handle, code });
      const located = found ? await locateRows(stop.debuggee, [found]) : this.crashes.latest;
      const isOvertaken = this.selectedAt === stop || this.isCrashed(stop.debuggee);
      if (!stop.signal.aborted && (isSelected || !isOvertaken))
        await this.show(located, isSelected);
    } catch (error) {
      if (!isOutdated(error)) log.warn(`The finding was not read: ${messageOf(error)}`);
    }
  }

  private async show(located: LocatedRows | undefined, reveal = false): Promise<void> {
    this.shown = located;
    this.draw();
    await vscode.commands.executeCommand("setContext", "torchloupe.hasFinding", !!located);
    if (!located || !reveal) return;
    await vscode.commands.executeCommand(`${VIEW}.focus`, { preserveFocus: true });
  }

  private draw(): void {
    const { view, shown } = this;
    if (!view || !shown) return;
    const { webview } = view;
    const style = webview.asWebviewUri(vscode.Uri.joinPath(this.assets, "finding.css"));
    view.title = shown === this.crashes.latest ? "Why It Crashed" : "Finding";
    webview.html = `<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">
      <meta http-equiv="Content-Security-Policy"
        content="default-src 'none'; style-src ${webview.cspSource}">
      <link rel="stylesheet" href="${escapeHtml(style.toString())}">
      </head><body>${shown.rows.map((row) => findingHtml(row, placesOf(shown))).join("")}</body></html>`;
  }

  private async follow(source: Source): Promise<void> {
    const place = this.shown?.files.get(source.file);
    try {
      if (place) await showPlace(place.uri, source);
    } catch (error) {
      void vscode.window.showErrorMessage(withoutLinks(messageOf(error)));
    }
  }
}

function placesOf({ files }: LocatedRows): Places {
  return {
    href: ({ file, line }) =>
      `command:${FOLLOW}?${encodeURIComponent(JSON.stringify([{ file, line }]))}`,
    line: ({ file, line }) =>
      files
        .get(file)
        ?.text?.split(/\r\n|\r|\n/)
        .at(line - 1),
  };
}
