// Eight decimal or six hex digits are the fewest that an address has. The guards at both ends
// leave out the digits of a float or of a longer word.
const ID = /(?<![\w.])(?:0x[0-9a-f]{6,16}|[1-9]\d{7,19})(?!\w|\.\d)/gi;

/** The stretches of a text that could be an id. Only the sidecar can tell whether they are. */
export function findIds(text: string): { start: number; text: string }[] {
  return [...text.matchAll(ID)].map((match) => ({ start: match.index, text: match[0] }));
}
