//! Date patterns and regular expressions, in DuckDB's spelling.

use super::Refused;

/// Each field as it is written, and as `strftime` has it. Longer ones come before their prefixes.
pub(super) type Fields = &'static [(&'static str, &'static str)];

#[rustfmt::skip]
pub(super) const POSTGRES: Fields = &[
    ("FMMonth", "%B"), ("FMDay", "%A"), ("FMMM", "%-m"), ("FMDD", "%-d"), ("Month", ""), ("Mon", "%b"), ("Dy", "%a"),
    ("IYYY", "%G"), ("YYYY", "%Y"), ("yyyy", "%Y"), ("YY", "%y"), ("yy", "%y"), ("MM", "%m"), ("mm", "%m"),
    ("DDD", "%j"), ("DD", "%d"), ("dd", "%d"), ("IW", "%V"), ("HH24", "%H"), ("hh24", "%H"), ("HH12", "%I"),
    ("HH", "%I"), ("MI", "%M"), ("mi", "%M"), ("SSSS", ""), ("SS", "%S"), ("ss", "%S"), ("MS", "%g"), ("US", "%f"),
    ("AM", "%p"), ("PM", "%p"), ("\"T\"", "T"),
];

#[rustfmt::skip]
pub(super) const MYSQL: Fields = &[
    ("%Y", "%Y"), ("%y", "%y"), ("%m", "%m"), ("%c", "%-m"), ("%d", "%d"), ("%e", "%-d"), ("%j", "%j"), ("%H", "%H"),
    ("%k", "%-H"), ("%h", "%I"), ("%I", "%I"), ("%i", "%M"), ("%s", "%S"), ("%S", "%S"), ("%f", "%f"), ("%p", "%p"),
    ("%M", "%B"), ("%b", "%b"), ("%W", "%A"), ("%a", "%a"), ("%v", "%V"), ("%x", "%G"), ("%T", "%H:%M:%S"),
    ("%%", "%%"), ("T", "T"), ("Z", "Z"),
];

#[rustfmt::skip]
pub(super) const JAVA: Fields = &[
    ("yyyy", "%Y"), ("MMMM", "%B"), ("MMM", "%b"), ("MM", "%m"), ("dd", "%d"), ("EEEE", "%A"), ("HH", "%H"),
    ("mm", "%M"), ("ss", "%S"), ("'T'", "T"),
];

/// A field with no spelling is one that DuckDB lacks.
pub(super) fn date(written: &str, fields: Fields) -> Refused<String> {
    let (mut rest, mut pattern) = (written, String::new());
    while let Some(next) = rest.chars().next() {
        match fields.iter().find(|(field, _)| rest.starts_with(field)) {
            Some((field, own)) if !own.is_empty() => {
                pattern.push_str(own);
                rest = &rest[field.len()..];
            }
            _ if next.is_alphabetic()
                || "%\"'{}9".contains(next)
                || (next == '0' && !pattern.contains('%')) =>
            {
                return Err(format!("`{rest}` has no equivalent, in the pattern `{written}`"));
            }
            _ => {
                pattern.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
    }
    Ok(pattern)
}

/// A pattern of Java's `format` as one that has only `%s`, and the text of each value after a comma.
pub(super) fn java_format(java: &str) -> Refused<(String, String)> {
    let (mut pattern, mut values, mut rest, mut count) = (String::new(), String::new(), java, 0);
    while let Some((before, after)) = rest.split_once('%') {
        let flags = &after[..after.find(|c: char| !c.is_ascii_digit() && !",.".contains(c)).unwrap_or(0)];
        let letter = after[flags.len()..].chars().next().unwrap_or('?');
        count += usize::from(letter != '%');
        let places = flags.strip_prefix('.').and_then(|places| places.parse::<u8>().ok());
        let value = match (letter, places) {
            ('%' | 's', _) if flags.is_empty() => format!("CAST({{{count}}} AS TEXT)"),
            ('d', _) if !flags.contains('.') => format!("printf('%{flags}d', {{{count}}})"),
            // Java rounds the digits that a double prints as.
            ('f', Some(places)) => {
                format!("CAST(CAST(CAST({{{count}}} AS TEXT) AS DECIMAL(38, {places})) AS TEXT)")
            }
            _ => {
                return Err(format!("only forms like %s, %05d and %.2f carry over, in the pattern `{java}`"));
            }
        };
        pattern += before;
        if letter == '%' {
            pattern += "%%";
        } else {
            pattern += "%s";
            values += &format!(", coalesce({value}, 'null')");
        }
        rest = &after[flags.len() + 1..];
    }
    Ok((pattern + rest, values))
}

pub(super) fn refuse_lookaround(pattern: &str) -> Refused {
    match ["(?=", "(?!", "(?<=", "(?<!"].iter().find(|form| pattern.contains(**form)) {
        Some(form) => Err(format!("its regular expressions have no lookaround, such as `{form}`")),
        None => Ok(()),
    }
}

/// A regular expression's replacement, from Java's spelling (`$1`) to DuckDB's (`\1`).
pub(super) fn replacement(java: &str) -> Refused<String> {
    let mut text = String::new();
    let mut chars = java.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '$' if chars.peek().is_some_and(char::is_ascii_digit) => text.push('\\'),
            '$' => return Err("a replacement can name a group only by its number, as in $1".into()),
            '\\' if chars.next_if_eq(&'\\').is_some() => text.push_str(r"\\"),
            '\\' => text.extend(chars.next()),
            _ => text.push(c),
        }
    }
    Ok(text)
}
