import * as vscode from "vscode";
import type { Stop } from "../debug/stop";
import { log } from "../log";
import { withoutIcons } from "../plainText";
import { isOutdated, messageOf } from "../protocol";
import type { Query } from "../protocol";

interface Choice extends vscode.QuickPickItem {
  value: string;
}

interface Offers {
  choices: Choice[];
  /** With these, a typed name that is none of them means the choice that fits it best. */
  variables?: string[];
}

interface Prompt {
  title: string;
  placeholder: string;
  /** Shown beside what the user types. */
  typedHint: string;
  initial?: string;
  offers: Promise<Offers>;
}

/** Offers the sidecar's targets for a query, and takes any other expression too. */
export function promptExpression(
  stop: Stop,
  query: Query,
  title: string,
): Promise<string | undefined> {
  const placeholder = "Pick one, or type an expression";
  return prompt({
    title,
    placeholder,
    typedHint: "as an expression",
    offers: offers(stop, query),
  });
}

/** A pattern needs no stop, so it can be set before the program starts. */
export async function promptModule(
  stop: Stop | undefined,
): Promise<{ target: string } | { pattern: string } | undefined> {
  const choices = stop ? offers(stop, "calls").then((all) => all.choices) : Promise.resolve([]);
  const text = await prompt({
    title: "Break on Module",
    placeholder: "A module's name, or a glob such as *.attn",
    typedHint: "every module that matches",
    offers: choices.then((all) => ({ choices: all })),
  });
  if (text === undefined) return undefined;
  // An offered name, such as `self.attn`, holds only in this frame.
  return (await choices).some(({ value }) => value === text) ? { target: text } : { pattern: text };
}

function offers(stop: Stop, query: Query): Promise<Offers> {
  return stop.request("choices", { frame: stop.frame, query }).then(
    ({ choices, variables }) => ({
      choices: choices.map(({ expression, detail }) => choice(expression, detail)),
      variables,
    }),
    (error: unknown) => {
      if (!isOutdated(error)) log.warn(messageOf(error));
      return { choices: [] };
    },
  );
}

/** An input box holds one line, so a log of many is taken from the clipboard: that gives "". */
export function promptIds(initial: string): Promise<string | undefined> {
  const clipboard: Choice = {
    label: "$(clippy) Resolve the ids in the clipboard",
    value: "",
    alwaysShow: true,
  };
  return prompt({
    title: "Resolve id",
    placeholder: "An id in decimal or hex, text that holds ids, or an expression",
    typedHint: "resolve this",
    initial,
    offers: Promise.resolve({ choices: [clipboard] }),
  });
}

export async function promptOneOf(title: string, values: string[]): Promise<string | undefined> {
  const choices = values.map((value) => choice(value, ""));
  return (await vscode.window.showQuickPick(choices, { title }))?.value;
}

function choice(value: string, description: string): Choice {
  return { label: withoutIcons(value), description: withoutIcons(description), value };
}

/** `self.body` for `body`: a whole name before a part of one, and then the shortest. */
function meantBy(typed: string, { choices, variables }: Offers): Choice | undefined {
  const variable = /^[\p{L}_][\p{L}\p{N}_]*/u.exec(typed)?.[0];
  if (!variable || !variables || variables.includes(variable)) return undefined;
  const rank = ({ value }: Choice) => value.length + (value.endsWith(`.${typed}`) ? 0 : 1000);
  return choices.filter(({ value }) => value.includes(typed)).sort((a, b) => rank(a) - rank(b))[0];
}

function prompt(options: Prompt): Promise<string | undefined> {
  const pick = vscode.window.createQuickPick<Choice>();
  let offered: Offers = { choices: [] };
  let listedFor: string | undefined;
  const fill = () => {
    const typed = (listedFor = pick.value.trim());
    const known = offered.choices.find(({ value }) => value === typed) ?? meantBy(typed, offered);
    const own = { ...choice(typed, options.typedHint), alwaysShow: true };
    pick.items = typed === "" || known ? offered.choices : [own, ...offered.choices];
    if (typed !== "") pick.activeItems = [known ?? own];
  };
  pick.title = options.title;
  pick.placeholder = options.placeholder;
  pick.value = options.initial ?? "";
  pick.busy = true;
  pick.onDidChangeValue(fill);
  void options.offers.then((all) => {
    offered = all;
    pick.busy = false;
    fill();
  });
  return new Promise((resolve) => {
    pick.onDidAccept(() => {
      // Enter can arrive before the list has caught up with the typing.
      const typed = pick.value.trim();
      const picked = listedFor === typed ? pick.selectedItems[0] : undefined;
      if (picked && offered.choices.includes(picked)) resolve(picked.value);
      else
        resolve(options.offers.then((all) => meantBy(typed, all)?.value ?? (typed || undefined)));
      pick.hide();
    });
    pick.onDidHide(() => {
      resolve(undefined);
      pick.dispose();
    });
    pick.show();
  });
}
