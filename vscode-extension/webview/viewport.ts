/** The part of one axis that is in view, and the cursor on it. All count elements of the slice. */
export class Extent {
  start = 0;
  size: number;
  cursor = 0;

  constructor(readonly count: number) {
    this.size = count;
  }

  /** Keeps the cursor at the same place in the view. */
  resize(size: number): void {
    const place = (this.cursor + 0.5 - this.start) / this.size;
    this.size = clamp(Math.round(size), 1, this.count);
    this.scrollTo(this.cursor + 0.5 - place * this.size);
  }

  scrollTo(start: number): void {
    this.start = clamp(Math.round(start), 0, this.count - this.size);
    this.cursor = clamp(this.cursor, this.start, this.start + this.size - 1);
  }

  moveTo(cursor: number): void {
    this.cursor = clamp(Math.floor(cursor), 0, this.count - 1);
    this.start = clamp(this.start, this.cursor + 1 - this.size, this.cursor);
  }

  centreOn(cursor: number): void {
    this.moveTo(cursor);
    this.scrollTo(cursor - this.size / 2);
  }
}

const FEWEST = 8;

/** Every panel shows the same window. */
export class Viewport {
  readonly rows: Extent;
  readonly columns: Extent;
  panel = 0;

  constructor(rows: number, columns: number) {
    this.rows = new Extent(rows);
    this.columns = new Extent(columns);
  }

  get window(): [number, number, number, number] {
    return [this.rows.start, this.columns.start, this.rows.size, this.columns.size];
  }

  /** A factor above 1 goes closer. Without `keepShape`, a long axis shrinks before a short one. */
  zoom(factor: number, keepShape: boolean): void {
    const extents = [this.rows, this.columns];
    const longest = Math.max(...extents.map(({ count }) => count));
    const side = Math.max(Math.max(...extents.map(({ size }) => size)) / factor, FEWEST);
    for (const extent of extents) extent.resize(keepShape ? (side * extent.count) / longest : side);
  }
}

export function clamp(value: number, least: number, most: number): number {
  return Math.max(least, Math.min(most, value));
}
