import typescript from "typescript-eslint";

export default typescript.config({ ignores: ["lib", "labextension"] }, typescript.configs.recommended, {
  rules: {
    // Views stay live in untrusted notebooks, so no string from a trace may ever be parsed as markup.
    "no-restricted-properties": [
      "error",
      ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property })),
    ],
  },
});
