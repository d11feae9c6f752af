/** Selecting a traced line in the cell or file that holds it. */

import { JupyterFrontEnd } from "@jupyterlab/application";
import { Notification } from "@jupyterlab/apputils";
import { ICodeCellModel } from "@jupyterlab/cells";
import { PathExt } from "@jupyterlab/coreutils";
import { CodeEditor } from "@jupyterlab/codeeditor";
import { IDocumentWidget } from "@jupyterlab/docregistry";
import { NotebookPanel } from "@jupyterlab/notebook";
import { Cell, Place } from "../model";
import { findText, followLine } from "./lines";
import { request } from "./server";

/** Where a trace is shown: in or from a notebook, or as a file. */
export interface Origin {
  notebook?: NotebookPanel | null;
  path: string;
}

function selectLine(editor: CodeEditor.IEditor, line: number): void {
  const text = editor.getLine(line) ?? "";
  editor.focus();
  editor.setSelection({ start: { line, column: Math.max(0, text.search(/\S/)) }, end: { line, column: text.length } });
  editor.revealPosition({ line, column: 0 });
}

const codeCells = (notebook: NotebookPanel) =>
  notebook.content.widgets.map(({ model }) => model as ICodeCellModel).filter((model) => model.type === "code");

/** The cell with the id that was kept. An older notebook saves no ids, so there its run and its text must tell. */
function findCell(notebook: NotebookPanel, place: Place, cell?: Cell): ICodeCellModel | undefined {
  const cells = codeCells(notebook);
  const byId = cells.find((model) => model.id === cell?.id);
  if (byId) return byId;
  const alike = cells.filter((model) => {
    const source = model.sharedModel.getSource();
    return cell?.source ? source.trim() === cell.source.trim() : !!place.text && source.includes(place.text);
  });
  const sameRun = alike.filter((model) => place.label === `In[${model.executionCount}]`);
  return [sameRun, cell?.id ? [] : alike].find((found) => found.length === 1)?.[0];
}

/** The notebook that shows the trace if it has the cell, and otherwise the one that the trace names. */
async function findNotebook(app: JupyterFrontEnd, place: Place, origin: Origin, cell?: Cell): Promise<NotebookPanel> {
  const shown = origin.notebook?.isDisposed ? null : origin.notebook;
  if (shown && (!cell?.notebook || findCell(shown, place, cell))) return shown;
  const own = origin.notebook && origin.notebook.isDisposed && !cell?.notebook;
  const file = own ? PathExt.basename(origin.path) : cell?.notebook;
  if (!file) throw new Error("the trace does not say which notebook it came from");
  if (shown && PathExt.basename(shown.context.path) === file) return shown;
  const { path } = await request<{ path: string }>(app, "source", { file, near: origin.path }).catch(() => {
    if (!shown) throw new Error(`its notebook, ${file}, was not found`);
    return { path: shown.context.path }; // It was renamed.
  });
  const notebook: NotebookPanel = await app.commands.execute("docmanager:open", { path, factory: "Notebook" });
  await notebook.context.ready;
  await notebook.revealed;
  return notebook;
}

async function jumpToCell(app: JupyterFrontEnd, place: Place, origin: Origin, kept?: Cell): Promise<void> {
  const notebook = await findNotebook(app, place, origin, kept);
  const model = findCell(notebook, place, kept);
  if (!model) throw new Error("its cell is gone, or cannot be told from another");
  const source = model.sharedModel.getSource();
  // IPython numbers lines after it has dropped leading blanks and joined a magic's continued lines.
  const blanks = source.split("\n").findIndex((text) => text.trim());
  const line = kept?.source
    ? followLine(kept.source, source, findText(kept.source, place.text, place.line - 1))
    : findText(source, place.text, place.line - 1 + blanks);
  const index = notebook.content.widgets.findIndex((widget) => widget.model === model);
  const { content } = notebook;
  app.shell.activateById(notebook.id);
  content.deselectAll();
  content.activeCellIndex = index;
  const cell = content.activeCell!;
  cell.inputHidden = false;
  await content.scrollToItem(index, "auto");
  await cell.ready;
  // The shell hands the focus to a newly activated notebook on the next frame.
  await new Promise(requestAnimationFrame);
  content.mode = "edit";
  selectLine(cell.editor!, line);
}

async function jumpToFile(app: JupyterFrontEnd, place: Place, origin: Origin): Promise<void> {
  const { path } = await request<{ path: string }>(app, "source", { file: place.file, near: origin.path });
  const document: IDocumentWidget = await app.commands.execute("docmanager:open", { path, factory: "Editor" });
  await document.context.ready;
  await document.revealed;
  const line = findText(document.context.model.toString(), place.text, place.line - 1);
  selectLine((document.content as unknown as { editor: CodeEditor.IEditor }).editor, line);
}

export function jump(app: JupyterFrontEnd, place: Place, origin: Origin, cell?: Cell): void {
  const done =
    cell || place.label.startsWith("In[") ? jumpToCell(app, place, origin, cell) : jumpToFile(app, place, origin);
  done.catch((error: Error) =>
    Notification.info(`Cannot go to ${place.label} line ${place.line}: ${error.message}.`, { autoClose: 5000 }),
  );
}
