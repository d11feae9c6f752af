/** Selecting a traced line in the cell or file that holds it. */

import { JupyterFrontEnd } from "@jupyterlab/application";
import { Notification } from "@jupyterlab/apputils";
import { ICodeCellModel } from "@jupyterlab/cells";
import { CodeEditor } from "@jupyterlab/codeeditor";
import { IDocumentWidget } from "@jupyterlab/docregistry";
import { NotebookPanel } from "@jupyterlab/notebook";
import { Place } from "../model";
import { request } from "./server";

function selectLine(editor: CodeEditor.IEditor, line: number): void {
  const text = editor.getLine(line) ?? "";
  editor.focus();
  editor.setSelection({ start: { line, column: Math.max(0, text.search(/\S/)) }, end: { line, column: text.length } });
  editor.revealPosition({ line, column: 0 });
}

/** Cells are edited, moved and run again, so the line's text counts for most, then its cell's number, then its own. */
function findLine(notebook: NotebookPanel, place: Place): { cell: number; line: number } | undefined {
  let best: { cell: number; line: number; score: number } | undefined;
  notebook.content.widgets.forEach(({ model }, cell) => {
    if (model.type !== "code") return;
    const sameRun = place.label === `In[${(model as ICodeCellModel).executionCount}]`;
    const lines = model.sharedModel.getSource().split("\n");
    const expected = place.line - 1 + lines.findIndex((text) => text.trim()); // IPython drops leading blank lines.
    lines.forEach((text, line) => {
      const sameText =
        place.text !== "" && (text.trim() === place.text || (/^\s*%/.test(text) && text.includes(place.text)));
      if (!sameText && !sameRun) return;
      const score = 4 * Number(sameText) + 2 * Number(sameRun) + 1 / (1 + Math.abs(line - expected));
      if (score > (best?.score ?? 0)) best = { cell, line, score };
    });
  });
  return best;
}

async function jumpToCell(app: JupyterFrontEnd, place: Place, notebook?: NotebookPanel | null): Promise<void> {
  const found = notebook && !notebook.isDisposed && findLine(notebook, place);
  if (!found) throw new Error("no cell of the notebook holds it now");
  const { content } = notebook;
  app.shell.activateById(notebook.id);
  content.deselectAll();
  content.activeCellIndex = found.cell;
  const cell = content.activeCell!;
  cell.inputHidden = false;
  await content.scrollToItem(found.cell, "auto");
  await cell.ready;
  // The shell hands the focus to a newly activated notebook on the next frame.
  await new Promise(requestAnimationFrame);
  content.mode = "edit";
  selectLine(cell.editor!, found.line);
}

async function jumpToFile(app: JupyterFrontEnd, place: Place): Promise<void> {
  const { path } = await request<{ path: string }>(app, "source", { file: place.file });
  const document: IDocumentWidget = await app.commands.execute("docmanager:open", { path, factory: "Editor" });
  await document.revealed;
  selectLine((document.content as unknown as { editor: CodeEditor.IEditor }).editor, place.line - 1);
}

export function jump(app: JupyterFrontEnd, place: Place, notebook?: NotebookPanel | null): void {
  (place.label.startsWith("In[") ? jumpToCell(app, place, notebook) : jumpToFile(app, place)).catch((error: Error) =>
    Notification.info(`Cannot go to ${place.label} line ${place.line}: ${error.message}.`, { autoClose: 5000 }),
  );
}
