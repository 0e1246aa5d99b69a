//! The JSON that Flink sends and its clients expect.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{DeserializeOwned, Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use strum::{IntoStaticStr, VariantArray};

use super::JobId;

/// A value of another type than expected reads as the default, so that it takes nothing else with it.
pub fn lenient<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(serde_json::from_str(<&RawValue>::deserialize(from)?.get()).unwrap_or_default())
}

/// Lenient, and shortened to `MOST` characters.
pub fn text<'de, D: Deserializer<'de>, const MOST: usize>(from: D) -> Result<Box<str>, D::Error> {
    Ok(shortened(&lenient::<D, String>(from)?, MOST).into())
}

/// Leaves out the middle, since generated names tend to differ at their ends.
pub fn shortened(text: &str, most: usize) -> Cow<'_, str> {
    if text.len() <= most || text.chars().nth(most).is_none() {
        return text.into();
    }
    let head = text.char_indices().nth(most / 2).map_or(0, |(at, _)| at);
    let tail = text
        .char_indices()
        .nth_back(most - most / 2 - 2)
        .map_or(0, |(at, _)| at);
    format!("{}…{}", &text[..head], &text[tail..]).into()
}

pub const MOST_ENTRIES: usize = 50_000;

/// The entries of a list that can be read. One more than `MOST_ENTRIES` shows that it was too long.
fn entries<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<Vec<T>, D::Error> {
    struct Entries<T>(PhantomData<T>);

    impl<'de, T: DeserializeOwned> Visitor<'de> for Entries<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
            let (mut read, mut is_empty) = (Vec::new(), true);
            while let Some(entry) = list.next_element::<&RawValue>()? {
                is_empty = false;
                if read.len() <= MOST_ENTRIES {
                    read.extend(serde_json::from_str(entry.get()).ok());
                }
            }
            // Some other program's list must not pass for a cluster with no jobs.
            if read.is_empty() && !is_empty {
                Err(A::Error::custom("no entry has an id"))
            } else {
                Ok(read)
            }
        }
    }

    from.deserialize_seq(Entries(PhantomData))
}

/// In order of trouble.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum JobState {
    Failed,
    Failing,
    Restarting,
    Suspended,
    /// Also stands for a state that is not known.
    #[default]
    Reconciling,
    Cancelling,
    Initializing,
    Created,
    Running,
    Canceled,
    Finished,
}

impl JobState {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// A suspended job counts as live: the next leader resumes it.
    pub fn is_live(self) -> bool {
        !matches!(self, Self::Failed | Self::Canceled | Self::Finished)
    }

    pub fn is_trouble(self) -> bool {
        self <= Self::Suspended
    }
}

/// `GET /jobs/overview`
#[derive(Deserialize)]
pub struct JobList {
    #[serde(deserialize_with = "entries")]
    pub jobs: Vec<Job>,
}

/// Typed, not passed through, so that one cluster's odd entry cannot break the fleet's list for a CLI.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Job {
    pub jid: JobId,
    #[serde(default, deserialize_with = "text::<_, 4096>")]
    pub name: Box<str>,
    #[serde(default, deserialize_with = "lenient")]
    pub state: JobState,
    #[serde(
        rename = "jobType",
        default,
        deserialize_with = "lenient",
        skip_serializing_if = "Option::is_none"
    )]
    pub job_type: Option<JobType>,
    #[serde(
        rename = "schedulerType",
        default,
        deserialize_with = "lenient",
        skip_serializing_if = "Option::is_none"
    )]
    pub scheduler_type: Option<SchedulerType>,
    #[serde(default, deserialize_with = "lenient")]
    pub start_time: i64,
    #[serde(default, deserialize_with = "lenient")]
    pub end_time: i64,
    #[serde(default, deserialize_with = "lenient")]
    pub duration: i64,
    #[serde(default, deserialize_with = "lenient")]
    pub last_modification: i64,
    #[serde(default, deserialize_with = "lenient")]
    pub tasks: Tasks,
    /// Flink 1.20 does not send it, and the 2.3 CLI cannot do without.
    #[serde(default, deserialize_with = "lenient")]
    pub pending_operators: i32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum JobType {
    Streaming,
    Batch,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum SchedulerType {
    Default,
    Adaptive,
    AdaptiveBatch,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tasks {
    pub total: i32,
    pub created: i32,
    pub scheduled: i32,
    pub deploying: i32,
    pub initializing: i32,
    pub running: i32,
    pub finished: i32,
    pub canceling: i32,
    pub canceled: i32,
    pub failed: i32,
    pub reconciling: i32,
}

/// `GET /applications/overview`, from Flink 2.3
#[derive(Deserialize)]
pub struct ApplicationList {
    #[serde(deserialize_with = "entries")]
    pub applications: Vec<Application>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Application {
    pub id: JobId,
    #[serde(default, deserialize_with = "lenient")]
    status: JobState,
}

impl Application {
    pub fn is_live(&self) -> bool {
        self.status.is_live()
    }
}

/// `GET /overview`, less the job counts, which follow from the job list
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Overview {
    pub taskmanagers: u32,
    pub slots_total: u32,
    pub slots_available: u32,
    #[serde(deserialize_with = "version")]
    pub flink_version: Option<Box<str>>,
}

fn version<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Box<str>>, D::Error> {
    Ok(Some(text::<D, 40>(from)?).filter(|version| !version.is_empty()))
}

/// `GET /jars`
#[derive(Deserialize)]
pub struct JarList {
    pub files: Vec<Jar>,
}

#[derive(Deserialize)]
pub struct Jar {
    pub id: String,
}

/// `GET /config`
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct UiConfig {
    #[serde(deserialize_with = "version")]
    pub flink_version: Option<Box<str>>,
    pub features: Features,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Features {
    pub web_history: bool,
}

/// The first text, if the body is an error as Flink writes one.
pub fn error_text(body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Errors {
        errors: Vec<String>,
    }
    serde_json::from_slice(body)
        .ok()
        .map(|Errors { errors }| errors.into_iter().next().unwrap_or_default())
}
