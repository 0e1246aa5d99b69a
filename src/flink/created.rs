//! What Flink's response says that a deploy has made.

use serde::Deserialize;

use super::ids::JobId;
use super::operation::Operation;

pub struct Created {
    /// Or the application, which then starts its jobs.
    pub job: Option<JobId>,
    pub jar: Option<String>,
}

impl Created {
    pub fn of(operation: Operation, json: &[u8]) -> Option<Box<Self>> {
        #[derive(Deserialize)]
        struct Reply {
            /// Each deploy has its own key. Some give a path, which ends in the id.
            #[serde(
                alias = "jobid",
                alias = "applicationid",
                alias = "jobUrl",
                alias = "filename"
            )]
            made: String,
        }
        let Reply { made } = serde_json::from_slice(json).ok()?;
        let id = made.rsplit('/').next()?;
        match operation {
            Operation::RunJar | Operation::Submit => Some(
                Self {
                    job: JobId::parse(id),
                    jar: None,
                }
                .into(),
            ),
            Operation::UploadJar => Some(
                Self {
                    job: None,
                    jar: Some(id.into()),
                }
                .into(),
            ),
            _ => None,
        }
    }
}
