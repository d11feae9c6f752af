/** The palette's commands. Each acts on the document in sight, and is off where that is not one for it. */

import { JupyterFrontEnd } from "@jupyterlab/application";
import { ICommandPalette, MainAreaWidget } from "@jupyterlab/apputils";
import { CodeCell } from "@jupyterlab/cells";
import { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";
import { OutputArea } from "@jupyterlab/outputarea";
import { exportPage } from "./files";
import { tracesOf } from "./sidebar";
import { traceName, TraceWidget } from "./widget";

const CELL_COMMANDS = {
  trace: "Trace Current Cell",
  magic_trace: "Profile Current Cell",
  nans: "Find NaNs in Current Cell",
  layers: "Show Layers of Current Cell",
  memory: "Show Memory of Current Cell",
  values: "Show Values in Current Cell",
};
// `%%time` gives way too, since it would hide the lines of the cell.
const OWN_MAGIC = /^\s*%%(trace|batching|guards|magic_trace|nans|layers|memory|values|time)\b(.*)(?:\n|$)/;
// What every magic takes, but for the file to write, which is meant for the cell's own view.
const SHARED_OPTIONS = /(?<=\s)(?:-o|--as|--limit)[ =]\s*\S+/g;

function under(magic: string, source: string): string {
  const own = OWN_MAGIC.exec(source);
  if (!own) return `%%${magic} --first-line 1\n${source}`;
  const options = own[1] === magic ? [own[2]] : (own[2].split("#")[0].match(SHARED_OPTIONS) ?? []);
  return `%%${magic} ${options.join(" ").trim()}\n${source.slice(own[0].length)}`;
}

/** Run the active cell under a magic, leaving its source as it is. */
async function runUnder(magic: string, notebook: NotebookPanel): Promise<void> {
  const cell = notebook.content.activeCell as CodeCell;
  const code = under(magic, cell.model.sharedModel.getSource());
  const { sessionContext } = notebook;
  await sessionContext.session!.kernel!.requestExecute({ code: "%load_ext tensor_workbench", silent: true }).done;
  const reply = await OutputArea.execute(code, cell.outputArea, sessionContext, { cellId: cell.model.id });
  cell.model.executionCount = reply?.content.execution_count ?? null;
}

export function addCommands(app: JupyterFrontEnd, notebooks: INotebookTracker, palette: ICommandPalette | null): void {
  const add = (name: string, label: string, action: () => (() => unknown) | undefined) => {
    const command = `tensor-workbench:${name}`;
    app.commands.addCommand(command, { label, isEnabled: () => !!action(), execute: () => action()?.() });
    palette?.addItem({ command, category: "Tensor Workbench" });
  };
  const inSight = () => (notebooks.currentWidget === app.shell.currentWidget ? notebooks.currentWidget : null);

  for (const [magic, label] of Object.entries(CELL_COMMANDS)) {
    add(magic, label, () => {
      const notebook = inSight();
      const runnable = notebook?.content.activeCell?.model.type === "code" && notebook.sessionContext.session?.kernel;
      return runnable ? () => runUnder(magic, notebook) : undefined;
    });
  }
  add("export", "Export Trace as HTML", () => {
    const content = (app.shell.currentWidget as MainAreaWidget | null)?.content;
    const own = content instanceof TraceWidget ? content : undefined;
    const payload = own ? own.payload : tracesOf(inSight()?.content.activeCell?.model).at(-1);
    return payload && (() => exportPage(payload, own?.name ?? traceName(payload, inSight())));
  });
}
