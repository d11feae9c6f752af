/** Tensor cards as outputs, and their questions to the kernel that holds the tensor. */

import { INotebookTracker } from "@jupyterlab/notebook";
import { IRenderMime, IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { Kernel, KernelMessage } from "@jupyterlab/services";
import { Widget } from "@lumino/widgets";
import { Ask, Card, CARD_MIME_TYPE, CardData } from "../card/card";
import { h } from "../dom";

const TARGET = "tensor-workbench.card";

/** On the kernel's main shell, where `createComm` would use a thread that reads the tensor while a cell runs. */
async function ask(kernel: Kernel.IKernelConnection | null | undefined, data: object): ReturnType<Ask> {
  let answer: Awaited<ReturnType<Ask>> = { missing: "the kernel that made it is not running" };
  if (!kernel) return answer;
  const comm_id = `card-${Math.random()}`;
  const send = (msgType: "comm_open" | "comm_close", content: object) => {
    const options = { msgType, channel: "shell", session: kernel.clientId, content: { comm_id, data, ...content } };
    return kernel.sendShellMessage(KernelMessage.createMessage(options as never) as never, false, true);
  };
  try {
    const future = send("comm_open", { target_name: TARGET });
    future.onIOPub = (message) => {
      if (!KernelMessage.isCommMsgMsg(message)) return;
      answer = message.content.data;
      send("comm_close", {}).done.catch(() => {});
    };
    await future.done;
  } catch {
    // The kernel died or was restarted, which is what the answer says.
  }
  return answer;
}

export function renderCards(rendermime: IRenderMimeRegistry, notebooks: INotebookTracker): void {
  class Output extends Widget implements IRenderMime.IRenderer {
    private card?: Card;

    async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
      const data = model.data[CARD_MIME_TYPE] as unknown as CardData;
      const notebook = () => notebooks.find((panel) => panel.node.contains(this.node)) ?? notebooks.currentWidget;
      this.card?.dispose();
      try {
        if (data.version !== 1) throw new Error("It needs another version of the extension");
        this.card = new Card(data, (request) => ask(notebook()?.sessionContext.session?.kernel, request));
        this.node.replaceChildren(this.card.node);
      } catch {
        this.node.replaceChildren(h("pre", String(model.data["text/plain"] ?? "")));
      }
    }

    dispose(): void {
      this.card?.dispose();
      super.dispose();
    }
  }
  rendermime.addFactory({ safe: true, mimeTypes: [CARD_MIME_TYPE], createRenderer: () => new Output() }, 0);
}
