//! Missions: units of work with a goal.

use crate::words;

words! {
    pub enum MissionStage("created, started, closed, failed or cancelled") {
        Created = "created",
        Started = "started",
        Closed = "closed",
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

impl MissionStage {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Created | Self::Started)
    }
}
