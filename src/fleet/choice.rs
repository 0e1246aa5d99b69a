//! Which copy of an id gets a request. It never guesses: ids do repeat across clusters.

use crate::flink::ClusterName;
use crate::service::budget::Resource;

/// One cluster's job or application with the id.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Occurrence {
    pub cluster: ClusterName,
    pub is_live: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LookupError {
    /// Every cluster has just been listed, and none has the id.
    NotFound,
    /// These clusters could not be listed.
    Unlisted(Vec<ClusterName>),
    /// It may be on a cluster that discovery or a site has not named.
    Undiscovered,
    /// The fleet could not be searched in time, through no fault of a cluster or a site.
    Busy,
    Ambiguous(Vec<ClusterName>),
    Exhausted(Resource),
}

/// Where a search could not look.
#[derive(Default)]
pub(super) struct BlindSpots {
    pub unlisted: Vec<ClusterName>,
    pub has_undiscovered_clusters: bool,
    pub has_busy_site: bool,
}

/// The only live copy, or else the only copy.
pub(super) fn choose(mut copies: Vec<Occurrence>) -> Result<Occurrence, LookupError> {
    let any_is_live = copies.iter().any(|copy| copy.is_live);
    let mut candidates = (0..copies.len()).filter(|index| copies[*index].is_live == any_is_live);
    match (candidates.next(), candidates.next()) {
        (None, _) => Err(LookupError::NotFound),
        (Some(only), None) => Ok(copies.swap_remove(only)),
        (Some(_), Some(_)) => {
            let clusters = copies.into_iter().map(|copy| copy.cluster);
            Err(LookupError::Ambiguous(clusters.collect()))
        }
    }
}

/// Checks a choice against what the search could not see. A live copy always stands.
///
/// An ended one stands only if `accepts_ended`: Flink's "already finished" in response to a cancel
/// would hide that the job runs on a cluster that was not listed.
pub(super) fn confirm(
    choice: Result<Occurrence, LookupError>,
    blind: BlindSpots,
    accepts_ended: bool,
) -> Result<Occurrence, LookupError> {
    let ended_on = match &choice {
        Err(LookupError::NotFound) => None,
        Ok(copy) if !copy.is_live && !accepts_ended => Some(&copy.cluster),
        _ => return choice,
    };
    if blind.unlisted.iter().any(|name| Some(name) != ended_on) {
        Err(LookupError::Unlisted(blind.unlisted))
    } else if blind.has_busy_site {
        Err(LookupError::Busy)
    } else if blind.has_undiscovered_clusters {
        Err(LookupError::Undiscovered)
    } else {
        choice
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(name: &str) -> ClusterName {
        name.parse().unwrap()
    }

    fn live(cluster: &str) -> Occurrence {
        Occurrence {
            cluster: name(cluster),
            is_live: true,
        }
    }

    fn ended(cluster: &str) -> Occurrence {
        Occurrence {
            is_live: false,
            ..live(cluster)
        }
    }

    fn without(cluster: &str) -> BlindSpots {
        BlindSpots {
            unlisted: vec![name(cluster)],
            ..BlindSpots::default()
        }
    }

    #[test]
    fn a_lone_live_copy_is_chosen_and_equals_are_refused() {
        let ambiguous = Err(LookupError::Ambiguous(vec![name("a"), name("b")]));
        assert_eq!(choose(vec![]), Err(LookupError::NotFound));
        assert_eq!(choose(vec![ended("a")]), Ok(ended("a")));
        assert_eq!(choose(vec![ended("a"), live("b")]), Ok(live("b")));
        assert_eq!(choose(vec![live("a"), live("b")]), ambiguous);
        assert_eq!(choose(vec![ended("a"), ended("b")]), ambiguous);
    }

    #[test]
    fn what_was_not_seen_casts_doubt_on_all_but_a_live_copy() {
        let doubt = Err(LookupError::Unlisted(vec![name("b")]));
        let not_found = Err(LookupError::NotFound);
        assert_eq!(confirm(not_found, without("b"), true), doubt);
        assert_eq!(confirm(Ok(ended("a")), without("b"), false), doubt);
        assert!(confirm(Ok(ended("a")), without("b"), true).is_ok());
        assert!(confirm(Ok(ended("a")), without("a"), false).is_ok());
        assert!(confirm(Ok(live("a")), without("b"), false).is_ok());
    }
}
