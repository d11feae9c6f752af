/** The JupyterLab plugin: trace outputs, the side panel, trace files and palette commands. */

import { JupyterFrontEnd, JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette, MainAreaWidget } from "@jupyterlab/apputils";
import { CodeCell } from "@jupyterlab/cells";
import { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";
import { OutputArea } from "@jupyterlab/outputarea";
import { IRenderMime, IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { MIME_TYPE, Payload } from "../model";
import { exportPage, openTraceFiles } from "./files";
import { jump } from "./jump";
import { Sidebar, tracesOf } from "./sidebar";
import { icon, TraceWidget } from "./widget";

const CELL_COMMANDS = {
  trace: "Trace Current Cell",
  magic_trace: "Profile Current Cell",
  nans: "Find NaNs in Current Cell",
};

/** Run the active cell under a magic, leaving its source as it is. */
async function runUnder(magic: string, notebook: NotebookPanel): Promise<void> {
  const cell = notebook.content.activeCell as CodeCell;
  const source = cell.model.sharedModel.getSource();
  const own = /^\s*%%(trace|batching|guards|magic_trace|nans)\b.*\n/.exec(source);
  const code = own ? `%%${magic}\n${source.slice(own[0].length)}` : `%%${magic} --first-line 1\n${source}`;
  const { sessionContext } = notebook;
  await sessionContext.session!.kernel!.requestExecute({ code: "%load_ext tensor_workbench", silent: true }).done;
  const reply = await OutputArea.execute(code, cell.outputArea, sessionContext, { cellId: cell.model.id });
  cell.model.executionCount = reply?.content.execution_count ?? null;
}

function activate(
  app: JupyterFrontEnd,
  rendermime: IRenderMimeRegistry,
  notebooks: INotebookTracker,
  palette: ICommandPalette | null,
): void {
  const showFull = (widget: TraceWidget, payload: Payload, notebook?: NotebookPanel | null, tab?: string) =>
    widget.display(payload, {
      full: true,
      tab,
      jump: (place) => jump(app, place, notebook ?? notebooks.currentWidget),
      actions: { export: () => exportPage(payload) },
    });

  const openInMain = (payload: Payload, notebook?: NotebookPanel | null, tab?: string) => {
    const widget = new MainAreaWidget({ content: new TraceWidget() });
    widget.toolbar.hide();
    widget.title.label = payload.title || "Trace";
    widget.title.icon = icon;
    showFull(widget.content, payload, notebook, tab);
    app.shell.add(widget, "main");
  };

  class Output extends TraceWidget implements IRenderMime.IRenderer {
    async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
      const payload = model.data[MIME_TYPE] as unknown as Payload;
      const notebook = () => notebooks.find((panel) => panel.node.contains(this.node)) ?? notebooks.currentWidget;
      this.display(payload, {
        jump: (place) => jump(app, place, notebook()),
        actions: { open: () => openInMain(payload, notebook(), this.viewer?.tab), export: () => exportPage(payload) },
      });
    }
  }

  // Safe, because a viewer writes strings only as text: it works in notebooks that are not trusted.
  rendermime.addFactory({ safe: true, mimeTypes: [MIME_TYPE], createRenderer: () => new Output() }, 0);
  openTraceFiles(app, showFull);
  app.shell.add(new Sidebar(notebooks, openInMain), "left", { rank: 450 });

  const addCommand = (name: string, label: string, isEnabled: () => boolean, execute: () => unknown) => {
    const command = `tensor-workbench:${name}`;
    app.commands.addCommand(command, { label, isEnabled, execute });
    palette?.addItem({ command, category: "Tensor Workbench" });
  };
  const runnable = () =>
    notebooks.activeCell?.model.type === "code" && !!notebooks.currentWidget?.sessionContext.session?.kernel;
  for (const [magic, label] of Object.entries(CELL_COMMANDS)) {
    addCommand(magic, label, runnable, () => runnable() && runUnder(magic, notebooks.currentWidget!));
  }
  const currentTrace = (): Payload | undefined => {
    const content = (app.shell.currentWidget as MainAreaWidget | null)?.content;
    return content instanceof TraceWidget ? content.payload : tracesOf(notebooks.activeCell?.model).at(-1);
  };
  addCommand(
    "export",
    "Export Trace as HTML",
    () => !!currentTrace(),
    () => currentTrace() && exportPage(currentTrace()!),
  );
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "tensor-workbench:plugin",
  description: "Draws Tensor Workbench's traces.",
  autoStart: true,
  requires: [IRenderMimeRegistry, INotebookTracker],
  optional: [ICommandPalette],
  activate,
};

export default plugin;
