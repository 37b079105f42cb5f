//! `zabra shell`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use clap::{CommandFactory, Parser};
use nix::sys::signal::Signal;
use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Context, Editor};
use tokio::runtime::Handle;
use tokio::task::block_in_place;
use zabra_core::Client;

use super::tree::{self, Action};
use crate::connection::ClientArgs;
use crate::output::{self, Output};
use crate::signals::{self, Signals};

/// How long Tab waits for the ensemble.
const COMPLETION_TIMEOUT: Duration = Duration::from_secs(2);
const HISTORY_LINES: usize = 1000;

/// Run tree commands in one session, with history and completion of paths
///
/// Commands piped in are run in order, up to the first that fails.
#[derive(clap::Args)]
pub struct Shell {
    /// Where to keep the history [default: ~/.zabra_history]
    #[arg(long, env = "ZABRA_HISTORY", value_name = "FILE")]
    history: Option<PathBuf>,
    #[command(flatten)]
    client: ClientArgs,
}

/// Tab completes commands and paths
#[derive(Parser)]
#[command(multicall = true)]
enum Line {
    Create(tree::Create),
    Get(tree::Get),
    Set(tree::Set),
    Ls(tree::Ls),
    Stat(tree::Stat),
    Du(tree::Du),
    Rm(tree::Rm),
    Acl(tree::Acl),
    Watch(tree::Watch),
    /// Leave the shell, as Ctrl-D does
    #[command(alias = "quit")]
    Exit,
}

impl Line {
    fn reads_stdin(&self) -> bool {
        match self {
            Self::Create(action) => action.reads_stdin(),
            Self::Set(action) => action.reads_stdin(),
            _ => false,
        }
    }
}

enum Next {
    Continue,
    Exit,
}

impl Shell {
    pub async fn run(self) -> Result<()> {
        let output = self.client.output;
        let history = self.history.or_else(|| Some(std::env::home_dir()?.join(".zabra_history")));
        let serve = async |client: &Client| {
            if io::stdin().is_terminal() {
                exit_on(&[Signal::SIGTERM], client)?;
                converse(client, output, history).await
            } else {
                exit_on(&[Signal::SIGTERM, Signal::SIGINT], client)?;
                run_script(client, output).await
            }
        };
        self.client.with_client(serve).await
    }
}

/// Reading a line blocks, so a task of its own ends the session and the process.
fn exit_on(ending: &[Signal], client: &Client) -> Result<()> {
    let (mut ending, client) = (Signals::listen(ending)?, client.clone());
    tokio::spawn(async move {
        let signal = ending.next().await;
        client.close().await;
        std::process::exit(signals::exit_status(signal as i32).into());
    });
    Ok(())
}

async fn run_script(client: &Client, output: Output) -> Result<()> {
    for (index, line) in io::stdin().lines().enumerate() {
        let run = async { perform(line?.trim_start_matches('\u{feff}'), client, output).await };
        if let Next::Exit = run.await.with_context(|| format!("line {}", index + 1))? {
            break;
        }
    }
    Ok(())
}

async fn converse(client: &Client, output: Output, history: Option<PathBuf>) -> Result<()> {
    let config = Config::builder().completion_type(CompletionType::List).auto_add_history(true);
    let config = config.history_ignore_space(true).max_history_size(HISTORY_LINES)?.build();
    let mut editor = Editor::<Completions, DefaultHistory>::with_config(config)?;
    editor.set_helper(Some(Completions(client.clone())));
    if let Some(history) = &history {
        // The first shell has none to load.
        let _ = editor.load_history(history);
    }
    loop {
        let line = match block_in_place(|| editor.readline("zabra> ")) {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            line => line?,
        };
        if let Some(history) = &history
            && let Err(error) = editor.append_history(history)
        {
            tracing::debug!(%error, ?history, "cannot save the history");
        }
        let mut interrupts = Signals::listen(&[Signal::SIGINT])?;
        tokio::select! {
            outcome = perform(&line, client, output) => match outcome {
                Ok(Next::Continue) => {}
                Ok(Next::Exit) => return Ok(()),
                Err(error) => drop(output::report(&error)),
            },
            _ = interrupts.next() => {}
        }
    }
}

async fn perform(line: &str, client: &Client, output: Output) -> Result<Next> {
    let words = shlex::split(line).context("a quote is not closed")?;
    if words.is_empty() {
        return Ok(Next::Continue);
    }
    match Line::try_parse_from(words) {
        Ok(line) if line.reads_stdin() && !io::stdin().is_terminal() => {
            Err(anyhow!("stdin holds the commands; give --file the name of a file"))
        }
        Ok(Line::Create(action)) => action.perform(client, output).await,
        Ok(Line::Get(action)) => action.perform(client, output).await,
        Ok(Line::Set(action)) => action.perform(client, output).await,
        Ok(Line::Ls(action)) => action.perform(client, output).await,
        Ok(Line::Stat(action)) => action.perform(client, output).await,
        Ok(Line::Du(action)) => action.perform(client, output).await,
        Ok(Line::Rm(action)) => action.perform(client, output).await,
        Ok(Line::Acl(action)) => action.perform(client, output).await,
        Ok(Line::Watch(action)) => action.perform(client, output).await,
        Ok(Line::Exit) => return Ok(Next::Exit),
        Err(help) if !help.use_stderr() => output::bytes(help.to_string().as_bytes()),
        Err(error) => Err(anyhow!("{}", error.to_string().trim_start_matches("error: "))),
    }
    .map(|()| Next::Continue)
}

struct Completions(Client);

impl Completer for Completions {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        position: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let is_break = |character: char| character == ' ';
        let (start, word) =
            rustyline::completion::extract_word(line, position, Some('\\'), is_break);
        let word = rustyline::completion::unescape(word, Some('\\'));
        let is_first = line[..start].trim().is_empty();
        Ok((start, if is_first { commands(&word) } else { self.paths(&word) }))
    }
}

fn commands(prefix: &str) -> Vec<Pair> {
    let line = Line::command();
    let names = line.get_subcommands().map(clap::Command::get_name);
    let pair = |name: &str| Pair { display: name.to_owned(), replacement: format!("{name} ") };
    names.filter(|name| name.starts_with(prefix)).map(pair).collect()
}

impl Completions {
    fn paths(&self, word: &str) -> Vec<Pair> {
        let word = if word.is_empty() { "/" } else { word };
        let Some((parent, prefix)) = word.rsplit_once('/') else { return Vec::new() };
        let listing = self.0.children(if parent.is_empty() { "/" } else { parent });
        let names = Handle::current().block_on(tokio::time::timeout(COMPLETION_TIMEOUT, listing));
        let names = names.ok().and_then(Result::ok).unwrap_or_default();
        let pair = |name: String| {
            let is_special = |character| " '\"\\".contains(character);
            let quote = rustyline::completion::Quote::None;
            let path = format!("{parent}/{name}");
            let replacement = rustyline::completion::escape(path, Some('\\'), is_special, quote);
            Pair { display: name, replacement }
        };
        names.into_iter().filter(|name| name.starts_with(prefix)).map(pair).collect()
    }
}

impl rustyline::Helper for Completions {}
impl rustyline::highlight::Highlighter for Completions {}
impl rustyline::validate::Validator for Completions {}
impl rustyline::hint::Hinter for Completions {
    type Hint = String;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_well_defined_without_the_client_flags() {
        Line::command().debug_assert();
    }
}
