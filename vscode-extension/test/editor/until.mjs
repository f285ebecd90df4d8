import { setTimeout as delay } from "node:timers/promises";

/** Long enough for torch to be imported under the debugger on a busy machine. */
export const PATIENCE_MS = Number(process.env.EDITOR_PATIENCE_MS ?? 90_000);

/** Runs `check` until it stops throwing, and gives its result. In the end its error is thrown. */
export async function until(check, patience = PATIENCE_MS) {
  const deadline = Date.now() + patience;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await delay(100);
    }
  }
}
