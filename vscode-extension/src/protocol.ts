/** The sidecar's protocol, as docs/protocol.md defines it. */

export const VERSION = 1;
export const MAX_FRAME_BYTES = 32 * 1024 * 1024;

export type Handle = number | string;
export type Query =
  | "show"
  | "hooks"
  | "lineage"
  | "calls"
  | "whois"
  | "grad"
  | "findings"
  | "changes"
  | "memory"
  | "layers"
  | "diff";
export type Tone = "muted" | "note" | "warning" | "error";
export type RecordLevel = "off" | "modules" | "values" | "ops";

export interface Source {
  file: string;
  line: number;
}

export interface Row {
  kind: string;
  label: string;
  detail: string;
  source: Source | null;
  data: { name?: unknown; frame?: unknown; id?: unknown; code?: unknown };
  key: string;
  handle: Handle;
  expandable: boolean;
  open: boolean;
  pending: boolean;
  tone: Tone | null;
  actions: string[];
}

export interface TitledRows {
  title: string;
  rows: Row[];
}

/** What a query is about. With none of these, it is about the whole process. */
export interface Subject {
  target?: string;
  handle?: Handle;
  text?: string;
}

export type Phase = "before" | "after" | "backward";

export type BreakpointSpec =
  | { on: "module"; pattern: string; when: Phase; instance?: string }
  | { on: "nan" }
  | { on: "warning" }
  | { on: "difference"; file: string };

export interface Settings {
  record: RecordLevel;
  variables: boolean;
  silence: string[];
  breaks: BreakpointSpec[];
  /** Whether values are recorded, and at every step. */
  everyStep?: boolean;
  /** The file to which the run is saved. */
  saveTo?: string;
  /** Whether another debugged process started this one, which then saves to a file of its own. */
  isChild?: boolean;
}

/** One rank's part in a comparison. Only the sidecar reads `sample`. */
export interface Sample {
  rank: number | null;
  sample: object | null;
  reason: string | null;
}

/** What the user chose in the tensor viewer. The sidecar detects the rest. */
export interface View {
  gradient?: boolean;
  slice?: string;
  mode?: "heatmap" | "image" | "table" | "histogram";
  layout?: string;
  /** What the colours or the histogram span. */
  range?: [number, number];
}

/** The indices of the tensor's axis that plays one role in a picture. */
export interface Span {
  axis: number | null;
  start: number;
  step: number;
  count: number;
}

export interface Plan extends Record<"panels" | "channels" | "rows" | "columns", Span> {
  heading: string;
  mode: NonNullable<View["mode"]>;
  layout: string;
  shape: number[];
  picks: string[];
  slice: string;
  whole: boolean;
  /** The labels in a sample of the tensor, if it holds labels. */
  classes: number[];
  notes: string[];
}

export interface Tile {
  cell: [number, number];
  size: [number, number];
  bytes: 4 | 8;
  values: Uint8Array;
  scale: [number, number];
}

export interface Figures {
  text: string;
  nan: number;
  inf: number;
  range: number[];
  /** What the histogram covers. */
  span: number[];
  histogram: number[];
  sampled: boolean;
}

export interface NonFiniteCell extends Record<"panel" | "row" | "column", number> {
  text: string;
  slice: string;
}

export interface Box {
  id: string;
  parent: string | null;
  kind: "module" | "group" | "op" | "tensor";
  label: string;
  detail: string;
  source: Source | null;
  /** Where its module is called, built and defined. The first is `source`. */
  places: (Source & { label: string })[];
  /** Null for a box that holds no others. */
  open: boolean | null;
  findings: { severity: string; message: string }[];
}

export interface Diagram {
  boxes: Box[];
  arrows: { from: string; to: string; label: string }[];
  notes: string[];
}

export interface LayerMap {
  steps: number[];
  losses: (number | null)[];
  rates: (number | null)[];
  layers: { name: string; type: string; source: Source | null }[];
  figures: string[];
  /** Little-endian float32 by figure, layer and step. -1 where there is none. */
  values: Uint8Array;
}

/** From a line and column to a line and column. Columns count bytes of UTF-8 from 0. */
export type SourceSpan = [number, number, number, number];

export interface Related extends Source {
  label: string;
  span: SourceSpan | null;
}

/** A row with its open children, as in the command line's JSON. */
export interface Outline extends Pick<Row, "kind" | "label" | "detail" | "source"> {
  data: { code?: string; severity?: string; fix?: string; related?: Related[] };
  children: Outline[];
}

export interface Diagnostic {
  code: string;
  severity: string;
  message: string;
  source: Source;
  related: Related[];
  edit: { title: string; file: string; span: SourceSpan; old: string; new: string } | null;
}

export type Loaded = { state: "loaded" } | { state: "unsupported"; message: string };

export type Connected =
  | { state: "ready"; socket: string | null }
  | { state: "no-torch" | "unsupported"; message: string };

export interface Choices {
  choices: { expression: string; detail: string }[];
  /** All the names that the frame sees. */
  variables: string[];
}

/** A kernel's `file` is shown in `shownAs`, where `above` lines come before its first code. */
export interface ShownCell {
  file: string;
  shownAs: string;
  above: number;
}

type AtCursor = { frame: number; expression: string; scope: "frame" | "global" };
type Viewed = { frame: number } & Subject & View;

/** Each method's parameters and result. */
export interface Methods {
  panel: [{ frame: number }, TitledRows];
  query: [{ frame: number; query: Query } & Subject, TitledRows];
  children: [{ handle: Handle }, Row[]];
  refine: [{ handle: Handle }, Row];
  choices: [{ frame: number; query: Query }, Choices];
  classify: [AtCursor, boolean];
  hover: [AtCursor, string | null];
  hints: [{ frame: number; expressions: string[] }, (string | null)[]];
  scope: [{ frame: number }, { function: string; firstLine: number; above: number } & Source];
  cells: [{ cells: ShownCell[] }, null];
  diagnostics: [{ frame: number }, Diagnostic[]];
  crash: [{ frame: number }, { rows: Outline[]; diagnostics: Diagnostic[] }];
  finding: [{ frame: number; handle?: Handle; code?: string }, Outline | null];
  plan: [Viewed, Plan];
  tile: [Viewed & { window: number[]; room: number[] }, Tile];
  numbers: [Viewed & { window: number[] }, string[][]];
  cell: [Viewed & { panel: number; window: number[] }, string[]];
  figures: [Viewed, Figures];
  firstNonFinite: [Viewed, NonFiniteCell | null];
  diagram: [{ frame: number; open: Record<string, boolean> } & Subject, Diagram];
  layerMap: [{ frame: number } & Subject, LayerMap];
  identify: [{ handle: Handle }, { pattern: string; instance: string }];
  matches: [{ frame: number; breaks: BreakpointSpec[] }, number[]];
  stepModule: [{ frame: number }, null];
  sample: [{ frame: number; target: string }, object];
  compare: [{ frame: number; target: string; samples: Sample[] }, TitledRows];
  configure: [Partial<Settings>, null];
  status: [Record<string, never>, Record<string, string | number | null>];
}

export type Method = keyof Methods;
export type Params<M extends Method> = Methods[M][0];
export type Result<M extends Method> = Methods[M][1];

export interface Reply {
  v: number;
  id: number | null;
  result?: unknown;
  error?: { code: ErrorCode; message: string };
}

/** The sidecar's codes, and three that arise on this side of the channel. */
export type ErrorCode =
  | "running"
  | "stale"
  | "cancelled"
  | "protocol"
  | "internal"
  | "disconnected"
  | "no-torch"
  | "unsupported";

/** A request that got no result. Its message is fit to show to the user. */
export class RequestError extends Error {
  constructor(
    readonly code: ErrorCode,
    message: string,
  ) {
    super(message);
  }
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): boolean {
  return error instanceof RequestError && codes.includes(error.code);
}

/** Whether a request failed only because the program moved on, which needs no message. */
export function isOutdated(error: unknown): boolean {
  return hasCode(error, "running", "stale", "cancelled");
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

const ENTRY = '__import__("sys").modules["_torchloupe.sidecar.boot.entry"]';

/** The expressions that travel in DAP. Arguments are base64, so no text can become code. */
export const expressions = {
  load: (bootstrap: string, settings: Settings) =>
    `${bootstrap}("${Buffer.from(JSON.stringify(settings)).toString("base64")}")`,
  connect: `${ENTRY}.connect()`,
  exchange: (frames: Buffer) => `${ENTRY}.exchange("${frames.toString("base64")}")`,
  workingDirectory: '__import__("os").getcwd()',
};
