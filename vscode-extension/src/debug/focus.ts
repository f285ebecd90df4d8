import * as vscode from "vscode";
import { log } from "../log";
import { hasCode, messageOf } from "../protocol";
import type { Debuggee } from "./debuggee";
import type { Activity, Debuggees } from "./debuggees";
import { Stop } from "./stop";

const IDLE = "Start debugging a PyTorch program, and stop at a breakpoint.";
const RUNNING = "The program is running. Pause it, or wait for a breakpoint.";
const NO_FRAME = "This thread has no frame of yours. Select another in Call Stack.";
/** Reloads in a row for stale handles, past which something else is wrong. */
const MAX_RELOADS = 5;

interface Selection {
  debuggee: Debuggee;
  threadId: number;
  frameId: number;
}

/** Follows the frame selected in Call Stack, and holds its `Stop` if the program has torch. */
export class Focus implements vscode.Disposable {
  private readonly changed = new vscode.EventEmitter<void>();
  readonly onDidChange = this.changed.event;

  stop: Stop | undefined;
  /** Why there is no stop, for the user. */
  reason = IDLE;
  /** Whether a PyTorch program has stopped in this window, even one that is not supported. */
  hasTorch = false;

  private selection: Selection | undefined;
  private reloads = 0;
  /** Counts changes of the selection in Call Stack. */
  private turns = 0;
  private readonly subscriptions: vscode.Disposable[];

  constructor(private readonly debuggees: Debuggees) {
    this.subscriptions = [
      vscode.debug.onDidChangeActiveStackItem(() => this.follow()),
      vscode.debug.onDidChangeActiveDebugSession(() => this.selection ?? this.follow()),
      debuggees.onActivity((activity) => this.onActivity(activity)),
    ];
  }

  get isRunning(): boolean {
    return !this.stop && this.reason === RUNNING;
  }

  /** The program in view, stopped or not. */
  get debuggee(): Debuggee | undefined {
    return this.selection?.debuggee ?? this.debuggees.find(vscode.debug.activeDebugSession);
  }

  follow(): void {
    this.turns++;
    const item = vscode.debug.activeStackItem;
    if (item instanceof vscode.DebugStackFrame) {
      const debuggee = this.debuggees.adopt(item.session);
      this.reloads = 0;
      if (debuggee) void this.select({ debuggee, threadId: item.threadId, frameId: item.frameId });
      else this.release();
      return;
    }
    const debuggee = this.debuggees.find(item?.session ?? vscode.debug.activeDebugSession);
    if (debuggee?.stoppedThread !== undefined) {
      void this.selectTopFrame(debuggee, item?.threadId ?? debuggee.stoppedThread);
      return;
    }
    // A running child, such as a DataLoader worker, does not displace a stopped program.
    const session = item?.session ?? vscode.debug.activeDebugSession;
    const isOtherChild = session?.parentSession && session !== this.selection?.debuggee.session;
    if (!(this.selection && isOtherChild)) this.release();
  }

  dispose(): void {
    for (const subscription of this.subscriptions) subscription.dispose();
    this.stop?.end();
  }

  private onActivity({ debuggee, kind, threadId }: Activity): void {
    const { selection } = this;
    if (!selection) {
      if (kind === "stayed") this.follow();
      else this.release();
    } else if (selection.debuggee === debuggee) {
      if (kind === "changed") void this.select({ ...selection });
      else if (threadId === undefined || threadId === selection.threadId) this.release();
    }
  }

  /** A click on a paused thread or session selects no frame. */
  private async selectTopFrame(debuggee: Debuggee, threadId: number): Promise<void> {
    const { epoch } = debuggee;
    const turn = this.turns;
    const [top] = await debuggee.frames(threadId).catch(() => []);
    if (turn !== this.turns || epoch !== debuggee.epoch) return;
    if (top) return this.select({ debuggee, threadId, frameId: top.id });
    this.selection = undefined;
    this.show(undefined, NO_FRAME);
  }

  private async select(selection: Selection): Promise<void> {
    const { debuggee, threadId, frameId } = selection;
    this.selection = selection;
    this.stop?.end();
    try {
      await debuggee.connect();
      if (this.selection !== selection) return;
      this.hasTorch = true;
      this.show(new Stop(debuggee, threadId, frameId, this.onOutdated.bind(this)), RUNNING);
    } catch (error) {
      if (this.selection !== selection) return;
      this.hasTorch ||= hasCode(error, "unsupported");
      if (hasCode(error, "no-torch", "unsupported")) return this.show(undefined, messageOf(error));
      log.error(`Could not connect: ${messageOf(error)}`);
      // The debugger reports a failure as a whole traceback.
      const cause = messageOf(error).trim().split("\n").at(-1);
      const remedy = "The Torchloupe output has the details.";
      this.show(undefined, `Torchloupe could not reach this program (${cause}). ${remedy}`);
    }
  }

  private onOutdated(stop: Stop, code: "running" | "stale"): void {
    if (stop !== this.stop || !this.selection) return;
    if (code === "running") return this.release();
    stop.debuggee.epoch++;
    if (this.reloads++ < MAX_RELOADS) void this.select({ ...this.selection });
  }

  private release(): void {
    this.selection = undefined;
    this.show(undefined, this.debuggee ? RUNNING : IDLE);
  }

  private show(stop: Stop | undefined, reason: string): void {
    if (stop === this.stop && reason === this.reason) return;
    this.stop?.end();
    this.stop = stop;
    this.reason = reason;
    void vscode.commands.executeCommand("setContext", "torchloupe.stopped", stop !== undefined);
    this.changed.fire();
  }
}
