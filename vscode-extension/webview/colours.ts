import { clamp } from "./viewport";

export type Rgb = [number, number, number];

/** Neither ramp comes near these. */
export const NAN: Rgb = [255, 0, 255];
export const INF: Rgb = [0, 255, 102];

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
  readonly low: number;
  readonly high: number;
  readonly ramp: Rgb[];
  private readonly table: Rgb[];

  constructor([low, high]: [number, number], isImage: boolean) {
    const diverges = !isImage && low < 0 && high > 0;
    this.high = diverges ? Math.max(-low, high) : high;
    this.low = diverges ? -this.high : low;
    const theme = document.body.className.includes("light") ? "light" : "dark";
    this.ramp = RAMPS[isImage ? "grey" : diverges ? theme : "rising"];
    this.table = Array.from({ length: STEPS + 1 }, (_, step) => blend(this.ramp, step / STEPS));
  }

  /** From 0 to 255. Halving keeps the range of huge doubles finite. */
  level(value: number): number {
    const place = (value / 2 - this.low / 2) / (this.high / 2 - this.low / 2);
    return Math.round(STEPS * clamp(Number.isNaN(place) ? 0.5 : place, 0, 1));
  }

  colour(value: number): Rgb {
    if (Number.isFinite(value)) return this.table[this.level(value)]!;
    return Number.isNaN(value) ? NAN : INF;
  }
}

export function css(colour: Rgb): string {
  return `rgb(${colour.join(" ")})`;
}

export function numberText(value: number, digits = 6): string {
  if (!Number.isFinite(value)) return String(value).replace("inity", "");
  if (Number.isSafeInteger(value) && Math.abs(value) < 1e9) return String(value);
  const rounded = Number(value.toPrecision(digits));
  return Math.abs(rounded) >= 1e6 || Math.abs(rounded) < 1e-4
    ? rounded.toExponential()
    : String(rounded);
}

function blend(ramp: Rgb[], place: number): Rgb {
  const at = Math.min(Math.floor(place * (ramp.length - 1)), ramp.length - 2);
  const share = place * (ramp.length - 1) - at;
  return ramp[at]!.map((from, part) => from + share * (ramp[at + 1]![part]! - from)) as Rgb;
}
