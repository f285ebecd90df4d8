/** Lays a diagram out with dagre, and draws it as SVG. */

import dagre from "@dagrejs/dagre";
import { placeText } from "../src/debug/pathMappings";
import type { Box, Diagram } from "../src/protocol";
import { svg } from "./dom";
import { makeRoomForTitles } from "./titleRoom";
import type { Point, Rectangle } from "./titleRoom";

/** The width of a character in style.css's monospace fonts, by which boxes are sized. */
const LETTER = 7.25;
const SMALL_LETTER = 6.1;
const LONGEST = 48;
const HEIGHT = 24;
const TITLE_HEIGHT = 16;

export function drawing({ boxes, arrows }: Diagram): SVGSVGElement {
  const graph = new dagre.graphlib.Graph({ compound: true });
  graph.setGraph({ nodesep: 24, edgesep: 16, ranksep: 16, marginx: 8, marginy: 8 });
  // dagre keeps nodes in plain objects, so the program's names must not become its keys.
  const keys = new Map(boxes.map(({ id }, at) => [id, `box${at}`]));
  const key = (id: string) => keys.get(id)!;
  for (const box of boxes) {
    graph.setNode(key(box.id), box.open ? {} : { width: widthOf(box), height: HEIGHT });
    if (box.parent !== null) graph.setParent(key(box.id), key(box.parent));
  }
  for (const { from, to, label } of arrows) {
    const room = { width: label.length * SMALL_LETTER, height: 8, labelpos: "r", labeloffset: 6 };
    graph.setEdge(key(from), key(to), room);
  }
  dagre.layout(graph);

  const frames = boxes.filter((box) => box.open);
  const given = (box: Box) => corners(graph.node(key(box.id)) as Rectangle);
  // dagre leaves no room for a frame's title, so everything below its upper edge moves down.
  const tops = [...new Set(frames.map((box) => Math.round(given(box).y) + 1))];
  const lowered = (y: number) => y + TITLE_HEIGHT * tops.filter((top) => top < y).length;
  const places = new Map(
    boxes.map((box) => {
      const { x, y, width, height } = given(box);
      return [box.id, { x, y: lowered(y), width, height: lowered(y + height) - lowered(y) }];
    }),
  );
  const place = (box: Box) => places.get(box.id)!;
  const routes = arrows.map(({ from, to }) => {
    const edge = graph.edge(key(from), key(to)) as Partial<Point> & { points: Point[] };
    const points = edge.points.map(({ x, y }) => ({ x, y: lowered(y) }));
    const label = { x: edge.x ?? 0, y: lowered(edge.y ?? 0) + 3 };
    return { points, label, from: places.get(from)!, to: places.get(to)! };
  });
  makeRoomForTitles({
    boxes: boxes.filter((box) => !box.open).map(place),
    frames: frames.map((box) => ({
      outline: place(box),
      title: { width: widthOf(box), height: TITLE_HEIGHT },
    })),
    arrows: routes,
  });
  const lines = routes.map(({ points, label }, at) => {
    const path = svg("path", { d: curve(points), "marker-end": "url(#tip)" });
    return svg("g", { class: "arrow" }, path, svg("text", { ...label }, arrows[at]!.label));
  });

  const right = [
    ...[...places.values()].map(({ x, width }) => x + width + 8),
    ...routes.map(({ label }, at) => label.x + (arrows[at]!.label.length * SMALL_LETTER) / 2),
  ];
  const { width = 0, height = 0 } = graph.graph() as Partial<Rectangle>;
  const tip = svg(
    "marker",
    { id: "tip", markerWidth: 6, markerHeight: 6, refX: 6, refY: 3, orient: "auto" },
    svg("path", { d: "M0 0L6 3L0 6z", class: "tip" }),
  );
  return svg(
    "svg",
    { viewBox: `0 0 ${Math.max(width, ...right)} ${lowered(height)}`, role: "group" },
    svg("defs", {}, tip),
    ...frames.map((box) => svg("rect", { class: "frame", rx: 6, ...place(box) })),
    ...lines,
    ...boxes.map((box) => boxElement(box, place(box))),
  );
}

function texts({ label, detail, open, findings }: Box): [string, string] {
  const sign = open === null ? "" : open ? "▾ " : "▸ ";
  return [`${sign}${shortened(label)}${findings.length > 0 ? " ⚠" : ""}`, shortened(detail)];
}

function widthOf(box: Box): number {
  const [label, detail] = texts(box);
  return 16 + label.length * LETTER + (detail ? 8 + detail.length * SMALL_LETTER : 0);
}

/** An open box is its title alone, in the corner of the frame around its contents. */
function boxElement(box: Box, place: Rectangle): SVGGElement {
  const [label, detail] = texts(box);
  const outline = box.open ? { ...place, width: widthOf(box), height: TITLE_HEIGHT } : place;
  const baseline = outline.y + outline.height / 2 + 4;
  const source = box.source && placeText(box.source);
  const told = [box.label, box.detail, source, ...box.findings.map(({ message }) => message)];
  const worst = ["error", "warning", "note"].find((severity) =>
    box.findings.some((finding) => finding.severity === severity),
  );
  return svg(
    "g",
    {
      class: ["box", box.kind, box.open && "open", worst].filter(Boolean).join(" "),
      "data-id": box.id,
      tabindex: 0,
      role: "button",
      "aria-label": told.filter(Boolean).join(", "),
      ...(box.open === null ? {} : { "aria-expanded": String(box.open) }),
    },
    svg("title", {}, told.filter(Boolean).join("\n")),
    svg("rect", { rx: box.kind === "tensor" ? 12 : 4, ...outline }),
    svg("text", { x: outline.x + 8, y: baseline }, label),
    svg(
      "text",
      { class: "detail", x: outline.x + 16 + label.length * LETTER, y: baseline },
      detail,
    ),
  );
}

/** dagre gives a rectangle by its centre. */
function corners({ x, y, width, height }: Rectangle): Rectangle {
  return { x: x - width / 2, y: y - height / 2, width, height };
}

/** Rounds each bend off between the middles of its two sides. */
function curve(points: Point[]): string {
  const bends = points.slice(1, -1).map(({ x, y }, at) => {
    const next = points[at + 2]!;
    return `Q${x} ${y} ${(x + next.x) / 2} ${(y + next.y) / 2}`;
  });
  const [first, last] = [points[0]!, points.at(-1)!];
  return `M${first.x} ${first.y}${bends.join("")}L${last.x} ${last.y}`;
}

/** The end of a qualified name says the most. */
function shortened(text: string): string {
  const letters = [...text];
  return letters.length > LONGEST ? `…${letters.slice(1 - LONGEST).join("")}` : text;
}
