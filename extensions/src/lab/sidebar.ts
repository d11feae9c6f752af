/** The side panel that lists the current notebook's traces. */

import { ICellModel, ICodeCellModel } from "@jupyterlab/cells";
import { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";
import { IRenderMime } from "@jupyterlab/rendermime";
import { Widget } from "@lumino/widgets";
import { fill, h, prose } from "../dom";
import { MIME_TYPE, Payload } from "../model";
import shared from "../viewer.css";
import css from "./sidebar.css";
import { icon } from "./widget";

/** An output's payload, with its text form. */
export const payloadOf = (data: IRenderMime.IMimeModel["data"]): Payload => ({
  ...(data[MIME_TYPE] as unknown as Payload),
  text: String(data["text/plain"] ?? ""),
});

export function tracesOf(cell?: ICellModel): Payload[] {
  if (cell?.type !== "code") return [];
  const { outputs } = cell as ICodeCellModel;
  return Array.from({ length: outputs.length }, (_, i) => payloadOf(outputs.get(i).data)).filter((payload) =>
    Array.isArray(payload.views),
  );
}

export class Sidebar extends Widget {
  private list = h("div.traces");
  private watched: NotebookPanel | null = null;
  private timer?: number;

  constructor(
    notebooks: INotebookTracker,
    private open: (payload: Payload, notebook: NotebookPanel) => void,
  ) {
    super();
    this.id = "tensor-workbench-traces";
    this.title.icon = icon;
    this.title.caption = "Traces";
    const host = h("div", { style: "height:100%" });
    host.attachShadow({ mode: "open" }).append(h("style", shared, css), this.list);
    this.node.append(host);
    notebooks.currentChanged.connect((_, notebook) => {
      this.watched?.model?.contentChanged.disconnect(this.schedule, this);
      this.watched = notebook;
      notebook?.model?.contentChanged.connect(this.schedule, this);
      this.schedule();
    });
  }

  private schedule(): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.update(), 200);
  }

  protected onAfterShow(): void {
    this.update();
  }

  protected onUpdateRequest(): void {
    if (!this.isVisible) return;
    const notebook = this.watched;
    const entries = (notebook?.content.widgets ?? []).flatMap(({ model }) =>
      tracesOf(model).map((payload) => {
        const report = payload.views.find((view) => view.id === payload.preferred) ?? payload.views[0];
        return h(
          `button.entry.${report.tone}`,
          { title: "Open in the main area", onclick: () => this.open(payload, notebook!) },
          h("div", h("b", report.title), h("span.muted", ` In[${(model as ICodeCellModel).executionCount ?? " "}]`)),
          h("p", prose(report.finding)),
        );
      }),
    );
    const hint = h(
      "p.muted",
      prose("None yet. Start a cell with `%%trace`, or run “Trace Current Cell” from the palette."),
    );
    fill(
      this.list,
      h("h4", notebook ? `Traces in ${notebook.title.label}` : "Traces"),
      entries.length ? entries : hint,
    );
  }
}
