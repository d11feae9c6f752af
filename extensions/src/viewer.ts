/** One trace on screen: a tab for each view, and the selection that they share. */

import { fill, h, keepKeys, prose } from "./dom";
import { Context, Drawing, PAYLOAD_VERSION, Payload, Place, Report, Selection } from "./model";
import css from "./viewer.css";
import { VIEWS } from "./views";

export interface Options {
  full?: boolean;
  /** The tab to open instead of the payload's preferred one. */
  tab?: string;
  jump?(place: Place): void;
  /** Buttons for the header, by label. */
  actions?: Record<string, () => void>;
}

interface Tab {
  report: Report;
  button: HTMLElement;
  panel: HTMLElement;
  drawing?: Drawing;
  seen?: Selection;
}

export class Viewer {
  readonly node = h("div.tensor-workbench");
  private root: HTMLElement;
  private tabs: Tab[] = [];
  private current?: Tab;
  private selection?: Selection;
  private probe = h("i", { hidden: true });
  private resized = new ResizeObserver(() => this.refresh());
  private themed = new MutationObserver(() => this.refresh());
  private scheme = matchMedia("(prefers-color-scheme: dark)");

  constructor(
    private payload: Payload,
    private options: Options = {},
  ) {
    this.root = h(options.full ? "div.viewer.full" : "div.viewer");
    // A shadow root keeps the notebook's styles out, while its theme variables pass through.
    const styles = [css, ...Object.values(VIEWS).map((view) => view.css)];
    this.node.attachShadow({ mode: "open" }).append(h("style", styles.join("\n")), this.root, this.probe);
    if (options.full) this.node.style.height = "100%";
    if (payload?.version !== PAYLOAD_VERSION || !Array.isArray(payload.views)) {
      fill(this.root, h("p.finding.error", "This trace needs another version of the Tensor Workbench extension."));
      return;
    }
    this.tabs = payload.views.map((report) => this.makeTab(report));
    const actions = Object.entries(options.actions ?? {});
    fill(
      this.root,
      h(
        "header",
        h(
          "div",
          { role: "tablist", onkeydown: (e: KeyboardEvent) => this.step(e) },
          this.tabs.map((t) => t.button),
        ),
        h("span.title.muted.clip", payload.title),
        actions.map(([label, onclick]) => h("button.link", { onclick }, label)),
      ),
      this.tabs.map((tab) => tab.panel),
    );
    keepKeys(this.node);
    const find = (id?: string) => this.tabs.find((tab) => tab.report.id === id);
    this.open(find(options.tab) ?? find(payload.preferred) ?? this.tabs[0]);
    this.resized.observe(this.node);
    this.themed.observe(document.body, { attributeFilter: ["data-jp-theme-name", "data-vscode-theme-name"] });
    this.scheme.onchange = () => this.refresh();
  }

  get tab(): string | undefined {
    return this.current?.report.id;
  }

  dispose(): void {
    this.resized.disconnect();
    this.themed.disconnect();
    this.scheme.onchange = null;
    for (const tab of this.tabs) tab.drawing?.dispose?.();
  }

  private makeTab(report: Report): Tab {
    const notes = [...report.notes, ...this.payload.notes];
    const tab: Tab = {
      report,
      button: h(`button.${report.tone}`, { role: "tab", onclick: () => this.open(tab) }, report.title),
      panel: h(
        "div",
        { role: "tabpanel", "aria-label": report.title },
        h(`p.finding.${report.tone}`, prose(report.finding)),
        h("div.body"),
        notes.map((note) => h("p.note", prose(note))),
      ),
    };
    return tab;
  }

  private open(chosen: Tab): void {
    this.current = chosen;
    for (const tab of this.tabs) {
      tab.panel.hidden = tab !== chosen;
      tab.button.tabIndex = tab === chosen ? 0 : -1;
      tab.button.setAttribute("aria-selected", String(tab === chosen));
    }
    this.refresh();
  }

  private step(event: KeyboardEvent): void {
    const by = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!by) return;
    const next = this.tabs.at((this.tabs.indexOf(this.current!) + by) % this.tabs.length)!;
    this.open(next);
    next.button.focus();
  }

  private refresh(): void {
    const tab = this.current;
    if (!tab || !this.node.offsetWidth) return;
    if (tab.drawing) tab.drawing.redraw?.();
    else tab.drawing = this.draw(tab);
    if (this.selection && tab.seen !== this.selection) tab.drawing.reveal?.((tab.seen = this.selection));
  }

  private draw(tab: Tab): Drawing {
    const body = tab.panel.querySelector<HTMLElement>(".body")!;
    if (!tab.report.data) return {};
    try {
      return VIEWS[tab.report.id].draw(body, tab.report.data as never, this.context(tab));
    } catch (error) {
      fill(body, h("p.note", `This view could not be drawn: ${error}`));
      return {};
    }
  }

  private context(tab: Tab): Context {
    const { places } = this.payload;
    const jump = (index: number) => this.options.jump?.(places[index]);
    return {
      places,
      full: !!this.options.full,
      jump,
      select: (selection) => (this.selection = tab.seen = selection),
      link: (index) => {
        const place = places[index ?? -1];
        if (!place) return h("span");
        const onclick = (event: Event) => {
          event.stopPropagation();
          jump(index!);
        };
        const label = `${place.label}:${place.line}`;
        return this.options.jump
          ? h("button.link", { title: place.text, onclick }, label)
          : h("span.link", { title: place.text, style: "text-decoration:none;color:var(--muted)" }, label);
      },
      color: (value) => {
        this.probe.style.color = value;
        return getComputedStyle(this.probe).color;
      },
    };
  }
}
