import * as vscode from "vscode";
import { placeText } from "../debug/pathMappings";
import type { Row, Tone } from "../protocol";
import { labelBefore } from "./fitting";
import type { TreeNode } from "./treeNode";
import { rowUri, toneColour } from "./rowDecorations";

const ICONS: Record<string, string | undefined> = {
  answer: "search",
  call: "layers",
  change: "diff",
  container: "symbol-array",
  context: "location",
  difference: "diff",
  error: "error",
  finding: "warning",
  group: "list-tree",
  hook: "plug",
  id: "key",
  layer: "symbol-class",
  link: "arrow-right",
  memory: "database",
  module: "symbol-class",
  node: "git-commit",
  note: "info",
  optimizer: "settings-gear",
  page: "ellipsis",
  pins: "pinned",
  place: "go-to-file",
  slot: "symbol-numeric",
  tensor: "symbol-field",
  value: "symbol-constant",
};

const SEVERITY_ICONS: Partial<Record<Tone, string>> = {
  error: "error",
  warning: "warning",
  note: "info",
};

/** How a row is drawn. Every text is a plain string, which VS Code never reads as markup. */
export function treeItem(node: TreeNode, expanded: boolean): vscode.TreeItem {
  const { row } = node;
  const { Collapsed, Expanded, None } = vscode.TreeItemCollapsibleState;
  const label = labelBefore(row.detail, row.label, node.depth);
  const item = new vscode.TreeItem(label, row.expandable ? Collapsed : None);
  if (row.expandable && expanded) item.collapsibleState = Expanded;
  // VS Code keeps the expansion of an id that it knows, so a new default needs a new id.
  item.id = `${node.path}:${Number(row.expandable)}${Number(row.open)}`;

  const place = row.source && placeText(row.source);
  const extraPlace = place && !row.detail.endsWith(place) && place;
  const parts = [row.detail, row.pending && "…", extraPlace, label !== row.label && row.label];
  item.description = parts.filter(Boolean).join("  ");
  const fullPlace = row.source && `${row.source.file}:${row.source.line}`;
  item.tooltip = [row.label, row.detail, fullPlace].filter(Boolean).join("\n");
  item.accessibilityInformation = { label: `${row.label} ${item.description}`.trim() };
  item.resourceUri = rowUri(node);
  item.iconPath = icon(row, item.resourceUri !== undefined);
  item.contextValue = menuContext(node).join(" ");
  if (row.source && !row.expandable) {
    item.command = { command: "torchloupe.goToSource", title: "Go to Source", arguments: [node] };
  }
  return item;
}

function icon({ kind, tone }: Row, hasResource: boolean): vscode.ThemeIcon | undefined {
  const showsSeverity = kind === "finding" || kind === "section";
  const name = (showsSeverity && tone && SEVERITY_ICONS[tone]) || ICONS[kind];
  // With a resource and no icon of its own, a row would get the icon of a file.
  if (!name && !hasResource) return undefined;
  return new vscode.ThemeIcon(name ?? "circle-small-filled", tone ? toneColour(tone) : undefined);
}

/** The words that the menus in package.json test for. */
function menuContext(node: TreeNode): string[] {
  return [
    ...node.row.actions,
    `kind_${node.row.kind}`,
    node.name !== undefined && "named",
    node.pin === undefined && node.expression !== undefined && "pinnable",
    node.objectId !== undefined && "identified",
    node.row.source && "located",
    node.pin !== undefined && "pinned",
    node.answer && "answer",
  ].filter((word) => typeof word === "string");
}
