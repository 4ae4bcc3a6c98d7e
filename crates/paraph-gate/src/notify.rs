//! Tells the desktop that a hold waits. Where there is no desktop, nothing happens.

use std::process::{Command, Stdio};

use paraph_core::{Effect, EntryId, Name, describe};

/// `effect` is the one that is held, and is masked already.
pub(crate) fn hold(entry: EntryId, who: &Name, effect: Option<&Effect>) {
    let title = format!("paraph: {who} waits for approval");
    let effect = effect.map(|effect| describe::clip(effect, 160));
    let body = format!("{}\nparaph approve {entry}", effect.unwrap_or_default());
    let mut command;
    if cfg!(target_os = "macos") {
        // As arguments, the agent's words cannot become part of the script.
        const SCRIPT: &str =
            "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend";
        command = Command::new("osascript");
        command.args(["-e", SCRIPT, &title, &body]);
    } else {
        // The body is read as markup, and its backslashes as escapes.
        let body = body.replace('&', "&amp;").replace('<', "&lt;").replace('\\', r"\\");
        command = Command::new("notify-send");
        command.args(["--app-name=paraph", "--", &title, &body]);
    }
    let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    if let Ok(mut child) = child {
        std::thread::spawn(move || child.wait());
    }
}
