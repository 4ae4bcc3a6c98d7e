//! The first help page, with the commands in groups.

use clap::Command;

/// Each heading, and the command that it stands before.
const GROUPS: [(&str, &str); 7] = [
    ("Act", "run"),
    ("Approve", "holds"),
    ("Gate an agent", "connect"),
    ("Read and prove", "log"),
    ("Keep the log", "erase"),
    ("Give authority and work", "id"),
    ("Operate", "hub"),
];

const EXAMPLES: &str = "\
Examples:
  paraph run -- cargo test        Decide, confine and record a command; first use sets paraph up
  paraph approve 12               Show a held action, and sign for it
  paraph receipt 12 > r.json      Everything behind entry 12, with proofs
  paraph verify r.json --key KEY  Check it anywhere, offline
  paraph audit                    Decide the whole log again

`paraph COMMAND --help` tells more, and `paraph --version` gives the version.
Exit status: 0 allowed or done, 1 failed, 2 usage, 3 denied, 4 still held.";

/// clap has one heading for all commands, so each group is laid out as a program of its own.
pub fn grouped(mut program: Command) -> Command {
    // What a command does is known only once it is built.
    program.build();
    let heading = |command: &Command| GROUPS.iter().find(|(_, first)| *first == command.get_name());
    let commands: Vec<_> = program.get_subcommands().filter(|it| it.get_name() != "help").collect();
    let list = |group: &[&Command]| {
        let lines = group.iter().copied().cloned();
        let mut page = Command::new("paraph").subcommands(lines).disable_help_subcommand(true);
        page = page.max_term_width(100).help_template("{subcommands}");
        let title = group.first().and_then(|first| heading(first)).map_or("", |(title, _)| title);
        format!("{title}:\n{}\n\n", page.render_help().to_string().trim_end())
    };
    let groups: String = commands.chunk_by(|_, next| heading(next).is_none()).map(list).collect();
    program
        .help_template("{about}\n\n{usage-heading} {usage}{after-help}")
        .after_help(groups + EXAMPLES)
}
