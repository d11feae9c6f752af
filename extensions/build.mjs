// Builds the two committed bundles: the JupyterLab extension, and the viewer that HTML outputs embed.
// With --check it only verifies that both were built from the present sources.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";

process.chdir(path.dirname(new URL(import.meta.url).pathname));
const VIEWER = "../workbench/tensor_workbench/_traces/viewer.js";
const STAMP = "labextension/sources.sha256";
const VENV = process.env.VIRTUAL_ENV ?? "../.venv";

const sources = fs.readdirSync("src", { recursive: true }).map((name) => `src/${name}`);
const hash = createHash("sha256");
for (const file of [...sources.sort(), "build.mjs", "package.json", "package-lock.json"]) {
  if (fs.statSync(file).isFile()) hash.update(`${file}\0`).update(fs.readFileSync(file));
}
const digest = hash.digest("hex");

if (process.argv.includes("--check")) {
  const stale = [STAMP, VIEWER].filter((file) => !fs.readFileSync(file, "utf8").includes(digest));
  if (stale.length) console.error(`Out of date: ${stale.join(", ")}. Run "npm run build" in extensions/.`);
  process.exit(stale.length ? 1 : 0);
}

const { build, transform } = await import("esbuild");
// Style sheets are imported as strings, to go into each viewer's shadow root.
const loadStyles = async (file) => ({
  loader: "text",
  contents: (await transform(fs.readFileSync(file.path), { loader: "css", minify: true })).code,
});
const styles = { name: "styles", setup: (bundler) => bundler.onLoad({ filter: /\.css$/ }, loadStyles) };
const common = { bundle: true, target: "es2022", plugins: [styles], logLevel: "warning" };
const banner = { js: `/* Built from extensions/src, sha256 ${digest} */` };
await build({ ...common, entryPoints: ["src/standalone.ts"], outfile: VIEWER, minify: true, banner });
if (!process.argv.includes("--viewer")) {
  const define = { VIEWER_SOURCE: JSON.stringify(fs.readFileSync(VIEWER, "utf8")) };
  await build({
    ...common,
    define,
    entryPoints: ["src/lab/index.ts"],
    outfile: "lib/index.js",
    format: "esm",
    packages: "external",
  });
  const PATH = path.resolve(VENV, "bin") + path.delimiter + process.env.PATH;
  execFileSync("jupyter-builder", ["build", "."], { stdio: "inherit", env: { ...process.env, PATH } });
  fs.writeFileSync(STAMP, `${digest}\n`);
  // An editable install holds a copy of the bundle, not a link to it.
  const installed = path.join(VENV, "share/jupyter/labextensions/tensor-workbench");
  if (fs.existsSync(path.dirname(installed))) {
    fs.rmSync(installed, { recursive: true, force: true });
    fs.cpSync("labextension", installed, { recursive: true });
  }
}
