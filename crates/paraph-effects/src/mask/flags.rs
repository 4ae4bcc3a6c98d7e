//! The flags by which programs take a secret.

use super::is_secret_name;
use super::scanner::is_word_char;

/// The flags and programs that take `NAME=value` as one word.
pub(super) const SETTING_FLAGS: &[&str] = &["-e", "--env", "--build-arg", "--set", "-var"];
const SETTERS: &[&str] = &["env", "sudo", "make", "cross-env", "heroku", "fly"];

/// The flag by which a program takes a password, where its name does not say so.
fn password_flag(program: &str) -> Option<&'static str> {
    Some(match program {
        "mysql" | "mysqldump" | "mysqladmin" | "mariadb" | "7z" | "7za" | "7zz" => "-p",
        "sshpass" | "login" | "twine" => "-p",
        "mongo" | "mongosh" | "mongodump" | "mongorestore" => "-p",
        "sqlcmd" | "bcp" | "zip" | "unzip" | "mosquitto_pub" | "mosquitto_sub" => "-P",
        "redis-cli" | "valkey-cli" | "http" | "https" | "xh" | "xhs" => "-a",
        "ldapsearch" | "ldapadd" | "ldapmodify" | "ldapdelete" | "ldapwhoami" => "-w",
        "ssh-keygen" => "-N",
        "curl" | "lftp" => "-u",
        "secret" => "-b",
        _ => return None,
    })
}

/// Whether the flags after `word` are its own, and no longer those of `program`, as behind a wrapper.
/// `is_value` if it follows a flag or ends a path, as in `redis-cli -h mongo`.
pub(super) fn takes_over(word: &str, program: &str, is_value: bool) -> bool {
    password_flag(word).is_some()
        && match program {
            "curl" => false,
            "sshpass" => true,
            _ => !is_value || password_flag(program).is_none(),
        }
}

/// For each word of a command, the one before it and the program whose flags those are.
pub(super) fn in_context<'a>(
    words: impl Iterator<Item = &'a str>,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let (mut before, mut program) = ("", None);
    words.map(move |word| {
        let current = *program.get_or_insert_with(|| word.rsplit('/').next().unwrap_or(word));
        let may_wrap = current == "sshpass" || password_flag(current).is_none();
        if takes_over(word, current, before.starts_with('-')) || word == "ssh" && may_wrap {
            program = Some(word);
        }
        (std::mem::replace(&mut before, word), current)
    })
}

/// Where a secret starts in one word of a command. It has lost its quotes, so the secret runs to
/// its end.
pub(super) fn secret_start(word: &str, before: &str, program: &str) -> Option<usize> {
    let flag = password_flag(program);
    let login_flag = |word| login_flag(word).filter(|_| program == "curl");
    let cookie_flag = |it| cookie_flag(it).filter(|_| program == "curl" && word.contains('='));
    let is_login = login_flag(before) == Some(before.len());
    let is_named = names_secret(before) && joined_flag(before, program).is_none()
        || stores_secret(program, before)
        || precedes_secret(before);
    let takes_secret = (is_named && !before.contains('='))
        || cookie_flag(before) == Some(before.len())
        || (flag == Some(before) && !is_login && !joins_password(program));
    // Elsewhere, `TOKEN=x ./deploy` may be a script that the program runs.
    let is_setting =
        word.starts_with("--") || SETTING_FLAGS.contains(&before) || SETTERS.contains(&program);
    let named = word.split_once('=').filter(|(name, value)| {
        name.chars().all(is_word_char)
            && (is_secret_name(name) || stores_secret(program, name))
            && !matches!(*value, "true" | "false")
            && (is_setting && before != "-S" || !value.contains([' ', '\t', '\n', ';', '|']))
    });
    match named {
        _ if takes_secret && !word.starts_with('-') => Some(0),
        _ if is_login => word.find(':').map(|at| if at + 1 == word.len() { 0 } else { at + 1 }),
        Some((name, _)) => Some(name.len() + 1),
        None => login_flag(word).or(cookie_flag(word)).or(joined_flag(word, program).map(str::len)),
    }
}

/// The program's flag for a password, if `word` starts with it.
pub(super) fn joined_flag(word: &str, program: &str) -> Option<&'static str> {
    let is_whole_name = matches!(word, "-password" | "-auth") && !joins_password(program);
    password_flag(program).filter(|flag| word.starts_with(flag) && !is_whole_name)
}

/// For these, a word after `-p` and a gap is a database or an archive.
pub(super) fn joins_password(program: &str) -> bool {
    program.starts_with("mysql") || program.starts_with("7z") || program == "mariadb"
}

/// Whether a flag's name says that its value is a secret: `--password`, or `-password` as Go and
/// Java write it.
pub(super) fn names_secret(flag: &str) -> bool {
    // `-pat` is more often three flags.
    flag.starts_with('-') && flag != "-pat" && is_secret_name(flag)
}

/// The length of the flag that `word` starts with, if curl takes `user:password` by it.
pub(super) fn login_flag(word: &str) -> Option<usize> {
    curl_flag(word, &["--user", "--proxy-user"], &['u', 'U'])
}

/// The same for cookies.
pub(super) fn cookie_flag(word: &str) -> Option<usize> {
    curl_flag(word, &["--cookie"], &['b'])
}

fn curl_flag(word: &str, names: &[&str], letters: &[char]) -> Option<usize> {
    let name = word.split('=').next()?;
    if names.contains(&name) {
        return Some(name.len());
    }
    // Flags with no value may share its word, as in `-su`.
    let rest = word.strip_prefix('-')?.trim_start_matches(|c| "fgiIkLNOsSv".contains(c));
    rest.starts_with(letters).then(|| word.len() - rest.len() + 1)
}

/// `gh secret set`, `az keyvault secret set` and `kubectl create secret` take it by a plain name.
pub(super) fn stores_secret(program: &str, flag: &str) -> bool {
    program == "secret" && matches!(flag, "--body" | "--value" | "--from-literal")
}

/// `aws configure set`, `npm config set` and their like take a name and then its value.
pub(super) fn precedes_secret(word: &str) -> bool {
    (word.starts_with("aws_") && is_secret_name(word))
        || word.ends_with("_authToken")
        || matches!(word, "add-authtoken" | "pypi-token.pypi")
}

/// The `-c` or `-lc` of a shell, which may be in a container, where no gate follows its script.
pub(super) fn takes_script(flag: &str) -> bool {
    flag.len() <= 4 && flag.starts_with('-') && flag.ends_with('c')
}
