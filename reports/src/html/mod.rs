//! Renders a run as one self-contained HTML file. The lab serves the same view.

use quick_xml::escape::escape;
use serde_json::json;

use crate::run::Run;
use crate::text;

/// The view's style sheet.
#[doc(hidden)]
pub const STYLESHEET: &str = include_str!("view.css");

/// The view's JavaScript modules as `(file name, source)`, in dependency order. A report
/// concatenates them, so their top-level names must be unique.
#[doc(hidden)]
pub const SCRIPTS: [(&str, &str); 4] = [
    ("dom.js", include_str!("dom.js")),
    ("diagram.js", include_str!("diagram.js")),
    ("stores.js", include_str!("stores.js")),
    ("view.js", include_str!("view.js")),
];

/// Renders the report of `run`. `replay` maps a case to the command that replays it.
pub fn run(run: &Run, replay: &dyn Fn(&str) -> String) -> String {
    let title = escape(format!("{}: {}", run.scenario, run.verdict));
    // Escaping `<` prevents the data from closing its `<script>` element.
    let data =
        json!({ "run": run, "replay": replay(&run.case) }).to_string().replace('<', "\\u003c");
    let lines = SCRIPTS.iter().flat_map(|script| script.1.split_inclusive('\n'));
    let script: String = lines.filter(|line| !line.starts_with("import ")).collect();
    let summary = escape(text::render_summary(run));
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{STYLESHEET}</style>
<main class="report"><noscript><pre>{summary}</pre></noscript></main>
<script type="application/json" id="data">{data}</script>
<script type="module">{script}
mountReport();
</script>
</html>
"#
    )
}
