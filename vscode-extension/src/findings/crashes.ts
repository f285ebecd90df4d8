import * as vscode from "vscode";
import type { Debuggee } from "../debug/debuggee";
import type { Debuggees } from "../debug/debuggees";
import type { Focus } from "../debug/focus";
import type { Stop } from "../debug/stop";
import { log } from "../log";
import { isOutdated, messageOf } from "../protocol";
import { locateFinding, locateRows } from "./locatedFindings";
import type { LocatedFinding, LocatedRows } from "./locatedFindings";

export interface Crash extends LocatedRows {
  findings: LocatedFinding[];
}

/**
 * The explanation of the latest exception. People end the session and then fix the code, so it
 * lasts until its program stops elsewhere or a new session starts.
 */
export class Crashes implements vscode.Disposable {
  private readonly changed = new vscode.EventEmitter<void>();
  readonly onDidChange = this.changed.event;
  latest: Crash | undefined;

  private readonly unexplained = new WeakSet<Debuggee>();
  private readonly subscriptions: vscode.Disposable[];

  constructor(debuggees: Debuggees, focus: Focus) {
    this.subscriptions = [
      debuggees.onDidStop((debuggee) => {
        if (debuggee.stopReason === "exception") return void this.unexplained.add(debuggee);
        this.unexplained.delete(debuggee);
        if (debuggee === this.latest?.debuggee) this.set(undefined);
      }),
      debuggees.onActivity(({ debuggee, kind }) => {
        if (kind === "started" && !debuggee.session.parentSession) this.set(undefined);
      }),
      focus.onDidChange(() => focus.stop && void this.explain(focus.stop)),
    ];
  }

  dispose(): void {
    for (const subscription of this.subscriptions) subscription.dispose();
  }

  private async explain(stop: Stop): Promise<void> {
    const { debuggee } = stop;
    if (!this.unexplained.has(debuggee) || stop.threadId !== debuggee.stoppedThread) return;
    try {
      const { rows, diagnostics } = await stop.request("crash", { frame: stop.frame });
      const findings = await Promise.all(diagnostics.map((each) => locateFinding(debuggee, each)));
      const located = await locateRows(debuggee, rows);
      if (stop.signal.aborted) return;
      this.unexplained.delete(debuggee);
      if (rows.length > 0) this.set({ ...located, findings });
      else if (debuggee === this.latest?.debuggee) this.set(undefined);
    } catch (error) {
      if (!isOutdated(error)) log.warn(`The exception was not explained: ${messageOf(error)}`);
    }
  }

  private set(crash: Crash | undefined): void {
    if (crash === this.latest) return;
    this.latest = crash;
    this.changed.fire();
  }
}
