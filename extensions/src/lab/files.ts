/** Trace files: opening them from the file browser, and exporting a trace as a page. */

import { JupyterFrontEnd } from "@jupyterlab/application";
import { ABCWidgetFactory, Base64ModelFactory, DocumentRegistry, DocumentWidget } from "@jupyterlab/docregistry";
import { Contents } from "@jupyterlab/services";
import { h } from "../dom";
import { Payload } from "../model";
import { request } from "./server";
import { icon, TraceWidget } from "./widget";

/** The standalone viewer's code, which build.mjs puts here. */
declare const VIEWER_SOURCE: string;

const NAME = "tensor-workbench-trace";
const EXTENSIONS = [".wbtrace", ".trace", ".fxt", ".trace.json"].flatMap((extension) => [extension, `${extension}.gz`]);

/** The server reads the file, so the browser need not fetch it. */
class UnreadModelFactory extends Base64ModelFactory {
  get name(): string {
    return NAME;
  }

  get fileFormat(): Contents.FileFormat {
    return null;
  }
}

export function openTraceFiles(app: JupyterFrontEnd, show: (widget: TraceWidget, payload: Payload) => void): void {
  class Factory extends ABCWidgetFactory<DocumentWidget<TraceWidget>> {
    protected createNewWidget(context: DocumentRegistry.Context): DocumentWidget<TraceWidget> {
      const content = new TraceWidget();
      content.say(`Reading ${context.path}…`);
      request<Payload>(app, "trace", { path: context.localPath }).then(
        (payload) => content.isDisposed || show(content, payload),
        (error: Error) => content.say(`This file cannot be shown: ${error.message}`),
      );
      const widget = new DocumentWidget({ content, context });
      widget.toolbar.hide();
      widget.title.icon = icon;
      return widget;
    }
  }
  const registry = app.docRegistry;
  registry.addFileType({ name: NAME, displayName: "Trace", extensions: EXTENSIONS, fileFormat: "base64", icon });
  registry.addModelFactory(new UnreadModelFactory());
  registry.addWidgetFactory(
    new Factory({ name: "Trace", modelName: NAME, fileTypes: [NAME, "json"], defaultFor: [NAME], readOnly: true }),
  );
}

/** Download a page that needs neither a kernel nor a network. */
export async function exportPage(payload: Payload): Promise<void> {
  const gzipped = new Blob([JSON.stringify(payload)]).stream().pipeThrough(new CompressionStream("gzip"));
  const bytes = new Uint8Array(await new Response(gzipped).arrayBuffer());
  const packed = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
  const page =
    '<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>Trace · Tensor Workbench</title>' +
    '<body data-tensor-workbench-page style="margin:0">' +
    `<div><script type="application/x-tensor-workbench">${packed}</script></div><script>${VIEWER_SOURCE}</script>`;
  const href = URL.createObjectURL(new Blob([page], { type: "text/html" }));
  h("a", { href, download: "trace.html" }).click();
  URL.revokeObjectURL(href);
}
