// The debug types of Microsoft's Python Debugger and Jupyter extensions.

const vscode = require("vscode");

exports.registerStandIn = (context) => {
  const python = process.env.DRIVER_PYTHON;
  const kernel = context.asAbsolutePath("kernel.py");
  const createDebugAdapterDescriptor = ({ configuration: { connect, cells, requests } }) => {
    if (connect) return new vscode.DebugAdapterServer(connect.port, connect.host);
    const args = cells ? [kernel, JSON.stringify({ cells, requests })] : ["-m", "debugpy.adapter"];
    return new vscode.DebugAdapterExecutable(python, args);
  };
  context.subscriptions.push(
    ...context.extension.packageJSON.contributes.debuggers.map(({ type }) =>
      vscode.debug.registerDebugAdapterDescriptorFactory(type, { createDebugAdapterDescriptor }),
    ),
    // Jupyter sends some requests through the editor, where other extensions see them.
    vscode.debug.onDidStartDebugSession(async (session) => {
      for (const request of session.configuration.requests ?? [])
        await session.customRequest(...request);
    }),
    // In place of the Interactive Window: its file is a list of each cell's metadata.
    vscode.workspace.registerNotebookSerializer("stand-in", {
      deserializeNotebook: (bytes) =>
        new vscode.NotebookData(JSON.parse(Buffer.from(bytes).toString()).map(cellWith)),
    }),
  );
};

function cellWith(metadata) {
  const cell = new vscode.NotebookCellData(vscode.NotebookCellKind.Code, "", "python");
  return Object.assign(cell, { metadata });
}
