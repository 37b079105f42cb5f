//! `zabra upgrade`.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use zabra_core::{Error, Member, ServerId, Version};

use super::member::as_operator;
use super::survey::Survey;
use crate::connection::ClientArgs;
use crate::output;

/// Show or raise the ensemble's version
///
/// Servers behave as the ensemble's version, whatever their release, so they can be swapped one
/// at a time, and swapped back, until the upgrade is finished.
#[derive(clap::Args)]
pub struct Upgrade {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the ensemble's version, and what each member supports
    Status,
    /// Raise the version, once every member runs the new release. Only a backup leads back
    Finish,
}

#[derive(Serialize)]
struct Report {
    version: Version,
    /// The newest that any member supports.
    newest: Version,
    is_finished: bool,
    members: Vec<Support>,
}

#[derive(Serialize)]
struct Support {
    id: ServerId,
    address: Option<String>,
    supports: Option<Version>,
    is_present: bool,
}

impl Upgrade {
    pub async fn run(self) -> Result<()> {
        match self.action {
            Action::Status => {
                let report = Report::of(&Survey::of_all(&self.client).await?)?;
                self.client.output.print(report.table(), &report)
            }
            Action::Finish => self.finish().await,
        }
    }

    async fn finish(&self) -> Result<()> {
        let finish = as_operator(&self.client, async |admin| {
            let before = admin.status().await?;
            Ok((before.is_upgrade_unfinished(), admin.finish_upgrade().await?.version))
        });
        let (is_changed, version) = match finish.await {
            // A server of the first release cannot be asked, and cannot say that it is in the way.
            Err(error) if error.downcast_ref() == Some(&Error::NeedsUpgrade) => {
                let report = Report::of(&Survey::of_all(&self.client).await?)?;
                return Err(report.obstacles(Version::NEWEST).map_or(error, anyhow::Error::msg));
            }
            outcome => outcome?,
        };
        let text = format!(
            "The ensemble is {} at version {version}.",
            if is_changed { "now" } else { "already" }
        );
        self.client.output.print(text, json!({ "version": version, "is_changed": is_changed }))
    }
}

impl Report {
    fn of(survey: &Survey) -> Result<Self> {
        let best = survey.best()?;
        // A member whose client port is out of reach may still be linked to one that answers.
        let support = |member: &Member| {
            let own = survey.status_of(member.id).map(|status| status.supports);
            let mut views = survey.statuses().flat_map(|status| &status.members);
            let supports =
                own.or_else(|| views.find_map(|it| it.supports.filter(|_| it.id == member.id)));
            let address = member.client_address.clone();
            Support { id: member.id, address, supports, is_present: supports.is_some() }
        };
        let members: Vec<Support> = best.members.iter().map(support).collect();
        let newest = members.iter().filter_map(|it| it.supports).fold(best.version, Version::max);
        let is_finished = newest == best.version && !best.is_upgrade_unfinished();
        Ok(Self { version: best.version, newest, is_finished, members })
    }

    fn obstacles(&self, version: Version) -> Option<String> {
        let obstacle = |Support { id, supports, .. }: &Support| match supports {
            None => Some(format!("server {id} is away; start it")),
            Some(supports) if *supports < version => Some(format!(
                "server {id} is too old for version {version}; install the new release there"
            )),
            Some(_) => None,
        };
        let obstacles: Vec<String> = self.members.iter().filter_map(obstacle).collect();
        (!obstacles.is_empty()).then(|| obstacles.join("\n"))
    }

    fn table(&self) -> String {
        let rows = self.members.iter().map(|Support { id, address, supports, .. }| {
            let supports = supports.map_or("away".to_owned(), |version| version.to_string());
            [id.to_string(), address.clone().unwrap_or("-".to_owned()), supports]
        });
        let (version, newest) = (self.version, self.newest);
        let advice = match self.obstacles(newest) {
            _ if self.is_finished => "No member supports a newer one.".to_owned(),
            Some(obstacles) => {
                format!("The upgrade to version {newest} is unfinished:\n{obstacles}")
            }
            None => format!("Every member supports version {newest}; run `zabra upgrade finish`."),
        };
        let table = output::table(["ID", "ADDRESS", "SUPPORTS"], rows);
        format!("{table}\n\nThe ensemble is at version {version}. {advice}")
    }
}
