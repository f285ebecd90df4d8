const { createServer } = require("node:http");
const { json } = require("node:stream/consumers");
const vscode = require("vscode");

exports.activate = (context) => {
  const python = process.env.DRIVER_PYTHON;
  const children = (globalThis.childSessions = new Set());
  context.subscriptions.push(
    vscode.debug.onDidStartDebugSession(
      (session) => session.parentSession && children.add(session),
    ),
    vscode.debug.onDidTerminateDebugSession((session) => children.delete(session)),
    vscode.debug.registerDebugAdapterDescriptorFactory("debugpy", {
      createDebugAdapterDescriptor: ({ configuration: { connect } }) =>
        connect
          ? new vscode.DebugAdapterServer(connect.port, connect.host)
          : new vscode.DebugAdapterExecutable(python, ["-m", "debugpy.adapter"]),
    }),
    vscode.debug.registerDebugAdapterDescriptorFactory("Python Kernel Debug Adapter", {
      createDebugAdapterDescriptor: () =>
        new vscode.DebugAdapterExecutable(python, [context.asAbsolutePath("kernel.py")]),
    }),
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
