/** dagre leaves no room for a frame's title. This widens frames until no arrow crosses one. */

export interface Point {
  x: number;
  y: number;
}
export type Rectangle = Point & { width: number; height: number };

export interface Layout {
  boxes: Rectangle[];
  frames: { outline: Rectangle; title: Omit<Rectangle, keyof Point> }[];
  /** An arrow's ends move with their boxes. */
  arrows: { points: Point[]; from: Rectangle; to: Rectangle; label: Point }[];
}

const CLEARANCE = 6;
const TRIES = 4;

/** Inner frames come last in the layout, and go first: the room that they gain serves the outer. */
export function makeRoomForTitles(layout: Layout): void {
  for (const { outline, title } of [...layout.frames].reverse()) {
    for (let round = 0; round < TRIES; round++) {
      const crossings = layout.arrows
        .flatMap(({ points }) => crossingsOf(points, outline.y, outline.y + title.height))
        .filter((x) => x > outline.x);
      const nearest = Math.min(outline.x + outline.width, ...crossings.map((x) => x - CLEARANCE));
      const lack = outline.x + title.width - nearest;
      if (lack < 0.5) break;
      insert(layout, outline.x + 0.25, lack);
    }
  }
}

/** Moves everything that lies to the right of `at`. */
function insert({ boxes, frames, arrows }: Layout, at: number, room: number): void {
  const shift = (x: number) => (x > at ? room : 0);
  const shiftOf = (box: Rectangle) => shift(box.x + box.width / 2);
  for (const { points, from, to, label } of arrows) {
    points.forEach((point, index) => {
      const box = index === 0 ? from : index === points.length - 1 ? to : undefined;
      point.x += box ? shiftOf(box) : shift(point.x);
    });
    label.x += shift(label.x);
  }
  for (const box of boxes) box.x += shiftOf(box);
  for (const { outline } of frames) {
    const left = shift(outline.x);
    outline.width += shift(outline.x + outline.width) - left;
    outline.x += left;
  }
}

/** Where the line enters and leaves the band between two heights. */
function crossingsOf(points: Point[], top: number, bottom: number): number[] {
  return points.slice(1).flatMap((end, index) => {
    const start = points[index]!;
    const [first, last] = [Math.max(start.y, top), Math.min(end.y, bottom)];
    const slope = (end.x - start.x) / (end.y - start.y || 1);
    return first > last ? [] : [first, last].map((y) => start.x + slope * (y - start.y));
  });
}
