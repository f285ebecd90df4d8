import { randomUUID } from "node:crypto";
import * as vscode from "vscode";
import type { Focus } from "../debug/focus";
import type { SavedSubject } from "../debug/savedSubject";
import { openSource } from "../debug/openSource";
import type { Debuggee } from "../debug/debuggee";
import { withoutLinks } from "../plainText";
import { isOutdated, messageOf } from "../protocol";
import type { Params } from "../protocol";
import { PAGE_METHODS } from "./messages";
import type { FromPage, PageMethod, ToPage } from "./messages";

const TITLES = { viewer: "", graph: "Lineage of ", layers: "Layers of " };
export type PictureKind = keyof typeof TITLES;

const GONE = "This object has no name by which to find it at another stop.";

/** One webview. It relays the page's requests to the current stop, and tells it of each new one. */
export class Picture implements vscode.Disposable {
  readonly onDidDispose: vscode.Event<void>;
  private readonly panel: vscode.WebviewPanel;
  /** The program that the page last asked, whose paths it holds. */
  private debuggee: Debuggee | undefined;
  private readonly closing = new vscode.CancellationTokenSource();

  constructor(
    readonly kind: PictureKind,
    private readonly name: string,
    public subject: SavedSubject,
    private readonly focus: Focus,
    pages: vscode.Uri,
    column: vscode.ViewColumn,
  ) {
    const title = TITLES[kind] + name;
    const options = { enableScripts: true, enableForms: false, localResourceRoots: [pages] };
    this.panel = vscode.window.createWebviewPanel(`torchloupe.${kind}`, title, column, options);
    this.onDidDispose = this.panel.onDidDispose;
    const subscriptions = vscode.Disposable.from(
      focus.onDidChange(() => this.announce()),
      this.panel.webview.onDidReceiveMessage((message: FromPage) =>
        this.receive(message).catch((error: unknown) =>
          vscode.window.showWarningMessage(withoutLinks(messageOf(error))),
        ),
      ),
    );
    this.onDidDispose(() => {
      this.closing.cancel();
      subscriptions.dispose();
    });
    this.panel.webview.html = page(this.panel.webview, pages, kind);
  }

  get column(): vscode.ViewColumn | undefined {
    return this.panel.viewColumn;
  }

  reveal(subject: SavedSubject): void {
    this.subject = subject;
    this.panel.reveal();
    this.announce();
  }

  dispose(): void {
    this.panel.dispose();
  }

  private announce(): void {
    const { stop } = this.focus;
    const reason = stop ? (this.subject.at(stop) ? undefined : GONE) : this.focus.reason;
    this.post({ type: "stop", name: this.name, reason });
  }

  /** A hidden page is unloaded, and says `ready` again when it comes back. */
  private post(message: ToPage): void {
    if (this.closing.token.isCancellationRequested || !this.panel.visible) return;
    void this.panel.webview.postMessage(message);
  }

  private async receive(message: FromPage): Promise<void> {
    if (message.type === "ready") this.announce();
    else if (message.type === "export") await exportSvg(message.svg);
    else if (message.type === "source") {
      if (this.debuggee) await openSource(this.debuggee, message.source, vscode.ViewColumn.One);
    } else if (PAGE_METHODS.includes(message.method)) {
      const outcome = await this.relay(message.method, message.params);
      this.post({ type: "reply", id: message.id, ...outcome });
    }
  }

  private async relay(method: PageMethod, own: object): Promise<object> {
    const { stop } = this.focus;
    const subject = stop && this.subject.at(stop);
    if (!subject) return {};
    this.debuggee = stop.debuggee;
    const { target, handle } = subject;
    const params = { ...own, target, handle, frame: stop.frame } as Params<PageMethod>;
    try {
      const result = await stop.request(method, params, this.closing.token);
      if (!result || !("values" in result) || Array.isArray(result)) return { result };
      // VS Code sends a plain Uint8Array as bytes, but Node's Buffer as a list in JSON.
      return { result: { ...result, values: new Uint8Array(result.values) } };
    } catch (error) {
      return isOutdated(error) && stop.signal.aborted ? {} : { error: messageOf(error) };
    }
  }
}

/** The page holds no text of the program's: that arrives in messages, and is set as text. */
function page(webview: vscode.Webview, pages: vscode.Uri, kind: PictureKind): string {
  const address = (file: string) => webview.asWebviewUri(vscode.Uri.joinPath(pages, file));
  const nonce = randomUUID();
  const policy = `default-src 'none'; style-src 'nonce-${nonce}'; script-src 'nonce-${nonce}'`;
  return `<!doctype html>
<html lang="en">
  <head>
    <meta charset="utf-8">
    <meta http-equiv="Content-Security-Policy" content="${policy}">
    <link rel="stylesheet" nonce="${nonce}" href="${address("style.css").toString()}">
  </head>
  <body><script nonce="${nonce}" src="${address(`${kind}.js`).toString()}"></script></body>
</html>`;
}

async function exportSvg(svg: string): Promise<void> {
  const folder = vscode.workspace.workspaceFolders?.[0]?.uri;
  const file = await vscode.window.showSaveDialog({
    title: "Export as SVG",
    defaultUri: folder && vscode.Uri.joinPath(folder, "lineage.svg"),
    filters: { SVG: ["svg"] },
  });
  if (file) await vscode.workspace.fs.writeFile(file, Buffer.from(svg));
}
