import { JupyterFrontEnd } from "@jupyterlab/application";
import { URLExt } from "@jupyterlab/coreutils";
import { ServerConnection } from "@jupyterlab/services";

/** Ask `_notebook/server.py`. */
export async function request<T>(app: JupyterFrontEnd, name: string, query: Record<string, string>): Promise<T> {
  const settings = app.serviceManager.serverSettings;
  const url = URLExt.join(settings.baseUrl, "tensor-workbench", name) + URLExt.objectToQueryString(query);
  const response = await ServerConnection.makeRequest(url, {}, settings);
  if (response.ok) return response.json();
  const body = await response.json().catch(() => null);
  throw new Error(body?.message ?? "the Jupyter server has no Tensor Workbench extension; restart it after installing");
}
