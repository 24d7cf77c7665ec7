//! Programs as words that pass through another launcher's command line unchanged.
//!
//! Those launchers read flags after the program's name, drop empty words, or expand patterns. So each word is
//! percent-encoded until none is empty, starts with a dash, or has a special character. A program is its count of
//! ranks, its folder, its variables, an empty word, and its command.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::{arguments::split_at_equals, programs::Program};

const SPECIAL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'_').remove(b'-').remove(b'=');
const EMPTY: &str = "%";
const BETWEEN_PROGRAMS: &str = "+";

fn escape(word: &OsStr) -> String {
    let word = percent_encode(word.as_bytes(), SPECIAL).to_string();
    match word.strip_prefix('-') {
        Some(rest) => format!("%2D{rest}"),
        None if word.is_empty() => EMPTY.into(),
        None => word,
    }
}

fn unescape(word: &str) -> OsString {
    if word == EMPTY { OsString::new() } else { OsString::from_vec(percent_decode_str(word).collect()) }
}

pub fn write(programs: &[Program]) -> Vec<String> {
    let words = |Program { ranks, command, folder, variables }: &Program| -> Vec<String> {
        let variables = variables.iter().map(|(name, value)| [name.clone(), value.clone()].join("=".as_ref()));
        let head = [ranks.to_string().into(), folder.clone().unwrap_or_default().into_os_string()];
        let all = head.into_iter().chain(variables).chain([OsString::new()]).chain(command.iter().cloned());
        all.map(|word| escape(&word)).collect()
    };
    programs.iter().map(words).collect::<Vec<_>>().join(&String::from(BETWEEN_PROGRAMS))
}

pub fn read(words: &[String]) -> Option<Vec<Program>> {
    let program = |words: &[String]| {
        let mut words = words.iter().map(|word| unescape(word));
        let ranks = words.next()?.to_str()?.parse().ok()?;
        let folder = Some(words.next()?).filter(|folder| !folder.is_empty()).map(Into::into);
        let variables = words.by_ref().take_while(|word| !word.is_empty()).map(|word| split_at_equals(&word));
        let variables = variables.map(|(name, value)| Some((name, value?))).collect::<Option<_>>()?;
        let command: Vec<_> = words.collect();
        (!command.is_empty()).then_some(Program { ranks, command, folder, variables })
    };
    words.split(|word| word == BETWEEN_PROGRAMS).map(program).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_word_comes_back_and_looks_harmless_on_the_way() {
        let texts = [&b""[..], b"%", b"+", b":", b"--mca", b"%t $(a) 'b\" \\", b"\xff\n", b"a=b"];
        let command = texts.map(|text| OsString::from_vec(text.into())).to_vec();
        let variables = command.iter().map(|value| ("A".into(), value.clone())).collect();
        let plain = Program { ranks: 1, command: vec!["true".into()], ..Program::default() };
        let programs = [Program { ranks: 2, command, folder: Some("/a b".into()), variables }, plain];
        let words = write(&programs);
        assert_eq!(read(&words).unwrap(), programs);
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "%+/._-=".contains(letter);
        assert!(words.iter().all(|word| !word.is_empty() && !word.starts_with('-') && word.chars().all(is_plain)));
    }
}
