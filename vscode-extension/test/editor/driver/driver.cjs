const { createServer } = require("node:http");
const net = require("node:net");
const { json } = require("node:stream/consumers");
const vscode = require("vscode");
const { registerStandIn } = require("./standIn.cjs");

exports.activate = (context) => {
  if (context.extension.packageJSON.contributes.debuggers) registerStandIn(context);
  if (process.env.EDITOR_TRANSPORT === "evaluate") hideSidecarSockets();
  const children = (globalThis.childSessions = new Set());
  context.subscriptions.push(
    vscode.debug.onDidStartDebugSession(
      (session) => session.parentSession && children.add(session),
    ),
    vscode.debug.onDidTerminateDebugSession((session) => children.delete(session)),
  );

  // The socket lies in a directory that only the user who runs the tests can enter.
  const server = createServer(async (request, response) => {
    try {
      const { source, argument } = await json(request);
      const result = await new Function(`return ${source}`)()(vscode, argument);
      response.end(JSON.stringify({ result }));
    } catch (error) {
      response.end(JSON.stringify({ error: String(error.stack) }));
    }
  }).listen(process.env.DRIVER_SOCKET);
  context.subscriptions.push({ dispose: () => server.close() });
};

/** Extensions share this process, so for Torchloupe the path leads nowhere, whoever launched it. */
function hideSidecarSockets() {
  const { createConnection } = net;
  net.createConnection = (to, ...rest) => {
    const isSidecar = /torchloupe-\w+\/socket$/.test(to.path);
    return createConnection(isSidecar ? { path: `${to.path}-elsewhere` } : to, ...rest);
  };
}
