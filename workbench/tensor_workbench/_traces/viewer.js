/* Built from extensions/src, sha256 38d148312a2253829882d43d54a1e738da55c5927099c80805809ff37fc808d5 */
"use strict";(()=>{function o(l,e,...t){let[r,...i]=l.split("."),a=document.createElement(r||"div");if(a.classList.add(...i.filter(Boolean)),e&&typeof e=="object"&&!(e instanceof Node)&&!Array.isArray(e))for(let[n,s]of Object.entries(e))typeof s=="function"?a.addEventListener(n.slice(2),s):s!=null&&a.setAttribute(n,String(s));else t.unshift(e);return d(a,t)}function d(l,...e){let t=e.flat(1/0).filter(r=>r||r===0);return l.replaceChildren(...t.map(r=>r instanceof Node?r:String(r))),l}function c(l){return l.split("`").map((e,t)=>t%2?o("code",e):e)}var b=`:host {
  display: block;
  width: 100%;
  min-width: 0;
  contain: inline-size;
  --fg: var(--jp-ui-font-color0, CanvasText);
  --bg: var(--jp-layout-color0, Canvas);
  --muted: color-mix(in srgb, var(--fg) 62%, var(--bg));
  --line: color-mix(in srgb, var(--fg) 14%, var(--bg));
  --panel: color-mix(in srgb, var(--fg) 3.5%, var(--bg));
  --selected: color-mix(in srgb, var(--accent) 16%, var(--bg));
  --hue-0: #3b82f6;
  --hue-1: #e8790c;
  --hue-2: #0fa37f;
  --hue-3: #a855f7;
  --hue-4: #e5488f;
  --hue-5: #0aa2c0;
  --hue-6: #a39500;
  --hue-7: #7c83f0;
  --accent: var(--hue-0);
  --good: var(--hue-2);
  --warning: var(--hue-1);
  --error: #e5484d;
  --mono: var(--jp-code-font-family, ui-monospace, Menlo, Consolas, monospace);
  font: 13px/1.45 var(--jp-ui-font-family, system-ui, sans-serif);
  color: var(--fg);
  text-align: left;
}
* { box-sizing: border-box; scrollbar-width: thin; scrollbar-color: var(--line) transparent; }
[hidden] { display: none !important; }
:focus-visible { outline: 2px solid var(--accent); outline-offset: -2px; }
.viewer { display: flex; flex-direction: column; overflow: hidden; container-type: inline-size;
  background: var(--bg); border: 1px solid var(--line); border-radius: 8px; }
.viewer.full { height: 100%; border: 0; border-radius: 0; }
.viewer > header { display: flex; flex: none; align-items: center; gap: 12px; padding: 0 8px;
  background: var(--panel); border-bottom: 1px solid var(--line); }
.viewer > header .title { flex: 1; text-align: right; }
button { font: inherit; color: inherit; background: none; border: 0; padding: 0; cursor: pointer; }
[role="tablist"] { display: flex; }
[role="tab"] { padding: 7px 10px 6px; color: var(--muted); font-weight: 500; border-bottom: 2px solid transparent; }
[role="tab"][aria-selected="true"] { color: var(--fg); border-color: var(--accent); }
[role="tab"].warning::after, [role="tab"].error::after { content: "\u25CF"; margin-left: 5px; font-size: 9px;
  vertical-align: 1px; color: var(--tone); }
[role="tabpanel"], .body { display: flex; flex-direction: column; min-height: 0; }
.full [role="tabpanel"], .full .body { flex: 1; }
.full .body { overflow: auto; }
.info { --tone: var(--accent); }
.good { --tone: var(--good); }
.warning { --tone: var(--warning); }
.error { --tone: var(--error); }
.finding { margin: 12px 14px; padding-left: 10px; font-size: 14px; border-left: 3px solid var(--tone);
  overflow-wrap: anywhere; }
.note { margin: 0; padding: 5px 14px; font-size: 12px; color: var(--muted); border-top: 1px solid var(--line); }
code, pre, .mono { font-family: var(--mono); font-size: 12px; }
p code { padding: 1px 4px; font-size: 0.9em; border-radius: 4px; background: color-mix(in srgb, var(--fg) 7%, transparent); }
pre { margin: 4px 0; padding: 8px 10px; max-height: 260px; overflow: auto; font-size: 11.5px;
  background: var(--bg); border: 1px solid var(--line); border-radius: 6px; }
.keyword { color: color-mix(in srgb, var(--hue-3) 75%, var(--fg)); }
.string, .number { color: color-mix(in srgb, var(--hue-2) 75%, var(--fg)); }
.comment, .muted { color: var(--muted); }
.clip { min-width: 0; overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
.grow { flex: 1; }
.figure { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.toolbar { display: flex; flex: none; flex-wrap: wrap; align-items: center; gap: 8px; padding: 0 14px 10px; }
input, select, .button { font: inherit; font-size: 12px; padding: 3px 9px; color: var(--fg); white-space: nowrap;
  background: var(--bg); border: 1px solid var(--line); border-radius: 6px; }
.button:hover, .button[aria-pressed="true"] { background: var(--selected); }
.link { flex: none; font: 11px var(--mono); white-space: nowrap; color: color-mix(in srgb, var(--accent) 80%, var(--fg)); }
.link:hover { text-decoration: underline; }
.chip { flex: none; display: inline-block; padding: 0 6px; font-size: 11px; line-height: 17px; font-weight: 500;
  white-space: nowrap; border-radius: 4px; color: color-mix(in srgb, var(--tint) 68%, var(--fg));
  background: color-mix(in srgb, var(--tint) 16%, transparent); }
.meter { flex: none; display: inline-flex; width: 52px; height: 5px; overflow: hidden; border-radius: 3px;
  background: color-mix(in srgb, var(--fg) 8%, transparent); }
section { margin-top: 12px; }
section p { margin: 2px 0; }
h4 { margin: 0 0 4px; font-size: 10.5px; font-weight: 600; letter-spacing: 0.06em; text-transform: uppercase; color: var(--muted); }
summary { cursor: pointer; }
table { width: 100%; border-collapse: collapse; font-size: 12px; }
th { font-weight: 500; color: var(--muted); text-align: left; }
th, td { padding: 4px 12px 4px 0; vertical-align: baseline; }
td { border-top: 1px solid var(--line); }
`;var u={};var p=class{constructor(e,t={}){this.payload=e;this.options=t;this.root=o(t.full?"div.viewer.full":"div.viewer");let r=[b,...Object.values(u).map(n=>n.css)];if(this.node.attachShadow({mode:"open"}).append(o("style",r.join(`
`)),this.root,this.probe),t.full&&(this.node.style.height="100%"),e?.version!==1||!Array.isArray(e.views)){d(this.root,o("p.finding.error","This trace needs another version of the Tensor Workbench extension."));return}this.tabs=e.views.map(n=>this.makeTab(n));let i=Object.entries(t.actions??{});d(this.root,o("header",o("div",{role:"tablist",onkeydown:n=>this.step(n)},this.tabs.map(n=>n.button)),o("span.title.muted.clip",e.title),i.map(([n,s])=>o("button.link",{onclick:s},n))),this.tabs.map(n=>n.panel)),this.node.addEventListener("keydown",n=>{n.ctrlKey||n.metaKey||n.key==="Escape"||n.shiftKey&&n.key==="Enter"||n.stopPropagation()});let a=n=>this.tabs.find(s=>s.report.id===n);this.open(a(t.tab)??a(e.preferred)??this.tabs[0]),this.resized.observe(this.node),this.themed.observe(document.body,{attributeFilter:["data-jp-theme-name"]})}payload;options;node=o("div.tensor-workbench");root;tabs=[];current;selection;probe=o("i",{hidden:!0});resized=new ResizeObserver(()=>this.refresh());themed=new MutationObserver(()=>this.refresh());get tab(){return this.current?.report.id}dispose(){this.resized.disconnect(),this.themed.disconnect();for(let e of this.tabs)e.drawing?.dispose?.()}makeTab(e){let t=[...e.notes,...this.payload.notes],r={report:e,button:o(`button.${e.tone}`,{role:"tab",onclick:()=>this.open(r)},e.title),panel:o("div",{role:"tabpanel","aria-label":e.title},o(`p.finding.${e.tone}`,c(e.finding)),o("div.body"),t.map(i=>o("p.note",c(i))))};return r}open(e){this.current=e;for(let t of this.tabs)t.panel.hidden=t!==e,t.button.tabIndex=t===e?0:-1,t.button.setAttribute("aria-selected",String(t===e));this.refresh()}step(e){let t={ArrowRight:1,ArrowLeft:-1}[e.key];if(!t)return;let r=this.tabs.at((this.tabs.indexOf(this.current)+t)%this.tabs.length);this.open(r),r.button.focus()}refresh(){let e=this.current;!e||!this.node.offsetWidth||(e.drawing?e.drawing.redraw?.():e.drawing=this.draw(e),this.selection&&e.seen!==this.selection&&e.drawing.reveal?.(e.seen=this.selection))}draw(e){let t=e.panel.querySelector(".body");if(!e.report.data)return{};try{return u[e.report.id].draw(t,e.report.data,this.context(e))}catch(r){return d(t,o("p.note",`This view could not be drawn: ${r}`)),{}}}context(e){let{places:t}=this.payload,r=i=>this.options.jump?.(t[i]);return{places:t,full:!!this.options.full,jump:r,select:i=>this.selection=e.seen=i,link:i=>{let a=t[i??-1];if(!a)return o("span");let n=f=>{f.stopPropagation(),r(i)},s=`${a.label}:${a.line}`;return this.options.jump?o("button.link",{title:a.text,onclick:n},s):o("span.link",{title:a.text,style:"text-decoration:none;color:var(--muted)"},s)},color:i=>(this.probe.style.color=i,getComputedStyle(this.probe).color)}}};async function m(l){let e=l.parentElement;l.remove();let t=Uint8Array.from(atob(l.textContent),a=>a.charCodeAt(0)),r=await new Response(new Blob([t]).stream().pipeThrough(new DecompressionStream("gzip"))).json(),i=document.body.hasAttribute("data-tensor-workbench-page");i&&(document.documentElement.style.colorScheme="light dark",e.style.height="100vh"),e.replaceChildren(new p(r,{full:i}).node)}document.querySelectorAll('script[type="application/x-tensor-workbench"]').forEach(m);})();
