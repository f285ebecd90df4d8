import * as vscode from "vscode";
import {
  CloseAction,
  ErrorAction,
  LanguageClient,
  RevealOutputChannelOn,
  State,
} from "vscode-languageclient/node";
import type { LanguageClientOptions, RequestType } from "vscode-languageclient/node";
import type { Crashes } from "../findings/crashes";
import type { Debuggee } from "../debug/debuggee";
import type { Focus } from "../debug/focus";
import { locateFinding } from "../findings/locatedFindings";
import type { Stop } from "../debug/stop";
import { log } from "../log";
import { withoutLinks } from "../plainText";
import { isOutdated, messageOf } from "../protocol";
import type { Params } from "../protocol";
import { inlayHintsEnabled } from "../settings";
import { findInterpreter } from "./interpreter";
import { Ask, CurrentStop, StopChanged } from "./lspExtensions";
import type { Question, StopInfo } from "./lspExtensions";

const HOVER_COMMANDS = [
  "viewTensor",
  "showGraph",
  "showLineage",
  "showHooks",
  "showCalls",
  "whyNoGrad",
];
const MAX_RESTARTS = 5;

/** Runs the pygls server from the first stop of a torch program on, and answers its questions. */
export class LanguageServer {
  private client: LanguageClient | undefined;
  /** The run for which a start was last tried. A server that fails is tried again for the next. */
  private triedFor: Debuggee | undefined;
  private starting: Promise<void> | undefined;
  private restarts = 0;
  private filled: Stop | undefined;
  private readonly editedAt = new Map<string, number>();
  private readonly subscriptions: vscode.Disposable[];

  constructor(
    private readonly directory: string,
    private readonly focus: Focus,
    private readonly crashes: Crashes,
    onDidFill: vscode.Event<Stop>,
  ) {
    this.subscriptions = [
      focus.onDidChange(() => this.follow()),
      crashes.onDidChange(() => this.follow()),
      onDidFill((stop) => {
        this.filled = stop;
        this.notify();
      }),
      vscode.workspace.onDidChangeTextDocument(({ document, contentChanges }) => {
        if (contentChanges.length === 0 || document.languageId !== "python") return;
        this.editedAt.set(document.uri.toString(), Date.now());
      }),
      vscode.workspace.onDidChangeConfiguration((event) => {
        if (event.affectsConfiguration("torchloupe.interpreter")) void this.replace();
      }),
    ];
  }

  get isRunning(): boolean {
    return this.client?.state === State.Running;
  }

  /** Asks about a position. Gives undefined if the server is down or fails. */
  async askAt<T>(
    type: RequestType<object, T, void>,
    document: vscode.TextDocument,
    { line, character }: vscode.Position,
  ): Promise<T | undefined> {
    if (!this.isRunning) return undefined;
    const params = {
      textDocument: { uri: document.uri.toString() },
      position: { line, character },
    };
    try {
      return await this.client?.sendRequest(type, params);
    } catch (error) {
      log.warn(`The language server failed: ${messageOf(error)}`);
      return undefined;
    }
  }

  async dispose(): Promise<void> {
    for (const subscription of this.subscriptions) subscription.dispose();
    await this.shutDown();
  }

  private follow(): void {
    // A server that is down cannot take back its own diagnostics.
    this.client?.diagnostics?.clear();
    this.notify();
    const debuggee = this.focus.stop?.debuggee;
    if (!debuggee || debuggee === this.triedFor) return;
    this.triedFor = debuggee;
    this.restarts = 0;
    if (this.client && this.client.state !== State.Stopped) return;
    this.starting ??= this.start().finally(() => (this.starting = undefined));
  }

  private notify(): void {
    if (!this.isRunning) return;
    const filled = this.filled !== undefined && this.filled === this.focus.stop;
    this.client
      ?.sendNotification(StopChanged, { filled, crash: this.crashes.latest?.findings ?? [] })
      .catch((error: unknown) => log.debug(messageOf(error)));
  }

  private async start(): Promise<void> {
    try {
      // Isolated, so that no module of the workspace or the environment shadows a bundled one.
      const server = { command: await findInterpreter(), args: ["-I", "-S", this.directory] };
      const client = (this.client ??= this.createClient(server));
      await client.start();
    } catch (error) {
      this.giveUp(messageOf(error));
    }
  }

  private createClient(server: { command: string; args: string[] }): LanguageClient {
    const client = new LanguageClient("torchloupe", "Torchloupe", server, this.options());
    client.onRequest(CurrentStop, () => this.describeStop());
    client.onRequest(Ask, (question, token) => this.relay(question, token));
    // The event comes before the client has sent the server its documents.
    client.onDidChangeState(() => setImmediate(() => this.notify()));
    return client;
  }

  private options(): LanguageClientOptions {
    return {
      documentSelector: [{ language: "python" }],
      outputChannel: log,
      revealOutputChannelOn: RevealOutputChannelOn.Never,
      markdown: {
        isTrusted: { enabledCommands: HOVER_COMMANDS.map((name) => `torchloupe.${name}`) },
      },
      middleware: {
        provideHover: (document, position, token, next) =>
          this.focus.stop ? next(document, position, token) : null,
        provideCodeActions: (document, range, context, token, next) =>
          this.client?.diagnostics?.get(document.uri)?.length
            ? next(document, range, context, token)
            : [],
        provideInlayHints: (document, range, token, next) =>
          this.currentHints(() => next(document, range, token)),
      },
      errorHandler: {
        error: () => ({ action: ErrorAction.Continue, handled: true }),
        closed: () => {
          if (this.restarts++ < MAX_RESTARTS) return { action: CloseAction.Restart, handled: true };
          this.giveUp("Its language server keeps failing; the Torchloupe output says why.");
          return { action: CloseAction.DoNotRestart, handled: true };
        },
      },
    };
  }

  /** VS Code misses a refresh while it waits for hints, so ask again if the stop changed. */
  private async currentHints(
    ask: () => vscode.ProviderResult<vscode.InlayHint[]>,
  ): Promise<vscode.InlayHint[]> {
    const { stop } = this.focus;
    if (!stop || !inlayHintsEnabled()) return [];
    const hints = await ask();
    return stop === this.focus.stop ? (hints ?? []) : this.currentHints(ask);
  }

  private giveUp(reason: string): void {
    log.error(reason);
    const message = `Torchloupe shows no hovers or inlay hints, but its panel works. ${reason}`;
    void vscode.window.showWarningMessage(withoutLinks(message));
  }

  private async describeStop(): Promise<StopInfo | null> {
    const { stop } = this.focus;
    if (!stop) return null;
    const uri = (await stop.uri())?.toString() ?? null;
    const edited = (this.editedAt.get(uri ?? "") ?? 0) > stop.debuggee.startedAt;
    return { id: stop.id, uri, edited };
  }

  private async relay(question: Question, token: vscode.CancellationToken): Promise<unknown> {
    const { stop } = this.focus;
    if (stop?.id !== question.stop) return null;
    try {
      if (question.method === "diagnostics") {
        const findings = await stop.request("diagnostics", { frame: stop.frame }, token);
        return await Promise.all(findings.map((each) => locateFinding(stop.debuggee, each)));
      }
      const params = { ...question.params, frame: stop.frame } as Params<Question["method"]>;
      return await stop.request(question.method, params, token);
    } catch (error) {
      if (!isOutdated(error)) log.warn(`${question.method}: ${messageOf(error)}`);
      return null;
    }
  }

  private async replace(): Promise<void> {
    await this.shutDown();
    this.triedFor = undefined;
    this.follow();
  }

  private async shutDown(): Promise<void> {
    await this.starting;
    const { client } = this;
    this.client = undefined;
    await client?.dispose().catch((error: unknown) => log.debug(messageOf(error)));
  }
}
