// What the suites run against, as the environment chooses it.

/** With `evaluate`, the editor cannot reach the sidecar's socket, as on Windows or another host. */
export const TRANSPORT = chosen("EDITOR_TRANSPORT", "socket", "evaluate");

export const WITH_MICROSOFT = chosen("EDITOR_DEBUGGERS", "stand-in", "microsoft") === "microsoft";

function chosen(name, ...choices) {
  const value = process.env[name] || choices[0];
  if (!choices.includes(value)) throw new Error(`${name} must be ${choices.join(" or ")}.`);
  return value;
}
