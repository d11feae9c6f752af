/** Keeping `wb.explore`'s trace in step with its controls after a reload, when JupyterLab has forgotten display ids. */

import { ICodeCellModel } from "@jupyterlab/cells";
import { INotebookTracker } from "@jupyterlab/notebook";
import { KernelMessage } from "@jupyterlab/services";

const mark = (metadata: Record<string, unknown>) =>
  metadata["tensor-workbench"] as { explorer: string; revision: number } | undefined;

export function followExplorers(notebooks: INotebookTracker): void {
  notebooks.widgetAdded.connect((_, notebook) =>
    notebook.sessionContext.iopubMessage.connect((_, message) => {
      if (!KernelMessage.isUpdateDisplayDataMsg(message)) return;
      const { data, metadata } = message.content;
      const latest = mark(metadata);
      for (const { model } of latest ? notebook.content.widgets : []) {
        const outputs = model.type === "code" ? (model as ICodeCellModel).outputs : null;
        for (let i = 0; outputs && i < outputs.length; i++) {
          const shown = mark(outputs.get(i).metadata);
          if (shown?.explorer === latest!.explorer && shown.revision < latest!.revision) {
            outputs.set(i, { output_type: "display_data", data, metadata });
          }
        }
      }
    }),
  );
}
