import type { DebugProtocol } from "@vscode/debugprotocol";
import * as vscode from "vscode";
import { Channel } from "../channel/channel";
import type { Transport } from "../channel/channel";
import { EvaluateTransport } from "../channel/evaluateTransport";
import { socketTransport } from "../channel/socketTransport";
import { log } from "../log";
import { expressions, hasCode, messageOf, RequestError } from "../protocol";
import type { Connected, Loaded, Settings } from "../protocol";
import { NotebookCells } from "./notebookCells";
import { isRelative, readMappings, toLocalPath } from "./pathMappings";
import { VariableScopes } from "./variableScopes";

const ENDED = "The program has ended.";

export interface SidecarSetup {
  bootstrap: string;
  settings(): Settings;
}

/** One run of one debugged process: loads its sidecar, and owns the one connection to it. */
export class Debuggee {
  readonly startedAt = Date.now();
  /** Counts resumes and changes of state. Handles from an earlier epoch are stale. */
  epoch = 0;
  /** The thread that last stopped, until the program resumes. */
  stoppedThread: number | undefined;
  /** Why it last stopped, in DAP's words. */
  stopReason: string | undefined;
  readonly variables = new VariableScopes();
  readonly cells: NotebookCells;

  private readonly ending = new AbortController();
  private loading: Promise<void> | undefined;
  private connecting: Promise<Channel> | undefined;
  private channel: Channel | undefined;
  private applied: Settings | undefined;
  private directory: Promise<string> | undefined;

  constructor(
    readonly session: vscode.DebugSession,
    private readonly sidecar: SidecarSetup,
    /** Settings for this run alone, which outrank the user's. */
    readonly overrides: Partial<Settings> = {},
  ) {
    this.cells = new NotebookCells(session);
  }

  get hasEnded(): boolean {
    return this.ending.signal.aborted;
  }

  /** Loads the sidecar, once. After a failure the next call tries again. */
  load(): Promise<void> {
    return (this.loading ??= this.sendSidecar().catch((error: unknown) => {
      if (!(error instanceof RequestError)) this.loading = undefined;
      throw error;
    }));
  }

  /** The open channel, or a new one. Rejects with the reason if there can be none yet. */
  async connect(): Promise<Channel> {
    if (this.channel?.isOpen) return this.channel;
    return (this.connecting ??= this.open().finally(() => (this.connecting = undefined)));
  }

  /** Sends only the settings that changed, so that a level the program chose itself stays. */
  async configure(): Promise<void> {
    try {
      await this.sendChanges(await this.connect());
    } catch (error) {
      if (!hasCode(error, "no-torch", "unsupported")) throw error;
      // There is no channel before torch is imported, and the first stop may be a model breakpoint.
      await this.sendSidecar();
    }
  }

  /** Where the editor finds a file of the program's machine. */
  async locate(file: string): Promise<vscode.Uri> {
    const cell = this.cells.locate(file);
    if (cell) return cell;
    const mappings = readMappings(this.session.configuration.pathMappings);
    if (mappings.some(isRelative)) this.directory ??= this.evaluate(expressions.workingDirectory);
    return vscode.Uri.file(toLocalPath(file, mappings, (await this.directory) ?? ""));
  }

  async frames(threadId: number): Promise<DebugProtocol.StackFrame[]> {
    type Trace = DebugProtocol.StackTraceResponse["body"];
    return (await this.dap<Trace>("stackTrace", { threadId })).stackFrames;
  }

  /** A DAP request that fails when the program ends, even if the adapter never answers. */
  dap<T>(command: string, args: object): Promise<T> {
    const { signal } = this.ending;
    return new Promise((resolve, reject) => {
      const abandon = () => reject(new RequestError("disconnected", ENDED));
      if (signal.aborted) return abandon();
      signal.addEventListener("abort", abandon);
      void Promise.resolve(this.session.customRequest(command, args) as Thenable<T>)
        .then(resolve, reject)
        .finally(() => signal.removeEventListener("abort", abandon));
    });
  }

  end(): void {
    this.ending.abort();
    this.channel?.close(ENDED);
  }

  private get settings(): Settings {
    return { ...this.sidecar.settings(), ...this.overrides };
  }

  private async sendSidecar(): Promise<void> {
    this.applied = this.settings;
    const answer = await this.evaluate(expressions.load(this.sidecar.bootstrap, this.applied));
    const loaded = JSON.parse(answer) as Loaded;
    if (loaded.state !== "loaded") throw new RequestError(loaded.state, loaded.message);
  }

  private async open(): Promise<Channel> {
    await this.load();
    const connected = JSON.parse(await this.evaluate(expressions.connect)) as Connected;
    if (connected.state !== "ready") throw new RequestError(connected.state, connected.message);
    const channel = (this.channel = new Channel(await this.transportFor(connected.socket)));
    if (this.hasEnded) channel.close(ENDED);
    log.info(`Connected to "${this.session.name}" by the ${channel.transport.name} transport.`);
    await this.sendChanges(channel).catch((error: unknown) => log.warn(messageOf(error)));
    return channel;
  }

  private async transportFor(socket: string | null): Promise<Transport> {
    try {
      if (socket) return await socketTransport(socket);
    } catch (error) {
      log.info(`The program's socket is out of reach: ${messageOf(error)}`);
    }
    return new EvaluateTransport((expression) => this.evaluate(expression));
  }

  private async sendChanges(channel: Channel): Promise<void> {
    const wanted = this.settings;
    const changes = Object.entries(wanted).filter(
      ([key, value]) =>
        JSON.stringify(value) !== JSON.stringify(this.applied?.[key as keyof Settings]),
    );
    if (changes.length === 0) return;
    await channel.request("configure", Object.fromEntries(changes));
    this.applied = wanted;
  }

  private async evaluate(expression: string): Promise<string> {
    // In any other context debugpy resets the warning filters, so that once-only warnings repeat.
    const args = { expression, context: "repl" };
    return (await this.dap<{ result: string }>("evaluate", args)).result;
  }
}
