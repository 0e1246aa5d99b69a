//! Tells which of a FlinkBlueGreenDeployment's two clusters its name leads to.

use std::collections::BTreeMap;

use crate::flink::ClusterName;
use crate::flink::operator::{Managed, OperatorResource};

/// What there is of one side.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    Absent,
    /// Being deleted, or suspended. It may still read RUNNING.
    Retired,
    Present,
}

pub(super) fn active_cluster(
    parent: &OperatorResource,
    managed: &BTreeMap<ClusterName, Managed>,
    has_service: impl Fn(&ClusterName) -> bool,
) -> Option<ClusterName> {
    let name_of = |side| {
        format!("{}-{side}.{}", parent.name, parent.cluster.namespace()?)
            .parse::<ClusterName>()
            .ok()
    };
    let blue = name_of("blue")?;
    let green = name_of("green")?;
    let deployment = |name: &ClusterName| managed.get(name).and_then(Managed::deployment);
    let knows_deployments = deployment(&blue).is_some() || deployment(&green).is_some();
    let side = |name: &ClusterName| match deployment(name) {
        Some(child) if child.is_retired => Side::Retired,
        Some(_) => Side::Present,
        // A Service may outlast its deployment, so it counts only while no deployment is known.
        None if !knows_deployments && has_service(name) => Side::Present,
        None => Side::Absent,
    };
    name_of(active_side(
        &parent.lifecycle_state,
        side(&blue),
        side(&green),
    ))
}

/// The suffix of the active side's name. The operator deletes the old side before it calls the new
/// one active.
fn active_side(state: &str, blue: Side, green: Side) -> &'static str {
    let is_blue = match state {
        "ACTIVE_BLUE" | "SAVEPOINTING_BLUE" => true,
        "ACTIVE_GREEN" | "SAVEPOINTING_GREEN" => false,
        "TRANSITIONING_TO_GREEN" => blue == Side::Present,
        "TRANSITIONING_TO_BLUE" => green != Side::Present,
        // An aborted first deploy can leave green alone.
        _ => blue >= green,
    };
    if is_blue { "blue" } else { "green" }
}

#[cfg(test)]
mod tests {
    use super::Side::*;
    use super::active_side;

    #[test]
    fn the_old_side_keeps_the_name_until_it_is_retired() {
        for (state, blue, green, expected) in [
            ("TRANSITIONING_TO_BLUE", Present, Absent, "blue"),
            ("SAVEPOINTING_BLUE", Present, Absent, "blue"),
            ("TRANSITIONING_TO_GREEN", Present, Present, "blue"),
            ("TRANSITIONING_TO_GREEN", Retired, Present, "green"),
            ("TRANSITIONING_TO_GREEN", Absent, Present, "green"),
            ("ACTIVE_BLUE", Present, Retired, "blue"),
            ("TRANSITIONING_TO_BLUE", Present, Present, "green"),
            ("TRANSITIONING_TO_BLUE", Present, Retired, "blue"),
            ("INITIALIZING_BLUE", Absent, Retired, "green"),
        ] {
            assert_eq!(active_side(state, blue, green), expected, "{state}");
        }
    }
}
