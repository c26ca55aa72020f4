// ESLint ignores files outside its working directory, so `npm run lint` runs it from the repository root, and these
// patterns are relative to that.

import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["reports/src/html/**", "src/lab/**"], languageOptions: { globals: globals.browser } },
  { files: ["reports/web/**"], languageOptions: { globals: globals.node } },
];
