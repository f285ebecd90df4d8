import { clamp } from "./viewport";

export type Rgb = [number, number, number];
export type Range = [number, number];

/** No ramp comes near these. */
export const NAN: Rgb = [255, 0, 255];
export const INF: Rgb = [0, 255, 102];
export const BELOW: Rgb = [112, 66, 168];
export const ABOVE: Rgb = [228, 26, 60];

// prettier-ignore
const RAMPS = {
  rising: [[8, 24, 58], [38, 70, 120], [110, 125, 135], [205, 170, 85], [255, 240, 170]],
  dark: [[130, 200, 255], [45, 105, 190], [36, 36, 40], [190, 90, 35], [255, 195, 120]],
  light: [[15, 65, 140], [105, 165, 220], [242, 242, 240], [240, 150, 80], [150, 50, 5]],
  grey: [[0, 0, 0], [255, 255, 255]],
} satisfies Record<string, Rgb[]>;
const STEPS = 255;

/** Maps values to colours. With both signs in the range, zero takes the colour of the page. */
export class Scale {
  private readonly ends: Range;
  private readonly table: Rgb[];

  constructor(
    readonly range: Range,
    kind?: "grey" | "rising" | "diverging",
  ) {
    const [low, high] = range;
    const diverges = kind ? kind === "diverging" : low < 0 && high > 0;
    this.ends = diverges ? [-Math.max(-low, high), Math.max(-low, high)] : range;
    const theme = document.body.className.includes("light") ? "light" : "dark";
    const ramp = RAMPS[kind === "grey" ? kind : diverges ? theme : "rising"];
    this.table = Array.from({ length: STEPS + 1 }, (_, step) => blend(ramp, step / STEPS));
  }

  /** The colours from one end of the range to the other. */
  get gradient(): string {
    const [first, last] = this.range.map((end) => this.level(end));
    return `linear-gradient(to right, ${[this.table[first!]!, ...this.table.slice(first, last! + 1)].map(css).join()})`;
  }

  /** From 0 to 255. Halving keeps the range of huge doubles finite. */
  level(value: number): number {
    const [low, high] = this.ends;
    const place = (value / 2 - low / 2) / (high / 2 - low / 2);
    return Math.round(STEPS * clamp(Number.isNaN(place) ? 0.5 : place, 0, 1));
  }

  /** The colour of a value that is not finite, or lies outside the range. */
  mark(value: number): Rgb | undefined {
    if (!Number.isFinite(value)) return Number.isNaN(value) ? NAN : INF;
    return value < this.range[0] ? BELOW : value > this.range[1] ? ABOVE : undefined;
  }

  colour(value: number): Rgb {
    return this.mark(value) ?? this.table[this.level(value)]!;
  }
}

/** A label has the same colour in every slice and at every step. Those to ignore are grey. */
export function classColour(label: number): Rgb {
  if (label < 0 || label === 255) return label === 255 ? [205, 205, 205] : greyOf(label);
  const hue = (210 + label * 137.508) % 360;
  const lightness = [0.42, 0.58, 0.72][label % 3]!;
  const reach = (label % 2 ? 0.85 : 0.6) * Math.min(lightness, 1 - lightness);
  return [0, 8, 4].map((part) => {
    const turn = (part + hue / 30) % 12;
    return Math.round(255 * (lightness - reach * clamp(Math.min(turn - 3, 9 - turn), -1, 1)));
  }) as Rgb;
}

function greyOf(label: number): Rgb {
  const level = 70 + ((-label * 37) % 110);
  return [level, level, level];
}

export function css(colour: Rgb): string {
  return `rgb(${colour.join(" ")})`;
}

export function numberText(value: number, digits = 6): string {
  if (!Number.isFinite(value)) return String(value).replace("inity", "");
  if (Number.isSafeInteger(value) && Math.abs(value) < 1e12) return String(value);
  const rounded = Number(value.toPrecision(digits));
  return Math.abs(rounded) >= 1e6 || Math.abs(rounded) < 1e-4
    ? rounded.toExponential()
    : String(rounded);
}

/** Both ends, with as many digits as tell them apart. */
export function rangeTexts([low, high]: Range): [string, string] {
  const closeness = Math.log10(Math.max(Math.abs(low), Math.abs(high)) / (high - low));
  const digits = Number.isFinite(closeness) ? clamp(3 + Math.floor(closeness), 3, 17) : 6;
  return [numberText(low, digits), numberText(high, digits)];
}

function blend(ramp: Rgb[], place: number): Rgb {
  const at = Math.min(Math.floor(place * (ramp.length - 1)), ramp.length - 2);
  const share = place * (ramp.length - 1) - at;
  return ramp[at]!.map((from, part) => from + share * (ramp[at + 1]![part]! - from)) as Rgb;
}
