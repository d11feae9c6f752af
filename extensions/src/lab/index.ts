/** The JupyterLab plugin: trace outputs, the side panel, trace files and palette commands. */

import { ILayoutRestorer, JupyterFrontEnd, JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette, MainAreaWidget } from "@jupyterlab/apputils";
import { PathExt } from "@jupyterlab/coreutils";
import { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";
import { IRenderMime, IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { MIME_TYPE, Payload } from "../model";
import { Options } from "../viewer";
import { renderCards } from "./cards";
import { addCommands } from "./commands";
import { followExplorers } from "./explorers";
import { exportPage, openTraceFiles } from "./files";
import { jump, Origin } from "./jump";
import { payloadOf, Sidebar } from "./sidebar";
import { icon, traceName, TraceWidget } from "./widget";

function activate(
  app: JupyterFrontEnd,
  rendermime: IRenderMimeRegistry,
  notebooks: INotebookTracker,
  palette: ICommandPalette | null,
  restorer: ILayoutRestorer | null,
): void {
  const originOf = (notebook?: NotebookPanel | null): Origin => ({ notebook, path: notebook?.context.localPath ?? "" });
  const jumping =
    (payload: Payload, origin: () => Origin): Options["jump"] =>
    (place) =>
      jump(app, place, origin(), payload.cells?.[place.file]);

  const showFull = (widget: TraceWidget, payload: Payload, origin: Origin, tab?: string) => {
    const actions = { export: () => exportPage(payload, widget.name) };
    widget.display(payload, { full: true, tab, jump: jumping(payload, () => origin), actions });
  };

  const openInMain = (payload: Payload, notebook?: NotebookPanel | null, tab?: string) => {
    const widget = new MainAreaWidget({ content: new TraceWidget() });
    widget.toolbar.hide();
    widget.title.label = widget.content.name = traceName(payload, notebook);
    widget.title.icon = icon;
    showFull(widget.content, payload, originOf(notebook), tab);
    app.shell.add(widget, "main");
  };

  class Output extends TraceWidget implements IRenderMime.IRenderer {
    async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
      const payload = payloadOf(model.data);
      const notebook = () => notebooks.find((panel) => panel.node.contains(this.node));
      this.display(payload, {
        jump: jumping(payload, () => originOf(notebook() ?? notebooks.currentWidget)),
        actions: {
          open: () => openInMain(payload, notebook(), this.viewer?.tab),
          export: () => exportPage(payload, traceName(payload, notebook())),
        },
      });
    }
  }

  // Safe, because a viewer writes strings only as text: it works in notebooks that are not trusted.
  rendermime.addFactory({ safe: true, mimeTypes: [MIME_TYPE], createRenderer: () => new Output() }, 0);
  renderCards(rendermime, notebooks);
  followExplorers(notebooks);
  openTraceFiles(app, restorer, (widget, payload, path) => {
    widget.name = PathExt.basename(path).replace(/\.\w+?(\.gz)?$/, "");
    showFull(widget, payload, { path });
  });
  addCommands(app, notebooks, palette);
  app.shell.add(new Sidebar(notebooks, openInMain), "left", { rank: 450 });
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "tensor-workbench:plugin",
  description: "Draws Tensor Workbench's traces.",
  autoStart: true,
  requires: [IRenderMimeRegistry, INotebookTracker],
  optional: [ICommandPalette, ILayoutRestorer],
  activate,
};

export default plugin;
