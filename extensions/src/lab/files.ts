/** Trace files: opening them from the file browser, and exporting a trace as a page. */

import { ILayoutRestorer, JupyterFrontEnd } from "@jupyterlab/application";
import { Notification, WidgetTracker } from "@jupyterlab/apputils";
import { ABCWidgetFactory, Base64ModelFactory, DocumentRegistry, DocumentWidget } from "@jupyterlab/docregistry";
import { Contents } from "@jupyterlab/services";
import { h } from "../dom";
import { Payload } from "../model";
import { request } from "./server";
import { icon, TraceWidget } from "./widget";

/** The standalone viewer's code, which build.mjs puts here. */
declare const VIEWER_SOURCE: string;

const NAME = "tensor-workbench-trace";
const FACTORY = "Trace";
const SUFFIXES = [".wbtrace", ".trace", ".fxt", ".trace.json"];
const EXTENSIONS = [...SUFFIXES, ...[...SUFFIXES, ".json"].map((suffix) => `${suffix}.gz`)];
const POLL_MS = 1500;

/** The server reads the file, so the browser need not fetch it. */
class UnreadModelFactory extends Base64ModelFactory {
  get name(): string {
    return NAME;
  }

  get fileFormat(): Contents.FileFormat {
    return null;
  }
}

type Show = (widget: TraceWidget, payload: Payload, path: string) => void;

/** Show the file, and again whenever it is rewritten while it is in sight. */
async function follow(app: JupyterFrontEnd, widget: DocumentWidget<TraceWidget>, show: Show): Promise<void> {
  const { content, context } = widget;
  content.say(`Reading ${context.path}…`);
  for (let seen: string | undefined; !widget.isDisposed; await new Promise((wake) => setTimeout(wake, POLL_MS))) {
    if (seen && (!widget.isVisible || document.hidden)) continue;
    const file = await app.serviceManager.contents.get(context.path, { content: false }).catch(() => null);
    const stamp = file ? `${file.last_modified} ${file.size}` : (seen ?? "missing");
    if (stamp === seen) continue;
    seen = stamp;
    await request<Payload>(app, "trace", { path: context.localPath }).then(
      (payload) => content.isDisposed || show(content, payload, context.localPath),
      (error: Error) => content.say(`This file cannot be shown: ${error.message}`),
    );
  }
}

export function openTraceFiles(app: JupyterFrontEnd, restorer: ILayoutRestorer | null, show: Show): void {
  const tracker = new WidgetTracker<DocumentWidget<TraceWidget>>({ namespace: NAME });
  class Factory extends ABCWidgetFactory<DocumentWidget<TraceWidget>> {
    protected createNewWidget(context: DocumentRegistry.Context): DocumentWidget<TraceWidget> {
      // The model is empty, and Save All would try to write it over the file.
      context.save = async () => {};
      context.saveAs = async () => {
        Notification.info("To copy a trace, duplicate its file, or export it as a page.", { autoClose: 5000 });
        return false;
      };
      const widget = new DocumentWidget({ content: new TraceWidget(), context });
      widget.toolbar.hide();
      widget.title.icon = icon;
      context.pathChanged.connect(() => tracker.save(widget));
      follow(app, widget, show);
      return widget;
    }
  }
  const registry = app.docRegistry;
  const factory = new Factory({
    name: FACTORY,
    modelName: NAME,
    fileTypes: [NAME, "json"],
    defaultFor: [NAME],
    readOnly: true,
  });
  factory.widgetCreated.connect((_, widget) => tracker.add(widget));
  registry.addFileType({ name: NAME, displayName: "Trace", extensions: EXTENSIONS, fileFormat: "base64", icon });
  registry.addModelFactory(new UnreadModelFactory());
  registry.addWidgetFactory(factory);
  restorer?.restore(tracker, {
    command: "docmanager:open",
    args: (widget) => ({ path: widget.context.path, factory: FACTORY }),
    name: (widget) => widget.context.path,
  });
}

/** Download a page that needs neither a kernel nor a network. */
export async function exportPage(payload: Payload, name: string): Promise<void> {
  const gzipped = new Blob([JSON.stringify(payload)]).stream().pipeThrough(new CompressionStream("gzip"));
  const bytes = new Uint8Array(await new Response(gzipped).arrayBuffer());
  const packed = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
  const page =
    '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">' +
    `<title>${name.replaceAll("&", "&amp;").replaceAll("<", "&lt;")} · Tensor Workbench</title>` +
    '<body data-tensor-workbench-page style="margin:0">' +
    `<div><script type="application/x-tensor-workbench">${packed}</script></div><script>${VIEWER_SOURCE}</script>`;
  const href = URL.createObjectURL(new Blob([page], { type: "text/html" }));
  h("a", { href, download: `${name.replace(/[^\p{L}\p{N}_.]+/gu, "-").replace(/^-|-$/g, "")}.html` }).click();
  URL.revokeObjectURL(href);
}
