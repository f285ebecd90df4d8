// The debug types of Microsoft's Python Debugger and Jupyter extensions.

const vscode = require("vscode");

const KERNEL_TYPES = ["Python Kernel Debug Adapter", "Python Interactive Window Debug Adapter"];

exports.registerStandIn = (context) => {
  const python = process.env.DRIVER_PYTHON;
  const kernel = context.asAbsolutePath("kernel.py");
  context.subscriptions.push(
    vscode.debug.registerDebugAdapterDescriptorFactory("debugpy", {
      createDebugAdapterDescriptor: ({ configuration: { connect } }) =>
        connect
          ? new vscode.DebugAdapterServer(connect.port, connect.host)
          : new vscode.DebugAdapterExecutable(python, ["-m", "debugpy.adapter"]),
    }),
    ...KERNEL_TYPES.map((type) =>
      vscode.debug.registerDebugAdapterDescriptorFactory(type, {
        createDebugAdapterDescriptor: ({ configuration: { cells } }) =>
          new vscode.DebugAdapterExecutable(python, [kernel, JSON.stringify(cells)]),
      }),
    ),
    vscode.debug.onDidStartDebugSession(async (session) => {
      for (const { code } of session.configuration.cells ?? [])
        await session.customRequest("dumpCell", { code });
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
