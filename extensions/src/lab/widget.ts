import { PathExt } from "@jupyterlab/coreutils";
import { NotebookPanel } from "@jupyterlab/notebook";
import { LabIcon } from "@jupyterlab/ui-components";
import { Widget } from "@lumino/widgets";
import { h } from "../dom";
import { Payload } from "../model";
import { Options, Viewer } from "../viewer";

export const icon = new LabIcon({
  name: "tensor-workbench:trace",
  svgstr:
    '<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24"><path class="jp-icon3 jp-icon-selectable" ' +
    'fill="#616161" d="M2 4h20v4H2zm0 6h11v4H2zm13 0h7v4h-7zM5 16h5v4H5zm10 0h4v4h-4z"/></svg>',
});

/** `training In[7]`, for a trace in `training.ipynb`. */
export const traceName = (payload: Payload, notebook?: NotebookPanel | null): string =>
  `${notebook ? PathExt.basename(notebook.context.path, ".ipynb") : ""} ${payload.title || "trace"}`.trim();

/** A viewer wherever JupyterLab wants a widget. */
export class TraceWidget extends Widget {
  payload?: Payload;
  viewer?: Viewer;
  /** What its tab and its exported page are called. */
  name = "Trace";

  display(payload: Payload, options: Options): void {
    const tab = options.tab ?? (payload?.preferred === this.payload?.preferred ? this.viewer?.tab : undefined);
    this.viewer?.dispose();
    this.payload = payload;
    this.viewer = new Viewer(payload, { ...options, tab });
    this.node.replaceChildren(this.viewer.node);
  }

  say(message: string): void {
    this.viewer?.dispose();
    this.payload = undefined;
    this.node.replaceChildren(
      h("p", { role: "status", style: "padding:24px;color:var(--jp-ui-font-color1)" }, message),
    );
  }

  dispose(): void {
    this.viewer?.dispose();
    super.dispose();
  }
}
