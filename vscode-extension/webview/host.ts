/** The page's side of the extension's relay. */

import type { FromPage, PageMethod, ToPage } from "../src/pictures/messages";
import type { Params, Result } from "../src/protocol";

declare function acquireVsCodeApi(): {
  postMessage(message: FromPage): void;
  getState(): unknown;
  setState(state: unknown): void;
};

export const vscode = acquireVsCodeApi();

/** The program moved on. A new stop, or the reason why there is none, is on its way. */
export class Overtaken extends Error {}

type Reply = Extract<ToPage, { type: "reply" }>;

const waiting = new Map<number, (reply: Reply) => void>();
// A page that is loaded again must not take the replies that were meant for its last life.
let nextId = Date.now();

export async function request<M extends PageMethod>(
  method: M,
  params: Omit<Params<M>, "frame">,
): Promise<Result<M>> {
  const id = nextId++;
  const reply = await new Promise<Reply>((resolve) => {
    waiting.set(id, resolve);
    vscode.postMessage({ type: "request", id, method, params });
  });
  if (reply.error !== undefined) throw new Error(reply.error);
  if (reply.result === undefined) throw new Overtaken();
  return reply.result as Result<M>;
}

/** `reason` says why nothing can be asked now. */
export function onStop(listener: (name: string, reason: string | undefined) => void): void {
  window.addEventListener("message", ({ data }: MessageEvent<ToPage>) => {
    if (data.type === "stop") return listener(data.name, data.reason);
    waiting.get(data.id)?.(data);
    waiting.delete(data.id);
  });
  vscode.postMessage({ type: "ready" });
}

/** Calls that arrive while `work` runs become one more run, so a drag never piles up requests. */
export function coalesced(work: () => Promise<void>, onError: (text: string) => void): () => void {
  let running = false;
  let wanted = false;
  const run = async () => {
    running = true;
    while (wanted) {
      wanted = false;
      await work().catch((error: unknown) => {
        if (!(error instanceof Overtaken)) onError((error as Error).message);
      });
    }
    running = false;
  };
  return () => {
    wanted = true;
    if (!running) void run();
  };
}
