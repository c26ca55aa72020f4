//! String and `bytea` functions and operators.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use crashpoint_core::value::error::{Result, SqlError};
use crashpoint_core::value::{Value, cast};
use crashpoint_core::{Digest, fail, unsupported};
use md5::{Digest as _, Md5};
use regex_lite::RegexBuilder;

use super::registry::{
    ANY, BOOL, BYTEA, INT4, INT8, MAX_RESULT_BYTES, TEXT, TEXT_ARRAY, Table, VARIADIC,
    count_to_value,
};

pub(super) fn register(table: &mut Table) {
    let (one, two) = ([TEXT], [TEXT, TEXT]);
    table.add_strict("||", &two, TEXT, concatenate);
    table.add_strict("||", &[TEXT, ANY], TEXT, concatenate);
    table.add_strict("||", &[ANY, TEXT], TEXT, concatenate);
    table.add_non_strict("concat", &[ANY, ANY, VARIADIC], TEXT, |a| Ok(join(a, "")));
    table.add_non_strict("concat_ws", &[TEXT, ANY, ANY, VARIADIC], TEXT, |a| {
        Ok(if a[0].is_null() { Value::Null } else { join(&a[1..], a[0].str()) })
    });
    table.add_strict("length char_length character_length", &one, INT4, |a| {
        count_to_value(a[0].str().chars().count())
    });
    table.add_strict("octet_length", &one, INT4, |a| count_to_value(a[0].str().len()));
    table.add_strict("lower", &one, TEXT, |a| build_text(to_lowercase(a[0].str())));
    table.add_strict("upper", &one, TEXT, |a| build_text(to_uppercase(a[0].str())));
    for parameters in [&one[..], &two] {
        table.add_strict("btrim", parameters, TEXT, |a| {
            build_text(a[0].str().trim_matches(&*get_trim_characters(a)))
        });
        table.add_strict("ltrim", parameters, TEXT, |a| {
            build_text(a[0].str().trim_start_matches(&*get_trim_characters(a)))
        });
        table.add_strict("rtrim", parameters, TEXT, |a| {
            build_text(a[0].str().trim_end_matches(&*get_trim_characters(a)))
        });
    }
    table.add_strict("substring substr", &[TEXT, INT4], TEXT, |a| {
        Ok(slice(&a[0], a[1].int() - 1, i64::MAX))
    });
    table.add_strict("substring substr", &[TEXT, INT4, INT4], TEXT, |a| match a[2].int() {
        ..0 => fail!("22011", "negative substring length not allowed"),
        length => Ok(slice(&a[0], a[1].int() - 1, a[1].int() - 1 + length)),
    });
    table.add_strict("substring", &two, TEXT, |_| unsupported!("substring with a pattern"));
    table
        .add_strict("left", &[TEXT, INT4], TEXT, |a| Ok(slice(&a[0], 0, count_kept_characters(a))));
    table.add_strict("right", &[TEXT, INT4], TEXT, |a| {
        Ok(slice(&a[0], count_characters(&a[0]) - count_kept_characters(a), i64::MAX))
    });
    table.add_strict("strpos", &two, INT4, |a| {
        count_to_value(
            a[0].str().find(a[1].str()).map_or(0, |at| a[0].str()[..at].chars().count() + 1),
        )
    });
    table.add_strict("starts_with ^@", &two, BOOL, |a| {
        Ok(a[0].str().starts_with(a[1].str()).into())
    });
    table.add_strict("replace", &[TEXT, TEXT, TEXT], TEXT, |a| match a[1].str() {
        "" => Ok(a[0].clone()),
        from => {
            check_result_size(a[0].str().matches(from).count() as i64, a[2].str().len())?;
            build_text(a[0].str().replace(from, a[2].str()))
        }
    });
    table.add_strict("split_part", &[TEXT, TEXT, INT4], TEXT, |a| {
        let parts = split(&a[0], &a[1]);
        let part = match a[2].int() {
            0 => fail!("22023", "field position must not be zero"),
            position @ 1.. => parts.get(position as usize - 1),
            position => parts.iter().nth_back(-position as usize - 1),
        };
        Ok(part.cloned().unwrap_or(Value::text("")))
    });
    table.add_strict("string_to_array", &two, TEXT_ARRAY, |a| {
        Ok(Value::Array(split(&a[0], &a[1]).into()))
    });
    table.add_strict("repeat", &[TEXT, INT4], TEXT, |a| {
        build_text(a[0].str().repeat(check_result_size(a[1].int(), a[0].str().len())?))
    });
    for parameters in [&[TEXT, INT4][..], &[TEXT, INT4, TEXT]] {
        table.add_strict("lpad", parameters, TEXT, |a| {
            pad(a).and_then(|(body, fill)| build_text(fill + body.str()))
        });
        table.add_strict("rpad", parameters, TEXT, |a| {
            pad(a).and_then(|(body, fill)| build_text(body.to_string() + &fill))
        });
    }
    // Deterministic, but different from PostgreSQL's hash. It suffices for lock keys and sharding.
    table.add_strict("hashtext", &one, INT4, |a| {
        Ok(Value::Int((Digest::of(a[0].str()) as i32).into()))
    });
    table.add_strict("hashtextextended", &[TEXT, INT8], INT8, |a| {
        Ok(Value::Int(Digest::of(&(a[0].str(), a[1].int())) as i64))
    });
    table.add_strict("md5", &one, TEXT, |a| build_text(hex::encode(Md5::digest(a[0].str()))));
    register_patterns(table);
    register_bytea(table);
}

fn register_patterns(table: &mut Table) {
    let two = [TEXT, TEXT];
    for parameters in [&two[..], &[TEXT, TEXT, TEXT]] {
        table.add_strict("~~", parameters, BOOL, |a| {
            matches_like(a, str::to_owned).map(Value::Bool)
        });
        table.add_strict("~~*", parameters, BOOL, |a| {
            matches_like(a, to_lowercase).map(Value::Bool)
        });
        table.add_strict("!~~", parameters, BOOL, |a| {
            matches_like(a, str::to_owned).map(|found| (!found).into())
        });
        table.add_strict("!~~*", parameters, BOOL, |a| {
            matches_like(a, to_lowercase).map(|found| (!found).into())
        });
    }
    table.add_strict("~", &two, BOOL, |a| matches_regex(a, false).map(Value::Bool));
    table.add_strict("~*", &two, BOOL, |a| matches_regex(a, true).map(Value::Bool));
    table.add_strict("!~", &two, BOOL, |a| matches_regex(a, false).map(|found| (!found).into()));
    table.add_strict("!~*", &two, BOOL, |a| matches_regex(a, true).map(|found| (!found).into()));
}

fn register_bytea(table: &mut Table) {
    table.add_strict("||", &[BYTEA, BYTEA], BYTEA, |a| {
        Ok(Value::Bytes([a[0].bytes(), a[1].bytes()].concat().into()))
    });
    table.add_strict("length octet_length", &[BYTEA], INT4, |a| count_to_value(a[0].bytes().len()));
    table.add_strict("md5", &[BYTEA], TEXT, |a| build_text(hex::encode(Md5::digest(a[0].bytes()))));
    table.add_strict("encode", &[BYTEA, TEXT], TEXT, |a| {
        match a[1].str().to_lowercase().as_str() {
            "hex" => build_text(hex::encode(a[0].bytes())),
            "base64" => {
                let line = |chunk: &[u8]| {
                    STANDARD.encode(chunk) + if chunk.len() == 57 { "\n" } else { "" }
                };
                build_text(a[0].bytes().chunks(57).map(line).collect::<String>())
            }
            other => unsupported!("the encoding {other}"),
        }
    });
    table.add_strict("decode", &[TEXT, TEXT], BYTEA, |a| {
        let digits: String = a[0].str().split_ascii_whitespace().collect();
        let decoded = match a[1].str().to_lowercase().as_str() {
            "hex" => hex::decode(digits).ok(),
            "base64" => STANDARD.decode(digits).ok(),
            other => unsupported!("the encoding {other}"),
        };
        decoded
            .map(|bytes| Value::Bytes(bytes.into()))
            .ok_or_else(|| SqlError::new("22023", "invalid encoded data"))
    });
    table.add_strict("convert_to", &[TEXT, TEXT], BYTEA, |a| {
        require_utf8(&a[1]).map(|()| Value::Bytes(a[0].str().as_bytes().into()))
    });
    table.add_strict("convert_from", &[BYTEA, TEXT], TEXT, |a| {
        match require_utf8(&a[1]).map(|()| str::from_utf8(a[0].bytes()))? {
            Ok(decoded) if !decoded.contains('\0') => build_text(decoded),
            _ => fail!("22021", "invalid byte sequence for encoding \"UTF8\""),
        }
    });
}

fn require_utf8(encoding: &Value) -> Result<()> {
    if !encoding.str().replace('-', "").eq_ignore_ascii_case("utf8") {
        unsupported!("the encoding {encoding}");
    }
    Ok(())
}

fn build_text(text: impl AsRef<str>) -> Result<Value> {
    Ok(Value::text(text.as_ref()))
}

fn concatenate(a: &[Value]) -> Result<Value> {
    let (left, right) =
        (cast(a[0].clone(), TEXT, true, &[])?, cast(a[1].clone(), TEXT, true, &[])?);
    build_text([left.str(), right.str()].concat())
}

pub(super) fn join(values: &[Value], separator: &str) -> Value {
    let present: Vec<_> =
        values.iter().filter(|value| !value.is_null()).map(Value::to_string).collect();
    Value::text(present.join(separator))
}

/// Maps each character independently of its context.
fn to_lowercase(text: &str) -> String {
    text.chars().filter_map(|c| c.to_lowercase().next()).collect()
}

/// Maps each character to one character, so `ß` is unchanged.
fn to_uppercase(text: &str) -> String {
    text.chars()
        .flat_map(|c| if c.to_uppercase().len() == 1 { c.to_uppercase().next() } else { Some(c) })
        .collect()
}

fn get_trim_characters(a: &[Value]) -> Vec<char> {
    a.get(1).map_or(" ", Value::str).chars().collect()
}

fn count_characters(text: &Value) -> i64 {
    text.str().chars().count() as i64
}

/// Returns the length of the result of `left` or `right`. A negative argument is the number of
/// characters to drop.
fn count_kept_characters(a: &[Value]) -> i64 {
    a[1].int() + if a[1].int() < 0 { count_characters(&a[0]) } else { 0 }
}

fn slice(text: &Value, start: i64, end: i64) -> Value {
    let chars = text.str().chars().take(end.max(0) as usize).skip(start.max(0) as usize);
    Value::Text(chars.collect())
}

fn split(text: &Value, separator: &Value) -> Vec<Value> {
    match (text.str(), separator.str()) {
        ("", _) => Vec::new(),
        (_, "") => vec![text.clone()],
        (text, separator) => text.split(separator).map(Value::text).collect(),
    }
}

fn check_result_size(times: i64, each: usize) -> Result<usize> {
    if times.max(0) as usize * each > MAX_RESULT_BYTES {
        unsupported!("making text longer than {MAX_RESULT_BYTES} bytes");
    }
    Ok(times.max(0) as usize)
}

fn pad(a: &[Value]) -> Result<(Value, String)> {
    let missing = check_result_size(a[1].int() - count_characters(&a[0]), 1)?;
    Ok((
        slice(&a[0], 0, a[1].int()),
        a.get(2).map_or(" ", Value::str).chars().cycle().take(missing).collect(),
    ))
}

fn matches_like(a: &[Value], fold: fn(&str) -> String) -> Result<bool> {
    #[derive(Clone, Copy, PartialEq)]
    enum PatternToken {
        AnySequence,
        AnyChar,
        Literal(char),
    }
    let escape = match a.get(2).map_or("\\", Value::str) {
        escape if escape.chars().count() <= 1 => escape.chars().next(),
        _ => fail!("22025", "invalid escape string"),
    };
    let (pattern, mut tokens) = (fold(a[1].str()), Vec::new());
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        tokens.push(match c {
            _ if Some(c) == escape => match chars.next() {
                Some(escaped) => PatternToken::Literal(escaped),
                None => unsupported!("a LIKE pattern that ends with its escape character"),
            },
            '%' => PatternToken::AnySequence,
            '_' => PatternToken::AnyChar,
            c => PatternToken::Literal(c),
        });
    }
    // On a mismatch, it suffices to backtrack to the last `%` and let it match one more character.
    let text: Vec<char> = fold(a[0].str()).chars().collect();
    let (mut at, mut token, mut retry) = (0, 0, None);
    while at < text.len() {
        (at, token) = match (tokens.get(token), retry) {
            (Some(PatternToken::AnySequence), _) => *retry.insert((at, token + 1)),
            (Some(&expected), _)
                if expected == PatternToken::AnyChar
                    || expected == PatternToken::Literal(text[at]) =>
            {
                (at + 1, token + 1)
            }
            (_, Some((at, token))) => *retry.insert((at + 1, token)),
            (_, None) => return Ok(false),
        };
    }
    Ok(tokens[token..].iter().all(|token| *token == PatternToken::AnySequence))
}

/// Supports only patterns that have the same meaning in PostgreSQL and in `regex_lite`.
fn matches_regex(a: &[Value], ignores_case: bool) -> Result<bool> {
    let pattern = a[1].str();
    let incompatible_syntax =
        ["\\b", "\\B", "\\z", "\\<", "\\>", "\\x", "[=", "[.", "&&", "--", "~~"];
    let flags = pattern.replace("(?:", "").contains("(?");
    let regex = RegexBuilder::new(pattern)
        .case_insensitive(ignores_case)
        .dot_matches_new_line(true)
        .build();
    let by_locale = ignores_case
        || ["\\w", "\\W", "\\s", "\\S", "[:"].iter().any(|class| pattern.contains(class));
    match regex {
        Ok(_) if by_locale && !a[0].str().is_ascii() => {
            unsupported!("matching text outside of ASCII against `{pattern}`")
        }
        Ok(regex) if !flags && !incompatible_syntax.iter().any(|part| pattern.contains(part)) => {
            Ok(regex.is_match(a[0].str()))
        }
        _ => unsupported!("the regular expression `{pattern}`"),
    }
}
