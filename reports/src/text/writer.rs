//! Line wrapping and layout for terminal output.

/// The width of a report, in terminal columns.
pub(super) const MAX_LINE_WIDTH: usize = 100;

/// Wraps `paragraphs` and separates them with blank lines. Indented lines are commands to copy, and
/// are not wrapped.
#[doc(hidden)]
pub fn wrap_paragraphs(paragraphs: &[impl AsRef<str>]) -> String {
    let mut writer = TextWriter::default();
    for paragraph in paragraphs {
        if !writer.0.is_empty() {
            writer.write_blank_line();
        }
        writer.write_lines("", paragraph.as_ref());
    }
    writer.0
}

/// Collapses the whitespace in `text` to single spaces, and escapes control characters.
pub(super) fn sanitize_text(text: &str) -> String {
    let words = text.split(char::is_whitespace).filter(|word| !word.is_empty());
    let escape_char =
        |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    words
        .map(|word| word.chars().map(escape_char).collect::<String>())
        .collect::<Vec<_>>()
        .join(" ")
}

pub(super) fn wrap_text(text: &str, options: textwrap::Options<'_>) -> Vec<String> {
    // Do not split names such as `no-lost-intents`, so that they can be searched for and copied.
    let options = options.word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(&sanitize_text(text), options).into_iter().map(String::from).collect()
}

/// A buffer for the text of a report.
#[derive(Default)]
pub(super) struct TextWriter(pub String);

impl TextWriter {
    pub fn write_line(&mut self, line: impl AsRef<str>) {
        self.0.push_str(line.as_ref().trim_end());
        self.0.push('\n');
    }

    /// Writes `label`, then `text` wrapped with a hanging indent of the label's width.
    pub fn write_hanging(&mut self, label: &str, text: &str) {
        let indent = " ".repeat(textwrap::core::display_width(label));
        let options =
            textwrap::Options::new(MAX_LINE_WIDTH).initial_indent(label).subsequent_indent(&indent);
        wrap_text(text, options).iter().for_each(|line| self.write_line(line));
    }

    /// Writes each line of `text` after `indent`. Indented lines are commands to copy, and are not
    /// wrapped.
    pub fn write_lines(&mut self, indent: &str, text: &str) {
        for line in text.lines() {
            match line.starts_with(' ') {
                true => self.write_line(format!("{indent}  {}", sanitize_text(line))),
                false => self.write_hanging(indent, line),
            }
        }
    }

    /// Writes two `(heading, items)` lists side by side.
    pub fn write_columns(&mut self, lists: [(&str, &Vec<String>); 2]) {
        let width = MAX_LINE_WIDTH / 2 - 3;
        let [left, right] = lists.map(|(heading, items)| {
            let options = || textwrap::Options::new(width).subsequent_indent("  ");
            let lines = items.iter().flat_map(|item| wrap_text(item, options()));
            [heading.to_owned(), "─".repeat(width)].into_iter().chain(lines).collect::<Vec<_>>()
        });
        for row in 0..left.len().max(right.len()) {
            let [left, right] =
                [&left, &right].map(|list| list.get(row).map_or("", String::as_str));
            let padding = width.saturating_sub(textwrap::core::display_width(left));
            self.write_line(format!("  {left}{:padding$}   {right}", ""));
        }
    }

    /// Writes a blank line, unless the buffer already ends with one.
    pub fn write_blank_line(&mut self) {
        if !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(sanitize_text("a\x1b[2J\r\n  b"), "a\\u{1b}[2J b");
    }
}
