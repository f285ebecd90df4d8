import { setMaxListeners } from "node:events";
import { setTimeout as delay } from "node:timers/promises";
import * as vscode from "vscode";
import type { Channel } from "../channel/channel";
import { hasCode, RequestError } from "../protocol";
import type { Method, Params, Result } from "../protocol";
import type { Debuggee } from "./debuggee";

const RETRIES = { cancelled: 20, disconnected: 1 };
const RETRY_PAUSE_MS = 25;

let nextId = 1;

/** The selected frame of a stopped torch program, for as long as what it holds stays the same. */
export class Stop {
  readonly id = nextId++;
  private readonly ending = new AbortController();
  private document: Promise<vscode.Uri | undefined> | undefined;
  private sentCells: Promise<unknown> | undefined;

  constructor(
    readonly debuggee: Debuggee,
    readonly threadId: number,
    readonly frame: number,
    /** Called when the sidecar knows better than the editor that this stop is over. */
    private readonly onOutdated: (stop: Stop, code: "running" | "stale") => void,
  ) {
    setMaxListeners(0, this.ending.signal);
  }

  get signal(): AbortSignal {
    return this.ending.signal;
  }

  /** A request that ends with this stop, or earlier by `token`. */
  async request<M extends Method>(
    method: M,
    params: Params<M>,
    token?: vscode.CancellationToken,
  ): Promise<Result<M>> {
    const own = new AbortController();
    const abort = () => own.abort();
    if (this.signal.aborted || token?.isCancellationRequested) abort();
    this.signal.addEventListener("abort", abort);
    const subscription = token?.onCancellationRequested(abort);
    try {
      return await this.requestWithRetries(method, params, own.signal);
    } catch (error) {
      if (own.signal.aborted) throw new RequestError("cancelled", "The request was cancelled.");
      if (hasCode(error, "running")) this.onOutdated(this, "running");
      if (hasCode(error, "stale")) this.onOutdated(this, "stale");
      throw error;
    } finally {
      this.signal.removeEventListener("abort", abort);
      subscription?.dispose();
    }
  }

  /** The document that the editor shows for this frame. */
  uri(): Promise<vscode.Uri | undefined> {
    return (this.document ??= this.findDocument().catch(() => undefined));
  }

  end(): void {
    this.ending.abort();
  }

  /**
   * The sidecar cancels its reads for each Watch entry and native hover, and a broken frame closes
   * the channel. Neither ends the stop, so the request is made again.
   */
  private async requestWithRetries<M extends Method>(
    method: M,
    params: Params<M>,
    signal: AbortSignal,
  ) {
    const left = { ...RETRIES };
    for (;;) {
      signal.throwIfAborted();
      try {
        const channel = await this.debuggee.connect();
        await this.sendCells(channel);
        return await channel.request(method, params, signal);
      } catch (error) {
        if (!hasCode(error, "cancelled", "disconnected")) throw error;
        if (left[hasCode(error, "cancelled") ? "cancelled" : "disconnected"]-- === 0) throw error;
        await delay(RETRY_PAUSE_MS, undefined, { signal });
      }
    }
  }

  /** Cells may have moved since the last stop. */
  private sendCells(channel: Channel): Promise<unknown> {
    return (this.sentCells ??= this.debuggee.cells
      .place()
      .then((cells) => cells && channel.request("cells", { cells }, this.signal))
      .catch((error: unknown) => {
        this.sentCells = undefined;
        throw error;
      }));
  }

  private async findDocument(): Promise<vscode.Uri | undefined> {
    const frames = await this.debuggee.frames(this.threadId);
    const source = frames.find((frame) => frame.id === this.frame)?.source;
    if (!source?.path) return undefined;
    if (source.sourceReference) {
      return vscode.debug.asDebugSourceUri(source, this.debuggee.session);
    }
    // A notebook's cell comes as a URI. One letter before the colon is a Windows drive.
    if (!/^[a-z][a-z0-9+.-]+:/i.test(source.path)) return vscode.Uri.file(source.path);
    // Under SSH, WSL or a container, the path is as the window knows it, not as extensions do.
    const uri = vscode.Uri.parse(source.path);
    return uri.scheme === "vscode-remote" ? uri.with({ scheme: "file", authority: "" }) : uri;
  }
}
