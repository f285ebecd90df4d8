/** One figure of a layer map, as what its cells say and how they are coloured. */
import type { LayerMap } from "../src/protocol";
import { Scale } from "./colours";
import type { Range, Rgb } from "./colours";

export interface LayerRow {
  layer: LayerMap["layers"][number];
  /** By step. Undefined where the layer has no figure. */
  values: (number | undefined)[];
  /** The same on the colours' scale. */
  heights: (number | undefined)[];
}

export interface Cells {
  rows: LayerRow[];
  scale: Scale;
  ends: Range;
  unit: string;
  marks: Set<Rgb>;
  firstFault: string;
}

/** Further from the middle than this many powers of ten, all is one colour. */
const WIDEST = 5;

export function cellsOf(map: LayerMap, figure: string, isRelative: boolean): Cells {
  const all = new Float32Array(new Uint8Array(map.values).buffer);
  const steps = map.steps.length;
  const isShare = figure === "dead";
  const rows = map.layers.flatMap((layer, at) => {
    const start = (map.figures.indexOf(figure) * map.layers.length + at) * steps;
    const values = [...all.subarray(start, start + steps)].map((v) => (v < 0 ? undefined : v));
    const base = (isRelative && values.find((v) => v && Number.isFinite(v))) || 1;
    const heights = values.map((v) => (v === undefined || isShare ? v : Math.log10(v / base)));
    return values.some((v) => v !== undefined) ? [{ layer, values, heights }] : [];
  });

  const range = isShare ? ([0, 1] as Range) : rangeOf(rows, isRelative);
  const scale = new Scale(range, isRelative && !isShare ? "diverging" : "rising");
  const marks = new Set<Rgb>();
  let fault: { step: number; name: string } | undefined;
  for (const { layer, values, heights } of figure === "gradient" ? [...rows].reverse() : rows) {
    values.forEach((value, step) => {
      if (value === undefined) return;
      if (Number.isFinite(value)) {
        heights[step] = Math.max(range[0], Math.min(range[1], heights[step]!));
        return;
      }
      marks.add(scale.colour(value));
      if (!fault || step < fault.step) fault = { step, name: layer.name };
    });
  }
  return {
    rows,
    scale,
    marks,
    ends: range.map((end) => (isShare ? 100 * end : 10 ** end)) as Range,
    unit: isShare ? "%" : isRelative ? "×" : "",
    firstFault: fault ? `First NaN or Inf: ${fault.name}, step ${map.steps[fault.step]}.` : "",
  };
}

/** At least one power of ten, so that a steady model does not look wild. */
function rangeOf(rows: LayerRow[], isRelative: boolean): Range {
  const heights = Float64Array.from(
    rows.flatMap((row) => row.heights.filter(Number.isFinite) as number[]),
  ).sort();
  const [low = 0, high = 0] = [heights[0], heights.at(-1)];
  if (isRelative) {
    const reach = Math.min(Math.max(-low, high, 0.5), WIDEST);
    return [-reach, reach];
  }
  const middle = heights[heights.length >> 1] ?? 0;
  const lack = Math.max(0, 1 - (high - low)) / 2;
  return [Math.max(low, middle - WIDEST) - lack, Math.min(high, middle + WIDEST) + lack];
}
