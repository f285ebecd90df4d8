/** What a picture's page and the extension say to each other. */

import type { Source } from "../protocol";

/** The sidecar's methods that a page may call. The extension adds the frame and the subject. */
export const PAGE_METHODS = [
  "plan",
  "tile",
  "numbers",
  "cell",
  "figures",
  "firstNonFinite",
  "diagram",
  "layerMap",
] as const;
export type PageMethod = (typeof PAGE_METHODS)[number];

export type FromPage =
  | { type: "ready" }
  | { type: "request"; id: number; method: PageMethod; params: object }
  | { type: "source"; source: Source }
  | { type: "export"; svg: string };

export type ToPage =
  /** There is a new stop; or, with `reason`, nothing to ask. */
  | { type: "stop"; name: string; reason?: string }
  /** A reply with neither a result nor an error is out of date, and a `stop` follows it. */
  | { type: "reply"; id: number; result?: unknown; error?: string };
