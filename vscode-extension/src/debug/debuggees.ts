import { setTimeout as delay } from "node:timers/promises";
import type { DebugProtocol } from "@vscode/debugprotocol";
import * as vscode from "vscode";
import { log } from "../log";
import { withoutLinks } from "../plainText";
import { hasCode, messageOf } from "../protocol";
import type { Settings } from "../protocol";
import { Debuggee } from "./debuggee";
import type { SidecarSetup } from "./debuggee";
import { KERNEL_TYPES } from "./notebookCells";

const DEBUG_TYPES = ["debugpy", "python", ...KERNEL_TYPES];
const RESUMING = new Set(["continue", "next", "stepIn", "stepOut", "goto"]);
const WRITING = new Set(["setVariable", "setExpression"]);
const TIMEOUT_MS = 3000;
const NEW_SESSION = "";

export interface Activity {
  debuggee: Debuggee;
  /** `changed`: what was read from it is out of date. `stayed`: it refused to resume. */
  kind: "started" | "resumed" | "stayed" | "changed" | "ended";
  /** Set where only this thread resumed. */
  threadId?: number;
}

/** Watches DAP traffic, and keeps a `Debuggee` for each Python debug session. */
export class Debuggees implements vscode.Disposable {
  private readonly activity = new vscode.EventEmitter<Activity>();
  readonly onActivity = this.activity.event;
  private readonly stopped = new vscode.EventEmitter<Debuggee>();
  /** Fires for any process, selected or not. */
  readonly onDidStop = this.stopped.event;

  private readonly bySession = new Map<string, Debuggee>();
  private readonly untracked = new WeakSet<Debuggee>();
  private readonly nextRun = new Map<string, Partial<Settings>>();
  private readonly subscriptions: vscode.Disposable[];

  constructor(private readonly sidecar: SidecarSetup) {
    const factory = { createDebugAdapterTracker: this.track.bind(this) };
    this.subscriptions = [
      ...DEBUG_TYPES.map((type) => vscode.debug.registerDebugAdapterTrackerFactory(type, factory)),
      vscode.debug.onDidTerminateDebugSession((session) => {
        // A restart reuses the session's id, so a tracked run is ended only by its own tracker.
        const debuggee = this.bySession.get(session.id);
        if (debuggee && this.untracked.has(debuggee)) this.end(debuggee);
      }),
      vscode.workspace.onDidChangeConfiguration((event) => {
        if (event.affectsConfiguration("torchloupe")) void this.configure();
      }),
    ];
  }

  get all(): Debuggee[] {
    return [...this.bySession.values()];
  }

  /** Hands the current settings to every program. One that cannot answer now is not waited for. */
  async configure(): Promise<void> {
    const all = Promise.all(this.all.map((debuggee) => this.configureOne(debuggee)));
    await Promise.race([all, delay(TIMEOUT_MS)]);
  }

  find(session: vscode.DebugSession | undefined): Debuggee | undefined {
    return session && this.bySession.get(session.id);
  }

  /** Like `find`, but also takes on a session that began before the extension was active. */
  adopt(session: vscode.DebugSession): Debuggee | undefined {
    if (this.find(session) || !isDebugged(session)) return this.find(session);
    const debuggee = new Debuggee(session, this.sidecar);
    this.bySession.set(session.id, debuggee);
    this.untracked.add(debuggee);
    return debuggee;
  }

  /** Restarts a session with settings that hold for that one run, and for its children. */
  async restart(session: vscode.DebugSession, overrides: Partial<Settings>): Promise<void> {
    this.nextRun.set(session.id, overrides);
    const context = { sessionId: session.id };
    await vscode.commands.executeCommand("workbench.action.debug.restart", undefined, context);
  }

  /** Starts debugging as F5 does, with settings for that one run. */
  async start(overrides: Partial<Settings>): Promise<void> {
    this.nextRun.set(NEW_SESSION, overrides);
    try {
      await vscode.commands.executeCommand("workbench.action.debug.start");
    } finally {
      this.nextRun.delete(NEW_SESSION);
    }
  }

  dispose(): void {
    for (const subscription of this.subscriptions) subscription.dispose();
    for (const debuggee of this.bySession.values()) debuggee.end();
  }

  private track(session: vscode.DebugSession): vscode.DebugAdapterTracker | undefined {
    if (!isDebugged(session)) return undefined;
    const inherited = this.find(session.parentSession)?.overrides;
    const overrides =
      this.nextRun.get(session.id) ??
      (inherited && { ...inherited, isChild: true }) ??
      this.nextRun.get(NEW_SESSION);
    this.nextRun.delete(session.id);
    const debuggee = new Debuggee(session, this.sidecar, overrides);
    this.bySession.set(session.id, debuggee);
    this.report(debuggee, "started");

    const writes = new Set<number>();
    return {
      onWillReceiveMessage: (request: DebugProtocol.Request) => {
        if (request.type !== "request") return;
        debuggee.variables.onRequest(request);
        debuggee.cells.onRequest(request);
        if (RESUMING.has(request.command)) this.report(debuggee, "resumed");
        else if (mayWrite(request)) writes.add(request.seq);
      },
      onDidSendMessage: (message: DebugProtocol.ProtocolMessage) => {
        if (message.type === "event") this.onEvent(debuggee, message as DebugProtocol.Event);
        if (message.type !== "response") return;
        debuggee.variables.onResponse(message as DebugProtocol.Response);
        debuggee.cells.onResponse(message as DebugProtocol.Response);
        const { request_seq, command, success } = message as DebugProtocol.Response;
        if (writes.delete(request_seq)) this.report(debuggee, "changed");
        else if (RESUMING.has(command) && !success) this.report(debuggee, "stayed");
      },
      onWillStopSession: () => this.end(debuggee),
      onExit: () => this.end(debuggee),
    };
  }

  private onEvent(debuggee: Debuggee, event: DebugProtocol.Event): void {
    if (event.event === "initialized") {
      debuggee.load().catch((error: unknown) => log.warn(`Not loaded: ${messageOf(error)}`));
    } else if (event.event === "stopped") {
      const { threadId, reason } = (event as DebugProtocol.StoppedEvent).body;
      debuggee.stoppedThread = threadId;
      debuggee.stopReason = reason;
      this.stopped.fire(debuggee);
    } else if (event.event === "continued") {
      const { threadId, allThreadsContinued } = (event as DebugProtocol.ContinuedEvent).body;
      this.report(debuggee, "resumed", allThreadsContinued === false ? threadId : undefined);
    } else if (event.event === "terminated") {
      this.end(debuggee);
    }
  }

  private async configureOne(debuggee: Debuggee): Promise<void> {
    try {
      await debuggee.configure();
      this.report(debuggee, "changed");
    } catch (error) {
      const text = `Torchloupe's settings were not applied: ${messageOf(error)}`;
      log.warn(text);
      if (hasCode(error, "protocol")) void vscode.window.showWarningMessage(withoutLinks(text));
    }
  }

  private end(debuggee: Debuggee): void {
    if (debuggee.hasEnded) return;
    debuggee.end();
    if (this.find(debuggee.session) === debuggee) this.bySession.delete(debuggee.session.id);
    this.report(debuggee, "ended");
  }

  private report(debuggee: Debuggee, kind: Activity["kind"], threadId?: number): void {
    debuggee.epoch++;
    if (kind === "resumed") debuggee.stoppedThread = undefined;
    this.activity.fire({ debuggee, kind, threadId });
  }
}

function isDebugged(session: vscode.DebugSession): boolean {
  return DEBUG_TYPES.includes(session.type) && !session.configuration.noDebug;
}

function mayWrite(request: DebugProtocol.Request): boolean {
  if (request.command !== "evaluate") return WRITING.has(request.command);
  // Torchloupe's own evaluations have no frame.
  const { context, frameId } = (request as DebugProtocol.EvaluateRequest).arguments;
  return context === "repl" && frameId !== undefined;
}
