//! JUnit XML reports. A violation is a `failure`, and an inconclusive check is an `error`.

use std::io;
use std::time::Duration;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use crate::check::Check;
use crate::matrix::Matrix;
use crate::run::Run;
use crate::text;
use crate::verdict::Verdict;

struct TestCase<'a> {
    scenario: &'a str,
    elapsed: Duration,
    name: String,
    verdict: Verdict,
    /// The one-line `message` attribute of a `failure` or an `error`.
    message: &'a str,
    output: String,
}

/// Renders one test case per check. The text of a failure ends with its replay command.
pub fn checks(checks: &[Check], replay: &dyn Fn(&str) -> String) -> String {
    render_document(checks.iter().map(|check| {
        TestCase {
            scenario: &check.scenario,
            elapsed: check.elapsed.0,
            name: match &check.shard {
                Some(shard) => format!("{} (shard {shard})", check.scenario),
                None => check.scenario.clone(),
            },
            verdict: check.verdict,
            message: check
                .failure
                .as_ref()
                .map(get_failure_message)
                .or(check.reason.as_deref())
                .unwrap_or_default(),
            output: text::check(check, replay),
        }
    }))
}

/// Renders `run` as one test case whose text is `output`.
#[doc(hidden)]
pub fn render_run(run: &Run, output: String, elapsed: Duration) -> String {
    let test = TestCase {
        scenario: &run.scenario,
        elapsed,
        name: run.scenario.clone(),
        verdict: run.verdict,
        message: get_failure_message(run),
        output,
    };
    render_document([test].into_iter())
}

/// Renders one test case per design, which passes if the results match the design's declaration.
pub fn matrix(matrix: &Matrix) -> String {
    render_document(matrix.designs.iter().map(|design| {
        TestCase {
            scenario: &design.scenario,
            elapsed: design.elapsed.0,
            name: design.scenario.clone(),
            verdict: design.verdict(),
            message: design.surprise.as_deref().unwrap_or_default(),
            output: design
                .cells
                .iter()
                .map(|cell| [&cell.faults, ": ", cell.word(), "\n"].concat())
                .collect(),
        }
    }))
}

fn get_failure_message(run: &Run) -> &str {
    run.violations
        .first()
        .map(|first| &first.message)
        .or(run.reason.as_ref())
        .map_or("", |text| text)
}

fn format_seconds(duration: Duration) -> String {
    format!("{:.3}", duration.as_secs_f64())
}

/// Replaces the characters that XML cannot represent, such as most control characters, with U+FFFD.
fn sanitize_xml(text: &str) -> String {
    let is_illegal = |c: char| c.is_control() && c != '\n' || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace(is_illegal, "\u{fffd}")
}

fn render_document<'a>(tests: impl Iterator<Item = TestCase<'a>>) -> String {
    let (tests, mut xml): (Vec<_>, _) =
        (tests.collect(), Writer::new_with_indent(Vec::new(), ' ', 2));
    let count_verdicts =
        |verdict| tests.iter().filter(|test| test.verdict == verdict).count().to_string();
    let (total, failures, errors) = (
        tests.len().to_string(),
        count_verdicts(Verdict::Violated),
        count_verdicts(Verdict::Inconclusive),
    );
    let time = format_seconds(tests.iter().map(|test| test.elapsed).sum());
    let suite = [
        ("name", "crashpoint"),
        ("tests", &total),
        ("failures", &failures),
        ("errors", &errors),
        ("time", &time),
    ];
    let write_result =
        xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None))).and_then(|()| {
            xml.create_element("testsuites").with_attributes(suite).write_inner_content(|xml| {
                let suite = xml.create_element("testsuite").with_attributes(suite);
                suite
                    .write_inner_content(|xml| {
                        tests.iter().try_for_each(|test| write_test_case(xml, test))
                    })
                    .map(drop)
            })
        });
    write_result.expect("writing to memory cannot fail");
    String::from_utf8(xml.into_inner()).expect("the writer received only UTF-8") + "\n"
}

fn write_test_case(xml: &mut Writer<Vec<u8>>, test: &TestCase<'_>) -> io::Result<()> {
    let (name, message) =
        (sanitize_xml(&test.name), sanitize_xml(&test.message.replace('\n', " ")));
    // A viewer groups test cases by the part of the class name before its last dot.
    let class_name = sanitize_xml(&test.scenario.replace('/', "."));
    let test_case = xml.create_element("testcase").with_attributes([
        ("classname", &*class_name),
        ("name", &name),
        ("time", &format_seconds(test.elapsed)),
    ]);
    test_case
        .write_inner_content(|xml| {
            let element = match test.verdict {
                Verdict::Holds => xml.create_element("system-out"),
                Verdict::Violated => {
                    xml.create_element("failure").with_attribute(("message", &*message))
                }
                Verdict::Inconclusive => {
                    xml.create_element("error").with_attribute(("message", &*message))
                }
            };
            element.write_text_content(BytesText::new(&sanitize_xml(&test.output))).map(drop)
        })
        .map(drop)
}
