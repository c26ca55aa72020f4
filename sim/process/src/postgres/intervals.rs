//! Finds the intervals of a statement. Each may be a lease, which a stall should exceed.

use std::time::Duration;

use crashpoint_core::value::Interval;

const MAX_INTERVAL_SIZE: usize = 48;
/// An interval of at most this duration is a unit, as in `$1 * interval '1 second'`.
const MAX_UNIT: Duration = Duration::from_secs(1);

/// Returns the duration that `text` is, unless it is a plain number.
pub fn parse_interval(text: &str) -> Option<Duration> {
    let is_candidate = text.len() <= MAX_INTERVAL_SIZE
        && text.starts_with(|first: char| first.is_ascii_digit())
        && text.contains(|character: char| character.is_ascii_alphabetic() || character == ':');
    let micros = Interval::parse(Some(text).filter(|_| is_candidate)?).ok()?.total_micros();
    Some(Duration::from_micros(micros.try_into().ok()?)).filter(|duration| *duration > MAX_UNIT)
}

/// Returns the intervals among the quoted literals of `sql`. A unit can follow one, as in `interval '9' minute`.
pub fn list_interval_literals(sql: &str) -> impl Iterator<Item = Duration> {
    let literals = sql.split('\'').skip(1).zip(sql.split('\'').skip(2)).step_by(2);
    literals.filter_map(|(literal, rest)| {
        let unit = rest.trim_start().split(|character: char| !character.is_alphabetic()).next()?;
        parse_interval(literal)
            .or_else(|| parse_interval(&format!("{} {unit}", literal.parse::<u32>().ok()?)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_read_in_each_spelling() {
        let sql =
            "SELECT interval '15 MINUTES', 'x', '90', '00:12:00'::interval, interval '9' minute,
                   3 * interval '1 second', '2030-01-01 00:00:00', '7' AND b";
        let minutes = list_interval_literals(sql).map(|duration| duration.as_secs() / 60);
        assert_eq!(Vec::from_iter(minutes), [15, 12, 9]);
    }
}
